"""The views of a budget."""

from collections.abc import Callable

from rich.text import Text

from tensorscope.core.budget.run_cost import Budget
from tensorscope.render.budget.answers import answer_entries
from tensorscope.render.budget.compare import other_gpus, other_ways
from tensorscope.render.budget.memory import fit_headline, largest_model, memory_entries, memory_picture
from tensorscope.render.budget.model import component_table, model_lines
from tensorscope.render.budget.time import time_entries, time_headline
from tensorscope.render.sheet import GUTTER, beside, fit, paragraph
from tensorscope.render.styles import CAUTION, STRONG
from tensorscope.render.text import wrapped

VIEWS = ("overview", "time", "memory", "model", "left-out")
_NARROWEST_COLUMN = 76
_TALL = 28
Extra = Callable[[Budget, int, int], list[Text]]
"""Draws for a width and a number of rows, or gives nothing if it has no room."""


def left_out(budget: Budget) -> list[str]:
    plan, recipe = budget.plan, budget.plan.recipe
    notes = [
        "Restarts, evaluation and saving. Communication and data loading count only through the MFU.",
        "Memory that the allocator cannot reuse, and NCCL's buffers. That is why a fit under 10 % spare is tight.",
        "Tensor, pipeline and expert parallelism, and offloading: every GPU runs the whole model.",
    ]
    if plan.model is None:
        notes.insert(0, "Activations, and the FLOPs of attention. Batch, seq and checkpointing need a model's shape.")
    else:
        notes.append("Elementwise FLOPs. The causal mask earns no discount.")
    if plan.model and recipe.attention == "fused":
        notes.append("Masks. Fused attention is counted as FlashAttention runs it; SDPA with a mask keeps more.")
    if plan.gpus > 1 and not recipe.fsdp:
        ddp = "A second copy of the gradients, which DDP holds unless gradient_as_bucket_view is on."
        notes.append(ddp if plan.shards.buckets else "The buckets in which ZeRO sends gradients.")
    if recipe.fsdp:
        notes.append("The padding of a weight whose first dimension does not divide among the GPUs.")
    if recipe.lora:
        notes.append("Quantized weights as in QLoRA, and dropout in the adapters.")
        notes.append("The fp32 copy of its input that a PEFT adapter keeps when it runs without autocast.")
    return notes


def budget_page(budget: Budget, view: str, width: int, height: int) -> list[Text]:
    """The overview gives up lines to fit `height`. The other views are whole, and scroll."""
    if view == "left-out":
        cautions = [paragraph(0, note, width, CAUTION, Text("⚠ ", CAUTION)) for note in budget.notes]
        return fit([*cautions, *(paragraph(0, note, width, lead="· ") for note in left_out(budget))])
    if view == "model":
        return model_lines(budget.plan, width)
    if view == "time":
        lines = [*wrapped(time_headline(budget), width), *fit(time_entries(budget, width))]
        return _with_extras(lines, [other_gpus], budget, width, height)
    if view == "memory":
        rows = fit([*memory_entries(budget, width), largest_model(budget, 0, width)])
        lines = [*wrapped(fit_headline(budget), width), *memory_picture(budget, width), *rows]
        return _with_extras(lines, [other_ways], budget, width, height)
    lines = fit(answer_entries(budget, width, 2 if height >= _TALL else 1, "v shows the working."), height)
    half = (width - GUTTER) // 2
    if half < _NARROWEST_COLUMN:
        return _with_extras(lines, [_components, other_ways, other_gpus], budget, width, height)
    room = height - len(lines)
    left = _with_extras([], [_components, other_ways], budget, half, room)
    return [*lines, *beside(left, _with_extras([], [other_gpus], budget, half, room), half)]


def printed_page(budget: Budget, width: int) -> list[Text]:
    """The answers, and then all of the working."""
    sections = {
        "The time": fit(time_entries(budget, width)),
        "The memory of one GPU": fit(memory_entries(budget, width)),
        "The model": component_table(budget.plan, width),
        "Left out": fit([paragraph(0, note, width, lead="· ") for note in left_out(budget)]),
    }
    lines = fit(answer_entries(budget, width))
    for title, section in sections.items():
        lines += [Text(), Text(title, STRONG), *section] if section else []
    return lines


def _components(budget: Budget, width: int, room: int) -> list[Text]:
    table = component_table(budget.plan, width)
    return table if len(table) <= room else []


def _with_extras(lines: list[Text], extras: list[Extra], budget: Budget, width: int, height: int) -> list[Text]:
    for extra in extras if width >= _NARROWEST_COLUMN else ():
        if more := extra(budget, width, height - len(lines) - 1):
            lines = [*lines, Text(), *more]
    return lines

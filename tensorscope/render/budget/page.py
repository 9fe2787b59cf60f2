"""The views of a budget."""

from collections.abc import Callable

from rich.text import Text

from tensorscope.core.budget.run_cost import Budget
from tensorscope.core.text.units import size
from tensorscope.render.budget.compare import other_gpus, other_splits
from tensorscope.render.budget.memory import memory_entries
from tensorscope.render.budget.time import time_entries
from tensorscope.render.sheet import GUTTER, SheetEntry, beside, fit, line, paragraph
from tensorscope.render.styles import MUTED, STRONG

VIEWS = ("overview", "time", "memory", "left-out")
_TWO_COLUMNS = 2 * 76 + GUTTER
_NARROWEST_COMPARISON = 76


def left_out(budget: Budget) -> list[str]:
    plan, memory = budget.plan, budget.memory
    notes = [
        "Restarts, evaluation and saving. Communication and data loading count only through the MFU.",
        "The CUDA context, fragmentation and communication buffers: leave a few GB free.",
        "Tensor, pipeline and expert parallelism, and offloading: every GPU runs the whole model.",
    ]
    if plan.model and memory.activations is not None:
        together = size(memory.peak + memory.gradients - memory.at_peak.gradients)
        notes.append(f"Gradient accumulation, which keeps every gradient through the step: at least {together}.")
        notes.append("Elementwise FLOPs and dropout masks. The causal mask and sliding windows earn no discount.")
    else:
        notes.insert(0, "Activations, and the FLOPs of attention. Batch, seq and checkpointing need a model's shape.")
    if plan.zero == 3 and plan.gpus > 1:
        notes.append("The whole weights of the layer at work, which ZeRO 3 gathers.")
    return notes


def budget_page(budget: Budget, view: str, width: int, height: int = 0) -> list[Text]:
    """The overview gives up lines to fit `height`. The other views are whole, and scroll."""
    if view == "left-out":
        return fit([paragraph(0, note, width, lead="· ") for note in left_out(budget)])
    if view == "time":
        return _with_spare(fit(time_entries(budget, width)), other_gpus, budget, width, height)
    if view == "memory":
        return _with_spare(fit(memory_entries(budget, width)), other_splits, budget, width, height)
    if width < _TWO_COLUMNS or not height:
        entries = [*time_entries(budget, width), line(4), *memory_entries(budget, width)]
        return _with_notes(entries, budget, width, height)
    half = (width - GUTTER) // 2
    left = _with_spare(fit(time_entries(budget, half), height), other_gpus, budget, half, height)
    right = _with_spare(fit(memory_entries(budget, half), height), other_splits, budget, half, height)
    shorter = min(left, right, key=len)
    shorter[:] = _with_notes([SheetEntry(0, shorter)], budget, half, height)
    return beside(left, right, half)


def _with_spare(
    lines: list[Text], more: Callable[[Budget, int], list[Text]], budget: Budget, width: int, height: int
) -> list[Text]:
    """Adds `more` if all of it has room."""
    longer = [*lines, Text(), *more(budget, width)] if width >= _NARROWEST_COMPARISON else lines
    return longer if len(longer) <= height else lines


def _with_notes(entries: list[SheetEntry], budget: Budget, width: int, height: int) -> list[Text]:
    """Adds what is left out: in full if all has room, or else in one line."""
    notes = [line(9, ("Left out", STRONG)), *(paragraph(9, note, width, MUTED, "· ") for note in left_out(budget))]
    whole = fit([*entries, line(9), *notes])
    if not height or len(whole) <= height:
        return whole
    brief = "Left out: restarts, CUDA's overhead, model parallelism" + ("" if budget.plan.model else ", attention")
    return fit([*entries, line(9), line(2, (brief + " and more", MUTED))], height)

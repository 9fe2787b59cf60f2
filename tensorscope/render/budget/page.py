"""The views of a budget."""

from rich.text import Text

from tensorscope.core.accounting.budget import Budget
from tensorscope.core.units import size
from tensorscope.render.budget.memory import memory_entries
from tensorscope.render.budget.time import time_entries
from tensorscope.render.sheet import fit, line, paragraph
from tensorscope.render.styles import MUTED, STRONG

VIEWS = ("overview", "time", "memory", "left-out")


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
    notes = [line(9, ("Left out", STRONG)), *(paragraph(9, note, width, MUTED, "· ") for note in left_out(budget))]
    if view == "left-out":
        return fit([paragraph(0, note, width, lead="· ") for note in left_out(budget)])
    if view != "overview":
        return fit((time_entries if view == "time" else memory_entries)(budget, width))
    entries = [*time_entries(budget, width), line(4), *memory_entries(budget, width)]
    whole = fit([*entries, line(9), *notes])
    if not height or len(whole) <= height:
        return whole
    brief = "Left out: restarts, CUDA's overhead, model parallelism" + ("" if budget.plan.model else ", attention")
    return fit([*entries, line(9), line(2, (brief + " and more", MUTED))], height)

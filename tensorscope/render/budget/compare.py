"""The same run with one thing changed, for a window that has the room."""

from rich.text import Text

from tensorscope.core.budget.plan import TrainingPlan
from tensorscope.core.budget.run_cost import DAY, Budget
from tensorscope.core.gpus import GPUS
from tensorscope.core.text import units
from tensorscope.core.text.units import percent, size
from tensorscope.render.bars import bar
from tensorscope.render.budget.memory import VERDICTS, capacity_ruler
from tensorscope.render.budget.parts import held_bar
from tensorscope.render.styles import KEY, MUTED, STRONG

_LABEL, _VALUE, _VERDICT = 23, 11, 15
_FEWEST_GPUS = 4


def other_gpus(budget: Budget, width: int, room: int) -> list[Text]:
    """The fastest first: as many as have room, around the plan's own."""
    plan, best = budget.plan, budget.best
    gpus = [plan.gpu, *(gpu for gpu in GPUS if gpu != plan.gpu)]
    plans = sorted((plan.changed(gpu=gpu) for gpu in gpus), key=lambda other: -other.peak_rate)
    rows = min(room - 1, len(plans))
    if rows < _FEWEST_GPUS:
        return []
    start = max(0, min(plans.index(plan) - rows // 2, len(plans) - rows))
    plans = plans[start : start + rows]
    lines = [Text.assemble(("On other GPUs", STRONG), (f", as many and at the same {percent(best.mfu)} MFU", MUTED))]
    for other in plans:
        took = units.duration(best.days * DAY * plan.peak_rate / other.peak_rate)
        row = _row(other.gpu.name, took, other, budget.memory.peak, other == plan)
        lines.append(row + bar(plans[-1].peak_rate / other.peak_rate, width - len(row)))
    return lines


def other_ways(budget: Budget, width: int, room: int) -> list[Text]:
    """The peak under the settings that save memory and leave the mathematics alone."""
    plan, plans = budget.plan, _ways(budget.plan)
    if not 1 < len(plans) <= room - 2:
        return []
    helds = {name: other.memory().at_peak for name, other in plans.items()}
    whole = max(plan.capacity, *(held.total for held in helds.values()))
    lines, indent = [Text("The peak in other ways", STRONG)], 0
    for name, held in helds.items():
        row = _row(name, size(held.total), plan, held.total, plans[name] == plan)
        indent = len(row)
        lines.append(row + held_bar(held, whole, width - indent))
    return [*lines, Text(" " * indent) + capacity_ruler(plan, whole, width - indent)]


def _ways(plan: TrainingPlan) -> dict[str, TrainingPlan]:
    if plan.gpus > 1 and not plan.recipe.fsdp:
        return {
            f"ZeRO {zero}{name}": plan.changed(zero=zero, checkpointing=checkpointing)
            for name, checkpointing in (("", False), (" + checkpointing", True))[: 2 if plan.model else 1]
            for zero in range(4)
        }
    if plan.model is None:
        return {}
    return {
        "keeping everything": plan.changed(checkpointing=False, loss="whole"),
        "a chunked loss": plan.changed(checkpointing=False, loss="chunked"),
        "checkpointing": plan.changed(checkpointing=True, loss="whole"),
        "both": plan.changed(checkpointing=True, loss="chunked"),
    }


def _row(label: str, value: str, plan: TrainingPlan, peak: int, current: bool) -> Text:
    name = (label.ljust(_LABEL), STRONG if current else "")
    words, style = VERDICTS[plan.verdict(peak)]
    marker = ("▸ " if current else "  ", KEY)
    return Text.assemble(marker, name, (value.rjust(_VALUE), STRONG), "  ", (words.ljust(_VERDICT), style))

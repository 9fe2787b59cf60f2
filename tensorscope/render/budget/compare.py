"""The same run with one thing changed, for a window that has the room."""

from dataclasses import replace

from rich.text import Text

from tensorscope.core.budget.run_cost import DAY, Budget
from tensorscope.core.gpus import GPUS
from tensorscope.core.text import units
from tensorscope.core.text.units import percent, size
from tensorscope.render.bars import bar
from tensorscope.render.budget.memory import capacity_ruler, verdict
from tensorscope.render.budget.parts import held_bar
from tensorscope.render.styles import KEY, MUTED, STRONG

_LABEL, _VALUE, _VERDICT = 23, 12, 15


def other_gpus(budget: Budget, width: int) -> list[Text]:
    """The fastest first."""
    plan, best = budget.plan, budget.best
    days = {gpu.name: best.days * plan.peak_rate / replace(plan, gpu=gpu).peak_rate for gpu in GPUS}
    lines = [Text.assemble(("On other GPUs", STRONG), (f", as many and at the same {percent(best.mfu)} MFU", MUTED))]
    for name in sorted(days, key=days.__getitem__):
        row = _row(name, units.duration(days[name] * DAY), name == plan.gpu.name)
        lines.append(row + bar(days[name] / max(days.values()), width - len(row)))
    return lines


def other_splits(budget: Budget, width: int) -> list[Text]:
    """The peak at each stage of ZeRO, with and without checkpointing."""
    plan = budget.plan
    plans = [
        replace(plan, zero=zero, recipe=replace(plan.recipe, checkpointing=checkpointing))
        for checkpointing in ((False, True) if plan.model else (plan.recipe.checkpointing,))
        for zero in range(4)
    ]
    helds = [other.memory().at_peak for other in plans]
    whole = max(plan.capacity, *(held.total for held in helds))
    lines, indent = [Text("The peak in other ways", STRONG)], 0
    for other, held in zip(plans, helds, strict=True):
        name = f"ZeRO {other.zero}" + " + checkpointing" * bool(plan.model and other.recipe.checkpointing)
        words, style = verdict(plan, held.total)
        row = _row(name, size(held.total), other == plan).append(words.ljust(_VERDICT), style)
        indent = len(row)
        lines.append(row + held_bar(held, whole, width - indent))
    return [*lines, Text(" " * indent) + capacity_ruler(plan, whole, width - indent)]


def _row(label: str, value: str, current: bool) -> Text:
    name = (label.ljust(_LABEL), STRONG if current else "")
    return Text.assemble(("▸ " if current else "  ", KEY), name, (value.rjust(_VALUE), STRONG), "  ")

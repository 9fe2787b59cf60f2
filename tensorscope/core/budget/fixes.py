"""The smallest changes that make a plan fit in memory with headroom."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from tensorscope.core.budget.plan import MOST_GPUS, TrainingPlan
from tensorscope.core.budget.recipe import OPTIMIZER_STATES
from tensorscope.core.gpus import GPUS, Gpu

_MOST_FIXES = 4
_FEW = 3
# Changes that leave the mathematics alone come first, then the batch and the hardware, then another way to train.
_COSTS = {
    "attention": 1, "zero": 1, "checkpointing": 2, "batch": 5, "gpus": 6, "gpu": 7,
    "precision": 10, "seq": 10, "optimizer": 13,
}  # fmt: skip


@dataclass(frozen=True)
class PlanChange:
    changes: Mapping[str, int | str | bool]
    """New values, by the name of their option."""
    peak: int


def find_fixes(plan: TrainingPlan) -> list[PlanChange]:
    """Sets of changes of which none can be dropped or made milder, the least drastic first."""
    levers = {key: values for key, values in _levers(plan).items() if values}
    if not _fits(plan, {key: values[-1] for key, values in levers.items()}):
        return []
    sets = [keys for size in range(1, len(levers) + 1) for keys in combinations(levers, size)]
    fixes: list[PlanChange] = []
    for keys in sorted(sets, key=lambda keys: sum(_COSTS[key] for key in keys)):
        if any(fix.changes.keys() <= set(keys) for fix in fixes):
            continue
        changes = {key: levers[key][-1] for key in keys}
        if not _fits(plan, changes):
            continue
        for key in sorted(keys, key=_COSTS.__getitem__, reverse=True):
            changes[key] = _mildest(plan, changes, key, levers[key])
        named = {key: value.name if isinstance(value, Gpu) else value for key, value in changes.items()}
        fixes.append(PlanChange(named, _changed(plan, changes).memory().peak))
        # Long lists of changes are slow to find, and one is enough to read.
        if len(fixes) == _MOST_FIXES or len(keys) > _FEW:
            break
    return fixes


def _levers(plan: TrainingPlan) -> dict[str, Sequence[Any]]:
    """For each setting, the values that save memory, from the mildest to the most drastic."""
    recipe = plan.recipe
    roomier = {gpu.memory_gb: gpu for gpu in reversed(GPUS) if gpu.memory_gb > plan.gpu.memory_gb}
    states = OPTIMIZER_STATES[recipe.optimizer]
    levers: dict[str, Sequence[Any]] = {
        "zero": range(plan.zero + 1, 4),
        "gpus": range(plan.gpus + 1, MOST_GPUS + 1),
        "gpu": [roomier[memory] for memory in sorted(roomier)],
        "precision": {"bf16": [], "master": ["bf16"]}.get(recipe.precision, ["master", "bf16"]),
        "optimizer": [name for name in ("momentum", "sgd") if OPTIMIZER_STATES[name] < states],
    }
    if plan.model:
        levers["attention"] = ["fused"] * (recipe.attention != "fused")
        levers["checkpointing"] = [True] * (not recipe.checkpointing)
        levers["batch"] = range(recipe.batch - 1, 0, -1)
        levers["seq"] = [2**power for power in range(30, 6, -1) if 2**power < recipe.seq]
    return levers


def _mildest(plan: TrainingPlan, changes: Mapping[str, Any], key: str, values: Sequence[Any]) -> Any:
    return values[bisect_left(values, True, hi=len(values) - 1, key=lambda new: _fits(plan, {**changes, key: new}))]


def _changed(plan: TrainingPlan, changes: Mapping[str, Any]) -> TrainingPlan:
    recipe = {key: value for key, value in changes.items() if hasattr(plan.recipe, key)}
    rest = {key: value for key, value in changes.items() if key not in recipe}
    return replace(plan, recipe=replace(plan.recipe, **recipe), **rest)


def _fits(plan: TrainingPlan, changes: Mapping[str, Any]) -> bool:
    changed = _changed(plan, changes)
    return changed.has_headroom(changed.memory().peak)

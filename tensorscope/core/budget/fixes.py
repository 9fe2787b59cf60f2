"""The smallest changes that make a plan fit in memory with headroom."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any

from tensorscope.core.budget.plan import MOST_GPUS, TrainingPlan
from tensorscope.core.budget.recipe import OPTIMIZER_STATES
from tensorscope.core.gpus import ALL_GPUS, GPUS, Gpu

_MOST_FIXES = 4
_LORA_RANK = 16
_NEED_MEASURING = ("attention", "lora", "precision", "seq")
Levers = dict[str, Sequence[Any]]


@dataclass(frozen=True)
class PlanChange:
    changes: Mapping[str, int | str | bool]
    """New values, by the name of their option."""
    peak: int


def find_fixes(plan: TrainingPlan, may_measure: bool = True) -> list[PlanChange]:
    """The least drastic first. Each later one does without the most drastic change of those before it."""
    levers = {key: values for key, values in _levers(plan).items() if may_measure or key not in _NEED_MEASURING}
    fixes: list[PlanChange] = []
    while len(fixes) < _MOST_FIXES and (pulled := _least_that_fits(plan, levers)):
        changes = _as_settings(plan, pulled)
        named = {key: value.name if isinstance(value, Gpu) else value for key, value in changes.items()}
        fixes.append(PlanChange(named, plan.changed(**changes).memory().peak))
        *_, most_drastic = pulled
        del levers[most_drastic]
        if most_drastic == "accumulate":
            levers.pop("batch")
    return fixes


def _levers(plan: TrainingPlan) -> Levers:
    """For each setting, the values that may save memory, from the mildest to the most drastic.

    Settings that leave the mathematics alone come first, then the batch and the hardware, then other ways to train.
    """
    recipe, shaped = plan.recipe, plan.model is not None
    # A card without bf16 would not run the same code.
    roomier = {gpu.memory: gpu for gpu in reversed(GPUS) if gpu.memory > plan.gpu.memory and gpu.peak("bf16")}
    states = OPTIMIZER_STATES[recipe.optimizer]
    levers: Levers = {
        "update": ["fused"] * (recipe.update != "fused"),
        "attention": ["fused"] * (shaped and recipe.attention != "fused"),
        "zero": [] if recipe.fsdp else range(plan.zero + 1, 4),
        "checkpointing": [True] * (shaped and not recipe.checkpointing),
        "loss": ["chunked"] * (shaped and recipe.loss != "chunked"),
        "accumulate": _divisors(recipe.batch)[1:] if shaped else [],
        "batch": range(recipe.batch - 1, 0, -1) if shaped else [],
        "gpus": range(plan.gpus + 1, MOST_GPUS + 1),
        "lora": [_LORA_RANK] * (shaped and not recipe.lora),
        "gpu": [roomier[memory] for memory in sorted(roomier)] if plan.gpu in ALL_GPUS else [],
        "precision": {"bf16": [], "master": ["bf16"]}.get(recipe.precision, ["master", "bf16"]),
        "seq": [2**power for power in range(30, 6, -1) if 2**power < recipe.seq],
        "optimizer": [name for name in ("momentum", "sgd") if OPTIMIZER_STATES[name] < states],
    }
    return {key: values for key, values in levers.items() if values}


def _divisors(number: int) -> list[int]:
    small = [divisor for divisor in range(1, isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)})


def _least_that_fits(plan: TrainingPlan, levers: Levers) -> dict[str, Any]:
    """Pulls levers all the way, in order, until the plan fits. Then eases each back as far as it goes, last first."""
    pulled: dict[str, Any] = {}
    peak = plan.memory().peak
    for key, values in levers.items():
        changed = plan.changed(**_as_settings(plan, {**pulled, key: values[-1]}))
        # Accumulation, ZeRO 3 and a chunked loss each cost some memory, which may be more than they save.
        if (new_peak := changed.memory().peak) <= peak:
            pulled[key], peak = values[-1], new_peak
            if changed.has_headroom(peak):
                break
    else:
        return {}
    for key in reversed(list(pulled)):
        if _fits(plan, {other: value for other, value in pulled.items() if other != key}):
            del pulled[key]
        else:
            values = levers[key]
            mildest = bisect_left(values, True, hi=len(values) - 1, key=lambda new: _fits(plan, {**pulled, key: new}))
            pulled[key] = values[mildest]
    return pulled


def _as_settings(plan: TrainingPlan, pulled: Mapping[str, Any]) -> dict[str, Any]:
    """The `accumulate` lever splits the batch into that many, so that an update sees the same sequences."""
    changes = dict(pulled)
    parts = changes.pop("accumulate", None)
    if parts and "batch" not in changes:
        changes |= {"batch": plan.recipe.batch // parts, "accumulate": plan.recipe.accumulate * parts}
    return changes


def _fits(plan: TrainingPlan, pulled: Mapping[str, Any]) -> bool:
    changed = plan.changed(**_as_settings(plan, pulled))
    return changed.has_headroom(changed.memory().peak)

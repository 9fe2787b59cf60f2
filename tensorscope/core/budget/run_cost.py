"""What a whole training run costs."""

from collections.abc import Container
from dataclasses import dataclass
from fractions import Fraction

from tensorscope.core.budget.costs import Flops, StepMemory, step_flops
from tensorscope.core.budget.fixes import PlanChange, find_fixes
from tensorscope.core.budget.measured import NotMeasured, Variant
from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import HEADROOM, RATE, TrainingPlan, Verdict
from tensorscope.core.budget.plan_notes import plan_notes
from tensorscope.core.text.units import percent

DAY = 86_400


@dataclass(frozen=True)
class Estimate:
    """The run, by one way of counting its FLOPs."""

    flops: int
    mfu: float
    flop_per_s: float
    days: float
    gpu_hours: float
    cost: float | None


@dataclass(frozen=True)
class Budget:
    plan: TrainingPlan
    six_nd: Estimate
    exact: Estimate | None
    step: Flops | None
    memory: StepMemory
    fixes: tuple[PlanChange, ...]
    largest_batch: int | None
    """That fits, or 0 if none does. None for a bare count."""
    roomy_batch: int | None
    """The largest that is not a tight fit."""
    foreach_peak: int
    """The peak under torch's default update."""
    notes: tuple[str, ...]
    """What the answer does not follow, of this very model and these settings."""

    @property
    def best(self) -> Estimate:
        return self.exact or self.six_nd

    @property
    def fits(self) -> bool:
        return self.memory.peak <= self.plan.capacity

    @property
    def tight(self) -> bool:
        return self.fits and not self.plan.has_headroom(self.memory.peak)

    @property
    def verdict(self) -> Verdict:
        return self.plan.verdict(self.memory.peak)

    @property
    def needs_fused_update(self) -> bool:
        """Whether torch's default update would give a worse verdict."""
        return self.plan.verdict(self.foreach_peak) is not self.verdict

    @property
    def state_bytes(self) -> list[tuple[int, int]]:
        """For one parameter, the bytes of each kind of state with the GPUs that share them. LoRA has weights alone."""
        recipe, shards = self.plan.recipe, self.plan.shards
        trained = [(recipe.sizes.stored, shards.gradients), (recipe.optimizer_bytes, shards.optimizer)]
        return [(recipe.sizes.stored, shards.parameters), *([] if recipe.lora else trained)]

    @property
    def max_parameters(self) -> int:
        """By the advertised memory, with no room for activations."""
        return int(self.plan.gpu.memory / sum(Fraction(*share) for share in self.state_bytes))

    @property
    def cluster_flops(self) -> float:
        return self.best.flop_per_s * self.plan.days * DAY

    @property
    def token_bytes(self) -> int:
        """Without a model the vocabulary is unknown, and taken to be small."""
        return token_bytes(self.plan.passes.vocabulary) if self.plan.passes else 2


def token_bytes(vocabulary: int) -> int:
    return 2 if vocabulary <= 2**16 else 4


def work_out(plan: TrainingPlan, unmeasurable: Container[Variant] = ()) -> Budget:
    """Raises FieldError for a throughput that the cluster cannot reach, and NotMeasured.

    The answer does not wait for one of the `unmeasurable` that only a fix would need.
    """
    step = step_flops(plan.model, plan.recipe) if plan.model else None
    exact = _estimate(plan, step.useful // plan.recipe.tokens) if step else None
    six_nd, memory = _estimate(plan, 6 * plan.active_parameters), plan.memory()
    mfu = (exact or six_nd).mfu
    if mfu > 1:
        raise FieldError(f"{RATE}: that would be {percent(mfu)} of the peak of {plan.gpus:,} × {plan.gpu.name}", RATE)
    notes = [*plan.input_notes, *plan_notes(plan)]
    try:
        fixes = [] if plan.has_headroom(memory.peak) else find_fixes(plan)
    except NotMeasured as missing:
        if missing.variant not in unmeasurable:
            raise
        fixes = find_fixes(plan, may_measure=False)
        notes.append("No fix with LoRA or another length, precision or attention is offered: it could not be measured.")
    return Budget(
        plan,
        six_nd,
        exact,
        step,
        memory,
        fixes=tuple(fixes),
        largest_batch=plan.largest_batch(plan.capacity) if plan.model else None,
        roomy_batch=plan.largest_batch((1 - HEADROOM) * plan.capacity) if plan.model else None,
        foreach_peak=plan.changed(update="foreach").memory().peak,
        notes=tuple(notes),
    )


def _estimate(plan: TrainingPlan, flops_per_token: int) -> Estimate:
    peak = plan.gpus * plan.peak_rate
    mfu = plan.tokens_per_second * flops_per_token / peak if plan.tokens_per_second else plan.mfu
    flops = flops_per_token * plan.tokens
    days = flops / (peak * mfu) / DAY
    gpu_hours = days * 24 * plan.gpus
    return Estimate(flops, mfu, peak * mfu, days, gpu_hours, None if plan.price is None else gpu_hours * plan.price)

"""What a whole training run costs."""

from dataclasses import dataclass
from fractions import Fraction

from tensorscope.core.budget.costs import Flops, StepMemory, step_flops
from tensorscope.core.budget.fixes import PlanChange, find_fixes
from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import RATE, TrainingPlan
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
    def bytes_per_parameter(self) -> Fraction:
        """On each GPU."""
        recipe, shards = self.plan.recipe, self.plan.shards
        weights = Fraction(recipe.sizes.weight)
        state = Fraction(recipe.optimizer_bytes, shards.optimizer)
        return weights / shards.parameters + weights / shards.gradients + state

    @property
    def max_parameters(self) -> int:
        """With no room for activations."""
        return int(self.plan.capacity / self.bytes_per_parameter)

    @property
    def cluster_flops(self) -> float:
        return self.best.flop_per_s * self.plan.days * DAY

    @property
    def token_bytes(self) -> int:
        """Without a model the vocabulary is unknown, and taken to be small."""
        return token_bytes(self.plan.model.vocabulary) if self.plan.model else 2


def token_bytes(vocabulary: int) -> int:
    return 2 if vocabulary <= 2**16 else 4


def work_out(plan: TrainingPlan) -> Budget:
    """Raises FieldError for a throughput that the cluster cannot reach."""
    step = step_flops(plan.model, plan.recipe) if plan.model else None
    exact = _estimate(plan, step.useful // plan.recipe.tokens) if step else None
    six_nd, memory = _estimate(plan, 6 * plan.active_parameters), plan.memory()
    mfu = (exact or six_nd).mfu
    if mfu > 1:
        raise FieldError(f"{RATE}: that would be {percent(mfu)} of the peak of {plan.gpus:,} × {plan.gpu.name}", RATE)
    return Budget(plan, six_nd, exact, step, memory, () if plan.has_headroom(memory.peak) else tuple(find_fixes(plan)))


def _estimate(plan: TrainingPlan, flops_per_token: int) -> Estimate:
    peak = plan.gpus * plan.peak_rate
    mfu = plan.tokens_per_second * flops_per_token / peak if plan.tokens_per_second else plan.mfu
    flops = flops_per_token * plan.tokens
    days = flops / (peak * mfu) / DAY
    gpu_hours = days * 24 * plan.gpus
    return Estimate(flops, mfu, peak * mfu, days, gpu_hours, None if plan.price is None else gpu_hours * plan.price)

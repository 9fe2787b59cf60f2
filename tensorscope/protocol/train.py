"""Run training steps, and measure one of them."""

import math
from dataclasses import dataclass

from tensorscope.core.budget.costs import Flops, StepMemory
from tensorscope.core.train.job import Job
from tensorscope.protocol.base import Request
from tensorscope.protocol.memory import LiveLine, Moment
from tensorscope.protocol.trace import StepSpeed

_BLOWN_UP = 10


@dataclass(frozen=True)
class ModuleCost:
    """What one module holds and does itself, without its children. All but the FLOPs are bytes."""

    name: str
    type: str
    parameters: int
    gradients: int
    optimizer: int
    activations: int
    forward_flops: int


@dataclass(frozen=True)
class Measurement:
    """The second step: the first has no optimizer state yet."""

    flops: Flops
    flops_by_rating: dict[str, int]
    """Without what is recomputed, for each format that really ran, such as bf16 or tf32."""
    memory: StepMemory
    alive_at_peak: tuple[LiveLine, ...]
    modules: tuple[ModuleCost, ...]
    timeline: tuple[Moment, ...]
    """After each allocation. A long step is thinned, and keeps its peaks."""
    uncounted: tuple[str, ...]
    """Heavy operations that have no FLOP formula."""


@dataclass(frozen=True)
class Scale:
    """The root mean square of one layer's output, in the first step and in the last."""

    name: str
    first: float
    last: float | None = None


@dataclass(frozen=True)
class TrainReport:
    """A run so far. It is also sent as progress, first as soon as the engine takes the job up."""

    device: str = ""
    parameters: int = 0
    tokens: int = 0
    """In one step."""
    unit: str = "tokens"
    steps: int = 0
    """How many are planned."""
    losses: tuple[float, ...] = ()
    scales: tuple[Scale, ...] = ()
    measured: Measurement | None = None
    speed: StepSpeed | None = None
    """The median of the steps after the second."""
    notes: tuple[str, ...] = ()
    weight_dtypes: tuple[str, ...] = ()
    """Those of the floating-point parameters, the one with the most first."""

    @property
    def diverged_at(self) -> int | None:
        """The step, from 1, where the loss blew up. None if it did not, or came back."""
        if not self.losses:
            return None
        limit = _BLOWN_UP * abs(self.losses[0]) or math.inf
        blown = [not math.isfinite(loss) or loss > limit for loss in self.losses]
        return blown.index(True) + 1 if blown[-1] else None


@dataclass(frozen=True)
class Train(Request[TrainReport]):
    job: Job
    how_to_fake: str = "Use --fake"
    """Starts the advice for a model that is too large."""

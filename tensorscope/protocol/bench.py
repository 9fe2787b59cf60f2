"""Time matmuls."""

from dataclasses import dataclass
from enum import Enum, auto

from tensorscope.core.bench.plan import BenchPlan, Case, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.protocol.base import Request


@dataclass(frozen=True)
class DescribeDevice(Request[Machine]):
    """Runs nothing on it."""

    device: str


@dataclass(frozen=True)
class RunBench(Request[BenchRun]):
    """Sends a BenchProgress before each row, and during a sustained run."""

    plan: BenchPlan
    rest: float = 0.0
    """Seconds that a CPU run idles after some updates, so that drawing them takes no core from a timed call."""


class BenchStage(Enum):
    MEMORY = auto()
    ROWS = auto()
    MORE_SAMPLES = auto()
    """Every row has had its turn, and time is left."""
    SUSTAIN = auto()


@dataclass(frozen=True)
class BenchProgress:
    run: BenchRun
    """All that has been measured so far, so that nothing is lost if the engine is killed."""
    stage: BenchStage
    fraction: float
    """Of the rows, or of the sustained run."""
    timing: Case | None
    """None while memory is measured."""
    draw: bool = True
    """Whether now is a good moment to put it on screen."""

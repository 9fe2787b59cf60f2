"""Time matmuls."""

from dataclasses import dataclass

from tensorscope.core.bench.plan import BenchPlan, Case, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.protocol.base import Request


@dataclass(frozen=True)
class DescribeDevice(Request[Machine]):
    """Runs nothing on it."""

    device: str


@dataclass(frozen=True)
class RunBench(Request[BenchRun]):
    """Sends a BenchProgress before each product."""

    plan: BenchPlan
    rest: float = 0.0
    """Seconds that a CPU run idles after some updates, so that drawing them takes no core from a timed call."""


@dataclass(frozen=True)
class BenchProgress:
    run: BenchRun
    """All that has been measured so far, so that nothing is lost if the engine is killed."""
    fraction: float
    timing: Case | None
    """None while memory is measured."""
    draw: bool = True
    """Whether now is a good moment to put it on screen."""

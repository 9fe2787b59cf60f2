"""Time matmuls."""

from dataclasses import dataclass

from tensorscope.core.bench.plan import Case, Machine, Plan
from tensorscope.core.bench.results import Run
from tensorscope.protocol.base import Request


@dataclass(frozen=True)
class DescribeDevice(Request[Machine]):
    """Runs nothing on it."""

    device: str


@dataclass(frozen=True)
class RunBench(Request[Run]):
    """Sends a BenchProgress before each product."""

    plan: Plan


@dataclass(frozen=True)
class BenchProgress:
    run: Run
    """All that has been measured so far, so that nothing is lost if the engine is killed."""
    fraction: float
    timing: Case | None
    """None while memory is measured."""

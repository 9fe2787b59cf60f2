"""What holds a product back: arithmetic, memory traffic, or the cost of making a call at all."""

from dataclasses import dataclass

from tensorscope.core.bench.plan import Case
from tensorscope.core.bench.results import BenchRun, Result


@dataclass(frozen=True)
class Roof:
    flop_per_s: float
    bytes_per_s: float
    overhead_seconds: float = 0.0
    rated: bool = True
    """Otherwise `flop_per_s` is only the best that was measured."""

    @property
    def ridge(self) -> float:
        """The FLOPs per byte at which arithmetic and memory take equally long."""
        return self.flop_per_s / self.bytes_per_s

    def at(self, intensity: float) -> float:
        return min(self.flop_per_s, intensity * self.bytes_per_s)

    def bound(self, case: Case) -> str:
        """Whichever would take longest alone: compute, memory or overhead."""
        seconds = {
            "compute": case.shape.flops / self.flop_per_s,
            "memory": case.nbytes / self.bytes_per_s,
            "overhead": self.overhead_seconds,
        }
        return max(seconds, key=seconds.__getitem__)


def own_roof(run: BenchRun, result: Result) -> Roof | None:
    """The roof of the device that ran, for this result's series. None if the run ended before it was measured."""
    series = result.case.dtype, result.case.path
    baseline = next((one for one in run.baselines if (one.dtype, one.path) == series), None)
    bandwidth = run.bandwidth()
    if baseline is None or bandwidth is None:
        return None
    rated = run.gpu.peak(result.case.rating) if run.gpu else None
    best = max(baseline.flop_per_s, *(one.flop_per_s for one in run.results if one.case.series == result.case.series))
    return Roof(rated or best, bandwidth, baseline.overhead_seconds, rated is not None)

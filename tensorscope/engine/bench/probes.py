"""Small products that predict a large one. A matmul cannot be stopped, and one in float16 may take hours on a CPU."""

import statistics
from dataclasses import dataclass, replace
from time import perf_counter

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.core.bench.plan import Case
from tensorscope.core.bench.results import Baseline
from tensorscope.core.bench.shapes import Shape, cube
from tensorscope.engine.bench.contention import Contention
from tensorscope.engine.bench.timing import FEWEST_SAMPLES, Timer
from tensorscope.engine.bench.workloads import prepared

_FIRST_SIDE = 256
_TRUSTED_SECONDS, _TELLING_BYTES = 0.02, 2**24
_BUSY_SECONDS = 0.001
_SMALLEST = Shape(1, 16, 16)
# Not powers of two, so that they leave the first call of a usual shape cold.
_BASELINE_SIDES = (48, 96, 192, 384, 768, 1536, 3072)


@dataclass(frozen=True)
class Cost:
    setup: float
    call: float
    disturbed: bool = False

    @property
    def total(self) -> float:
        return self.setup + (1 + FEWEST_SAMPLES) * self.call


def _corner(shape: Shape, side: int) -> Shape:
    """The part of a product that has no longer side, and at most the FLOPs of a square of that side."""
    one = Shape(min(shape.m, side), min(shape.k, side), min(shape.n, side))
    return replace(one, batch=min(shape.batch, cube(side).flops // one.flops, side * side))


class Probes:
    def __init__(self, timer: Timer) -> None:
        self._timer = timer
        self.known: dict[Case, Cost] = {}

    def estimate(self, case: Case, allowance: float) -> Cost:
        """Double a corner of the product until it is plain whether the whole fits the allowance."""
        shape, cost = case.shape, Cost(0, 0)
        side = first_side = _FIRST_SIDE if allowance > 1 else _FIRST_SIDE // 2
        # Loading the kernels that fill operands must not count as time per byte.
        with prepared(replace(case, shape=_SMALLEST), self._timer.device.torch):
            self._timer.device.synchronize()
        while (corner := replace(case, shape=_corner(shape, side))) != case:
            probe = self._cost(corner)
            setup, call = probe.setup * case.nbytes / corner.nbytes, probe.call * shape.flops / corner.shape.flops
            cost = Cost(setup, call, probe.disturbed)
            side *= 2
            if shape.square and replace(case, shape=cube(side)) in self.known:
                continue
            # On a busy machine even a tiny call can take milliseconds, which says nothing about a larger one.
            telling = corner.shape.flops >= cube(first_side).flops or corner.nbytes > _TELLING_BYTES
            hopeless = cost.total > 2 * allowance and probe.total > 4 * _TRUSTED_SECONDS and not probe.disturbed
            if cost.total < allowance / 10 or (telling and (hopeless or 3 * probe.total > allowance)):
                break
        return cost

    def overhead(self, case: Case) -> float:
        """The seconds that a product with next to no work takes, in this case's dtype and path."""
        with prepared(replace(case, shape=_SMALLEST, kernel=None), self._timer.device.torch) as work:
            return statistics.median(self._timer.calls(work.call, 25))

    def baseline(self, case: Case) -> Baseline:
        overhead = self.overhead(case)
        best = 0.0
        for side in _BASELINE_SIDES:
            seconds = self._cost(replace(case, shape=cube(side), kernel=None)).call
            best = max(best, cube(side).flops / seconds)
            if seconds > _BUSY_SECONDS:
                break
        return Baseline(case.dtype, case.path, overhead, best)

    def _cost(self, case: Case) -> Cost:
        if case not in self.known:
            contention, start = Contention(), perf_counter()
            with prepared(case, self._timer.device.torch) as work:
                self._timer.device.synchronize()
                setup = perf_counter() - start
                # The least of several, since the first loads kernels and any may meet another program.
                calls = self._timer.calls(work.call, 2)
                if min(calls) < _TRUSTED_SECONDS:
                    calls += self._timer.calls(work.call, 2)
            self.known[case] = Cost(setup, min(calls), self._timer.device.kind is DeviceKind.CPU and contention.seen())
        return self.known[case]

"""What holds a call back: arithmetic, memory traffic, or the cost of making a call at all."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tensorscope.core.bench.kinds import Bound, DeviceKind, Kernel, TransferKind
from tensorscope.core.bench.plan import RATINGS, BenchPlan, Case, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.core.gpus import Gpu


@dataclass(frozen=True)
class Roof:
    flop_per_s: float
    bytes_per_s: float
    overhead_seconds: float = 0.0
    rated: bool = True
    """Otherwise both rates are only the best that were measured."""

    @property
    def ridge(self) -> float:
        """The FLOPs per byte at which arithmetic and memory take equally long."""
        return self.flop_per_s / self.bytes_per_s

    def at(self, intensity: float) -> float:
        return min(self.flop_per_s, intensity * self.bytes_per_s)

    def bound(self, case: Case) -> Bound:
        """Whichever would take longest alone."""
        # The roof is the rate of the matmul kernels, which says nothing about an elementwise one.
        multiplies = case.kernel in (None, Kernel.MATVEC)
        seconds = {
            Bound.COMPUTE: case.flops / self.flop_per_s if multiplies else 0,
            Bound.MEMORY: case.nbytes / self.bytes_per_s,
            Bound.OVERHEAD: self.overhead_seconds,
        }
        return max(seconds, key=seconds.__getitem__)


def rated_roof(gpu: Gpu, rating: str) -> Roof | None:
    peak = gpu.peak(rating)
    return Roof(peak, gpu.bandwidth) if peak else None


@dataclass(frozen=True)
class Expected:
    """A case on a GPU's roof. Nothing about it was measured."""

    case: Case
    seconds: float


def plan_rating(plan: BenchPlan, gpu: Gpu) -> str:
    """The dtype in which a plan is set against `gpu` before it has run."""
    asked = [RATINGS[dtype] for dtype in plan.dtypes if gpu.peak(RATINGS.get(dtype, dtype))]
    return gpu.training_rating if gpu.training_rating in asked or not asked else asked[0]


def at_best(cases: Iterable[Case], plan: BenchPlan, gpu: Gpu) -> list[Expected]:
    """Each shape and kernel once, in the plan's dtype."""
    rating = plan_rating(plan, gpu)
    dtype, peak = next(name for name in RATINGS if RATINGS[name] == rating), gpu.dense_tflops[rating] * 1e12
    each = dict.fromkeys(Case(case.shape, dtype, kernel=case.kernel) for case in cases)
    return [Expected(case, max(case.flops / peak, case.nbytes / gpu.bandwidth)) for case in each]


def stand_in(gpu: Gpu) -> Machine:
    """A machine with this GPU, to lay a plan out on while the real device is not known."""
    dtypes = tuple(dtype for dtype, rating in RATINGS.items() if gpu.peak(rating))
    return Machine("cuda", DeviceKind.CUDA, gpu.name, gpu.name, threads=1, torch="", dtypes=dtypes, tuned=False)


def own_roof(run: BenchRun, case: Case) -> Roof | None:
    """The roof of the device that ran, for this case's dtype. None if the run did not get to measure it."""
    baselines = [one for one in run.baselines if one.dtype == case.dtype]
    if not baselines:
        return None
    overhead = next((one for one in baselines if one.path == case.path), baselines[0]).overhead_seconds
    if run.gpu and (rated := rated_roof(run.gpu, case.rating)):
        return replace(rated, overhead_seconds=overhead)
    copy = next((transfer for transfer in run.transfers if transfer.kind is TransferKind.COPY), None)
    if copy is None:
        return None
    rates = [one.flop_per_s for one in baselines] + [
        one.flop_per_s for one in run.timed if one.case.dtype == case.dtype
    ]
    # A kernel that only reads can beat the copy. A much smaller one may have been served by a cache.
    large = [kernel.bytes_per_s for kernel in run.kernels if 4 * kernel.case.nbytes >= copy.bytes]
    return Roof(max(rates), max([copy.bytes_per_s, *large]), overhead, rated=False)

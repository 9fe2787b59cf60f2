"""What a run measured. Only times are kept; every rate is worked out from them."""

import re
import statistics
from dataclasses import dataclass, field

from tensorscope.core.bench.kinds import TransferKind
from tensorscope.core.bench.plan import Case, Machine
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import ALL_GPUS, Gpu
from tensorscope.core.mfu import Utilization, utilization
from tensorscope.core.text.names import clip


@dataclass(frozen=True)
class Result:
    case: Case
    seconds: float
    """The median."""
    spread: float
    """Half the interquartile range, as a fraction of the median."""
    samples: int
    first_seconds: float
    error: float
    """How far a part of the result is from the same in float64, relative to a typical element."""
    disturbed: bool = False
    """Other programs took the CPU away while it was timed."""

    @property
    def flop_per_s(self) -> float:
        return self.case.flops / self.seconds

    @property
    def bytes_per_s(self) -> float:
        return self.case.nbytes / self.seconds

    def rated(self, gpu: Gpu | None) -> Utilization | None:
        """None without a peak for this very dtype."""
        rating = self.case.rating
        return utilization({rating: self.case.flops}, self.seconds, gpu) if gpu and gpu.peak(rating) else None

    def mfu(self, gpu: Gpu | None) -> float | None:
        rated = self.rated(gpu)
        return rated.mfu if rated else None


@dataclass(frozen=True)
class Skipped:
    case: Case
    reason: str
    out_of_time: bool = field(default=False, compare=False)
    """A longer time limit would have left room for it. A saved run does not keep this."""


Row = Result | Skipped


@dataclass(frozen=True)
class Baseline:
    """The two ends of one series, so that a single row can be placed between them."""

    dtype: str
    path: str
    overhead_seconds: float
    """A product with next to no work in it."""
    flop_per_s: float
    """A square that is large enough to keep the device busy."""


@dataclass(frozen=True)
class Transfer:
    kind: TransferKind
    bytes: int
    """A copy counts each byte twice: read, and written."""
    seconds: float

    @property
    def bytes_per_s(self) -> float:
        return self.bytes / self.seconds


@dataclass(frozen=True)
class Reading:
    """One interval of a sustained run. A sensor that cannot be read gives None."""

    at: float
    """Seconds from the start to the end of the interval."""
    flop_per_s: float
    clock: float | None = None
    """MHz."""
    power: float | None = None
    """Watts."""
    temperature: float | None = None
    """Degrees Celsius."""


@dataclass(frozen=True)
class Sustained:
    """One product, repeated without a pause."""

    case: Case
    seconds: float
    """As asked. A run that was stopped has points for less."""
    points: tuple[Reading, ...]

    @property
    def settled(self) -> float:
        """The median FLOP/s of the last quarter."""
        return statistics.median(point.flop_per_s for point in self.points[3 * len(self.points) // 4 :])


@dataclass(frozen=True)
class BenchRun:
    machine: Machine
    date: str
    planned: int
    """The number of rows in the plan, kernels included."""
    rows: tuple[Row, ...] = ()
    baselines: tuple[Baseline, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    elapsed: float = 0.0
    """Without the sustained run."""
    recorded: bool = False
    """Read from a file, and not measured just now."""
    planned_kernels: int = 0
    sustained: Sustained | None = None
    notes: tuple[str, ...] = ()
    """Sentences on what could not be measured, or may have spoilt the figures."""

    @property
    def timed(self) -> list[Result]:
        return [row for row in self.rows if isinstance(row, Result)]

    @property
    def results(self) -> list[Result]:
        """The products that were timed."""
        return [result for result in self.timed if not result.case.kernel]

    @property
    def kernels(self) -> list[Result]:
        return [result for result in self.timed if result.case.kernel]

    @property
    def fastest(self) -> Result | None:
        return max(self.results, key=lambda result: result.flop_per_s, default=None)

    def result_of(self, case: Case) -> Result | None:
        return next((result for result in self.timed if result.case == case), None)

    @property
    def gpu(self) -> Gpu | None:
        return next((gpu for gpu in ALL_GPUS if gpu.name == self.machine.rated_as), None)

    def bandwidth(self, kind: TransferKind = TransferKind.COPY) -> float | None:
        return next((transfer.bytes_per_s for transfer in self.transfers if transfer.kind == kind), None)


def find_row(run: BenchRun | None, wanted: str) -> int:
    """The index of row `3`, of the `fastest`, or of the first that words like `bf16 8x8x8` or `relu` describe."""
    if run is None or not run.rows:
        raise InputError("row: there are no results yet; also give load or run")
    words = set(re.sub(r"(?<=\d)x", "×", wanted.lower()).split())
    if words == {"fastest"} and run.fastest:
        return run.rows.index(run.fastest)
    for index, row in enumerate(run.rows):
        case = row.case
        if words == {str(index + 1)} or words <= {case.rating, case.kernel or case.path, str(case.shape)}:
            return index
    raise InputError(f"row: none is {clip(wanted)!r}; write it like 3, fastest, relu or bf16 1024x1024x1024")

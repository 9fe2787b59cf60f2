"""What a run measured. Only times are kept; every rate is worked out from them."""

from dataclasses import dataclass, field

from tensorscope.core.bench.plan import Case, Machine
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import ALL_GPUS, Gpu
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
    """How far a part of the product is from the same in float64, relative to a typical element."""
    disturbed: bool = False
    """Other programs took the CPU away while it was timed."""

    @property
    def flop_per_s(self) -> float:
        return self.case.shape.flops / self.seconds

    def mfu(self, gpu: Gpu | None) -> float | None:
        peak = gpu.peak(self.case.rating) if gpu else None
        return self.flop_per_s / peak if peak else None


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
    kind: str
    """`copy` within the device's memory, or `pageable` or `pinned` from the host to the device."""
    bytes: int
    """A copy counts each byte twice: read, and written."""
    seconds: float

    @property
    def bytes_per_s(self) -> float:
        return self.bytes / self.seconds


@dataclass(frozen=True)
class BenchRun:
    machine: Machine
    date: str
    planned: int
    rows: tuple[Row, ...] = ()
    baselines: tuple[Baseline, ...] = ()
    transfers: tuple[Transfer, ...] = ()
    elapsed: float = 0.0
    recorded: bool = False
    """Read from a file, and not measured just now."""

    @property
    def results(self) -> list[Result]:
        return [row for row in self.rows if isinstance(row, Result)]

    @property
    def fastest(self) -> Result | None:
        return max(self.results, key=lambda result: result.flop_per_s, default=None)

    @property
    def gpu(self) -> Gpu | None:
        return next((gpu for gpu in ALL_GPUS if gpu.name == self.machine.rated_as), None)

    def bandwidth(self, kind: str = "copy") -> float | None:
        return next((transfer.bytes_per_s for transfer in self.transfers if transfer.kind == kind), None)


def find_row(run: BenchRun | None, wanted: str) -> int:
    """The index of row `3`, of the `fastest`, or of the first that words like `bf16 1024x1024x1024` describe."""
    if run is None or not run.rows:
        raise InputError("row: there are no results yet; also give load or run")
    words = set(wanted.lower().replace("x", "×").split())
    if words == {"fastest"} and run.fastest:
        return run.rows.index(run.fastest)
    for index, row in enumerate(run.rows):
        if words == {str(index + 1)} or words <= {row.case.rating, row.case.path, str(row.case.shape)}:
            return index
    raise InputError(f"row: none is {clip(wanted)!r}; write it like 3, fastest or bf16 1024x1024x1024")

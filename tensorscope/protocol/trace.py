"""What a trace found. These records are the JSON report and the Python report, so every field is a promise."""

from dataclasses import dataclass

from tensorscope.core.kinds import CopyKind, NonFiniteKind, Phase, WarningKind
from tensorscope.protocol.memory import BlamedLine, BytesByKind, LiveLine, Moment, SourceLine


@dataclass(frozen=True, slots=True)
class CopyPart:
    """The copies of one kind on a line. The shape, strides and dtype are those of the largest one's source."""

    kind: CopyKind
    op: str
    count: int
    bytes: int
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str
    cause: str
    fix: str | None


@dataclass(frozen=True, slots=True)
class LineCopies:
    """A line's copies in one direction, forward or backward. The cause and fix are those of its largest part."""

    file: str
    line: int
    code: str
    backward: bool
    count: int
    bytes: int
    cause: str
    fix: str | None
    parts: tuple[CopyPart, ...]
    bytes_per_step: int | None = None
    """The mean of the steps after the first. None with fewer than two steps."""
    minor: bool = False
    """Not worth a row on screen: a cast or a move that happens once, an embedding, or a few bytes inside torch."""
    caller: SourceLine | None = None
    """The user's own line that led to the largest copy, if this one is in a library."""


@dataclass(frozen=True, slots=True)
class LineWarning:
    file: str
    line: int
    code: str
    kind: WarningKind
    message: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class PeakPlace(BlamedLine):
    """The allocation that reached the peak."""

    step: int
    """One more than the steps that had ended by then."""
    phase: Phase


@dataclass(frozen=True, slots=True)
class Growth(BlamedLine):
    """A line whose allocations pile up."""

    bytes_per_step: int | None
    """None when they pile up outside an optimizer's steps."""
    bytes: int
    count: int
    """These two are of all that has piled up."""
    shape: tuple[int, ...]
    dtype: str
    device: str
    holder: str | None
    """The name that keeps them alive, such as `model.history`, if one was found."""
    through_graph: bool
    """The holder has tensors with an autograd graph, which keeps these."""
    through_view: bool = False
    """The holder has only small views of these, each of which keeps its whole storage."""


@dataclass(frozen=True, slots=True)
class Memory:
    device: str
    """The GPU with the highest peak if one was used, and otherwise the host. All but `growth` is of this device."""
    peak_bytes: int
    peak_at: PeakPlace | None
    lines: list[LiveLine]
    by_kind: BytesByKind
    growth: list[Growth]
    timeline: list[Moment]
    """Through the step that holds the peak."""
    gpu: str | None = None
    """The card to fit."""
    gpu_bytes: int | None = None
    fits: bool | None = None
    """None without a card in mind, and when the run did too little to tell."""
    doubt: str | None = None
    """Why the run did too little to tell."""
    allocator_peak_bytes: int | None = None
    allocator_reserved_bytes: int | None = None
    """These two are the CUDA allocator's own peaks."""
    out_of_memory: BlamedLine | None = None
    """Where the script ran out."""


@dataclass(frozen=True, slots=True)
class LineFlops(BlamedLine):
    """Over the whole run, with the backward work that the line caused."""

    flops: int
    backward_flops: int
    op: str
    """The operation with the most."""


@dataclass(frozen=True, slots=True)
class Matmul:
    batch: int
    m: int
    k: int
    n: int
    dtype: str
    count: int
    flops: int


@dataclass(frozen=True, slots=True)
class StepSpeed:
    seconds: float
    """The median of the last steps, from one optimizer step to the next."""
    samples: int
    watched: bool
    """Whether those steps were slowed by the trace."""
    flop_per_s: float
    rating: str
    """The format that most of the FLOPs ran in, such as bf16 or tf32."""
    mfu: float | None
    mfu_against_matmul: float | None
    """For a device without a rated peak."""
    basis: str
    """Completes "MFU 50 % of …"."""
    over_peak: str
    """Explains an MFU over 100 %."""


@dataclass(frozen=True, slots=True)
class Compute:
    steps: int
    flops: int
    """Of the whole run."""
    flops_per_step: int | None
    """Of a late step, without what checkpoints recompute. None without an optimizer."""
    recomputed_per_step: int | None
    lines: list[LineFlops]
    matmuls: list[Matmul]
    """The shapes with the most FLOPs."""
    uncounted: list[str]
    """Heavy operations that have no FLOP formula."""
    speed: StepSpeed | None


@dataclass(frozen=True, slots=True)
class ValueRange:
    """One input of an operation."""

    shape: tuple[int, ...]
    dtype: str
    min: float | None
    max: float | None
    """These two are of the finite values, if it has any."""
    has_nan: bool
    has_inf: bool


@dataclass(frozen=True, slots=True)
class NonFinite(BlamedLine):
    op: str
    step: int
    kind: NonFiniteKind
    dtype: str
    backward: bool
    module: str | None
    inputs: list[ValueRange]
    cause: str
    node: str | None = None
    """The autograd node that backward was in, such as `SqrtBackward0`."""
    fix: str | None = None


@dataclass(frozen=True, slots=True)
class Departure(BlamedLine):
    """Where a fake run did not do what a real one would."""

    what: str
    count: int


@dataclass(frozen=True, slots=True)
class Departures:
    made_up: list[Departure]
    skipped: list[Departure]


@dataclass(frozen=True, slots=True)
class Findings:
    copies: tuple[LineCopies, ...] = ()
    warnings: tuple[LineWarning, ...] = ()
    notes: tuple[str, ...] = ()
    """What the trace could not see."""
    memory: Memory | None = None
    compute: Compute | None = None
    """These two are None if torch was never imported, and in the reports of the first release."""
    checked_finite: bool = False
    """Whether NaN and infinity were looked for."""
    non_finite: NonFinite | None = None
    fake: Departures | None = None
    """None for a real run."""

    @property
    def total_bytes(self) -> int:
        return sum(row.bytes for row in self.copies)


@dataclass(frozen=True, slots=True)
class TraceReport:
    """What a report file holds."""

    findings: Findings
    script: str = ""
    rank: int | None = None
    exit_code: int = 0

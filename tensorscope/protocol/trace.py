"""What a trace found. These records are the JSON report and the Python report, so every field is a promise."""

from dataclasses import dataclass

from tensorscope.core.kinds import CopyKind, WarningKind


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


@dataclass(frozen=True, slots=True)
class LineWarning:
    file: str
    line: int
    code: str
    kind: WarningKind
    message: str
    count: int = 1


@dataclass(frozen=True, slots=True)
class Findings:
    copies: tuple[LineCopies, ...] = ()
    warnings: tuple[LineWarning, ...] = ()
    notes: tuple[str, ...] = ()
    """What the trace could not see."""

    @property
    def total_bytes(self) -> int:
        return sum(row.bytes for row in self.copies)

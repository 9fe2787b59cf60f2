"""What was alive at a peak, and how memory got there. Train and `trace` report it alike, and every field is JSON."""

from dataclasses import dataclass

from tensorscope.core.kinds import MemoryKind, Phase


@dataclass(frozen=True, slots=True)
class SourceLine:
    file: str
    line: int
    """0 where there is none to name."""
    code: str


@dataclass(frozen=True, slots=True)
class BlamedLine(SourceLine):
    """The nearest line outside torch."""

    caller: SourceLine | None
    """The user's own line that led there, if this one is in a library."""


@dataclass(frozen=True, slots=True)
class BytesByKind:
    parameters: int
    optimizer: int
    gradients: int
    activations: int
    scratch: int

    def __getitem__(self, kind: str) -> int:
        return int(getattr(self, kind))

    @property
    def parts(self) -> tuple[int, ...]:
        """In the order of `MemoryKind`."""
        return tuple(self[kind] for kind in MemoryKind)

    @property
    def total(self) -> int:
        return sum(self.parts)


@dataclass(frozen=True, slots=True)
class Moment:
    phase: Phase
    held: BytesByKind


@dataclass(frozen=True, slots=True)
class LivePart:
    """Storages of one kind, shape and dtype."""

    kind: MemoryKind
    bytes: int
    count: int
    shape: tuple[int, ...]
    dtype: str
    backward: bool
    """They were allocated during backward, for the line's sake."""


@dataclass(frozen=True, slots=True)
class LiveLine(BlamedLine):
    """What one line allocated that was still alive. The shape and the dtype are those of its largest part."""

    bytes: int
    count: int
    shape: tuple[int, ...]
    dtype: str
    kinds: list[MemoryKind]
    """Largest first."""
    parts: list[LivePart]
    """The largest few."""
    made_earlier: bool
    """The allocation was not seen, and this is the line that first used the memory."""

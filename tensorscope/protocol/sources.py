"""The elements that made one element of a result."""

from dataclasses import dataclass

from tensorscope.core.layout.slot_runs import SlotRuns
from tensorscope.core.layout.strides import Index

Box = tuple[range, ...]
"""Elements of a tensor, as a range of indices in each dim."""


@dataclass(frozen=True)
class LitPart:
    """What was read of one input."""

    slots: SlotRuns
    boxes: tuple[Box, ...]
    """The same elements by their indices. When they are too scattered for that, it is one box around them all."""
    repeats: int = 1
    """How many results of a broadcast read each slot."""


@dataclass(frozen=True)
class Sources:
    """For drawing."""

    parts: tuple[LitPart, ...] = ()
    """One for each input, in their order."""
    working: tuple[str, ...] = ()
    """The arithmetic, from its fullest spelling to its shortest."""
    why: str = ""
    """The reason, when the element could not be followed."""
    is_quick: bool = True
    """Whether it took so little work that the neighbouring elements are worth following ahead of time."""


@dataclass(frozen=True)
class SourceListing:
    name: str
    count: int
    elements: tuple[Index, ...] | None


@dataclass(frozen=True)
class CursorListing:
    """For JSON."""

    index: Index
    working: str | None
    sources: tuple[SourceListing, ...] | None
    why: str | None

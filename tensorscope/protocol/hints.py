"""Code that runs without an error, and probably gives a wrong value."""

from dataclasses import dataclass
from enum import StrEnum


class HintKind(StrEnum):
    """docs/autograd.md says when each is given."""

    NON_FINITE = "non-finite"
    OUTER_BROADCAST = "outer-broadcast"
    MIXED_AXES = "mixed-axes"
    LONE_AXIS = "lone-axis"
    REPEATED_INDEX = "repeated-index"
    WRAPAROUND = "wraparound"
    LOSSY_CAST = "lossy-cast"
    LOST_UPDATE = "lost-update"
    NON_LEAF_GRAD = "non-leaf-grad"


@dataclass(frozen=True)
class Hint:
    kind: HintKind
    message: str
    """What happened, with the user's own numbers, and the way out."""
    where: str = ""
    """The line of code, when the step has several or calls a function."""

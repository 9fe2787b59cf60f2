"""The kinds and phases that the engine reports. Each value is the word that JSON has for it."""

from enum import StrEnum


class Effect(StrEnum):
    """What a step, or one operation in it, did to memory."""

    SAME = "same"
    """The result is the very tensor that went in."""
    VIEW = "view"
    COPY = "copy"
    """The result has new memory, filled by moving or casting elements."""
    NEW = "new"
    """The result has new memory, filled by computing."""
    IN_PLACE = "in-place"
    ERROR = "error"
    NONE = "none"
    """The step gave no tensor."""


class Phase(StrEnum):
    """The part of a training step that an operation belongs to."""

    FORWARD = "forward"
    BACKWARD = "backward"
    RECOMPUTE = "recompute"
    """A checkpoint runs its forward pass again, during backward."""
    UPDATE = "update"

    @property
    def in_words(self) -> str:
        """Completes "during …"."""
        return "the update" if self is Phase.UPDATE else self.value


class MemoryKind(StrEnum):
    """What a storage is for, in the order in which the charts stack them."""

    PARAMETERS = "parameters"
    OPTIMIZER = "optimizer"
    GRADIENTS = "gradients"
    ACTIVATIONS = "activations"
    """Kept by the forward pass for backward."""
    SCRATCH = "scratch"
    """Everything else: inputs, buffers and short-lived results."""

    @property
    def in_words(self) -> str:
        """For the screen, where "scratch" would need explaining."""
        return "other" if self is MemoryKind.SCRATCH else self.value


class NonFiniteKind(StrEnum):
    NAN = "nan"
    INF = "inf"


class CopyKind(StrEnum):
    """Why elements were copied. docs/trace.md says what makes each."""

    MATMUL = "matmul"
    RESHAPE = "reshape"
    CONTIGUOUS = "contiguous"
    CAST = "cast"
    AUTOCAST = "autocast"
    TRANSFER = "transfer"
    CLONE = "clone"
    JOIN = "join"
    GATHER = "gather"
    REPEAT = "repeat"
    MOVE = "move"
    GRADIENT = "gradient"


class WarningKind(StrEnum):
    LOST_WRITE = "lost-write"
    OVERLAPPING_WRITE = "overlapping-write"
    PINNED_STORAGE = "pinned-storage"
    DROPPED_RESULT = "dropped-result"
    FAILED_VIEW = "failed-view"
    FAILED_OP = "failed-op"

    @property
    def is_failure(self) -> bool:
        return self in (WarningKind.FAILED_VIEW, WarningKind.FAILED_OP)

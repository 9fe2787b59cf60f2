"""A tensor's autograd graph, and the work of a backward pass."""

from dataclasses import dataclass
from enum import StrEnum


class AutogradRole(StrEnum):
    """What a variable is to autograd."""

    LEAF = "leaf"
    """Backward fills its `.grad`."""
    GRADIENT = "grad"
    SAVED = "saved"
    """A graph keeps its memory for backward."""


class SavedState(StrEnum):
    KEPT = "kept"
    COUNTED = "counted"
    """An earlier row has the same storage, and its bytes."""
    PARAMETER = "parameter"
    """It would be alive without the graph."""
    OVERWRITTEN = "overwritten"
    FREED = "freed"
    PACKED = "packed"
    """A hook holds it, or will compute it again, as a checkpoint does."""


@dataclass(frozen=True)
class SavedTensor:
    name: str
    """A variable over the same memory, or else `input`, `result` or torch's name for it."""
    state: SavedState
    shape: tuple[int, ...] | None = None
    nbytes: int = 0
    """Of its whole storage, unless that is counted elsewhere."""


@dataclass(frozen=True)
class GraphRow:
    """One operation or one leaf. Rows come depth first, from the result back to the leaves."""

    number: int
    """Autograd's own number for the node."""
    parent: int | None
    """The row that uses this one's result."""
    op: str
    """Empty for a leaf."""
    name: str
    """The variable that holds or held its result, if there is one."""
    saved: tuple[SavedTensor, ...] = ()
    shape: tuple[int, ...] | None = None
    """Of a leaf."""
    is_repeat: bool = False
    """An earlier row shows the same node, with all that leads to it."""


@dataclass(frozen=True)
class Graph:
    name: str
    rows: tuple[GraphRow, ...]
    operations: int
    """All that were found, whether or not they have a row."""
    keeps_bytes: int
    """The saved tensors that it keeps alive, parameters apart."""
    is_whole: bool = True
    """False when it was too large to walk, so that the two figures are lower bounds."""


@dataclass(frozen=True)
class GradientProduct:
    """A matmul, or another operation with FLOPs, that backward ran."""

    op: str
    gradient_of: tuple[str, ...]
    nodes: tuple[int, ...]
    """The graph's numbers for the same tensors. All leaves have one number, so only their names tell them apart."""
    flops: int


@dataclass(frozen=True)
class BackwardPass:
    """The first one in a step."""

    graph: Graph
    """As it was just before the pass."""
    retained: bool
    products: tuple[GradientProduct, ...] = ()
    flops: int = 0
    forward_flops: int | None = None
    """Of the same matmuls. None when the pass had other heavy work too."""
    non_finite_node: int | None = None
    """The number of the node that is to blame for a NaN or an infinity in a gradient."""

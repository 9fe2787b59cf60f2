"""The workspace: steps, the tensors that they make, and windows on their memory."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tensorscope.core.kinds import Effect, WarningKind
from tensorscope.core.layout.strides import Index, Layout
from tensorscope.core.step_cost import Verdict
from tensorscope.protocol.autograd import AutogradRole, BackwardPass, Graph
from tensorscope.protocol.base import Request
from tensorscope.protocol.hints import Hint
from tensorscope.protocol.replay import ReplayFacts
from tensorscope.protocol.sources import CursorListing, Sources
from tensorscope.protocol.values import Blocks, Statistics

Value = bool | int | float | complex | str | None
LAST_RESULT = "_"
HUES = 7


@dataclass(frozen=True)
class TensorFacts:
    """A tensor or a NumPy array, without its values."""

    shape: tuple[int, ...] | None
    dtype: str
    device: str
    itemsize: int
    layout: Layout | None = None
    """None where strides do not describe the memory, as for a sparse tensor."""
    storage: str | None = None
    storage_bytes: int = 0
    contiguous: bool = False
    memory_format: str = ""
    """Another dense order that also holds, such as channels_last."""
    numpy: bool = False
    requires_grad: bool = False
    grad_fn: str = ""
    conjugated: bool = False
    negated: bool = False
    axes: tuple[str, ...] = ()
    note: str = ""

    @property
    def slots(self) -> int:
        return self.storage_bytes // max(self.itemsize, 1)

    @property
    def bytes_used(self) -> int:
        return self.layout.slots_read() * self.itemsize if self.layout else 0

    def as_read(self, stored: Value) -> Value:
        """What an element shows, given what its slot holds."""
        if isinstance(stored, complex) and self.conjugated:
            stored = stored.conjugate()
        return -stored if self.negated and isinstance(stored, int | float | complex) else stored


@dataclass(frozen=True)
class Stage:
    """One operation inside a step, or, with no effect, a tensor that went in."""

    name: str
    effect: Effect | None
    tensor: TensorFacts
    nbytes: int = 0
    flops: int = 0
    why: str = ""


@dataclass(frozen=True)
class Fix:
    code: str
    bytes: int
    note: str = ""


@dataclass(frozen=True)
class StepError:
    type: str
    message: str
    explanation: str = ""
    blocking_dims: tuple[tuple[int, int], ...] = ()
    fixes: tuple[Fix, ...] = ()
    where: str = ""
    blamed_step: int | None = None
    """For an error of autograd's: the step that caused it, which is mostly an earlier one."""


@dataclass(frozen=True)
class Hazard:
    kind: WarningKind
    message: str


@dataclass(frozen=True)
class Listing:
    """A tensor in full, for JSON. Nested names are those inside modules and containers."""

    facts: TensorFacts
    overlaps: tuple[str, ...]
    nested_overlaps: tuple[str, ...]
    values: object
    statistics: Statistics | None
    keeps_bytes: int | None = 0
    """The saved tensors that its graph keeps alive, parameters apart. None if the graph is too large to walk."""


class Product(NamedTuple):
    """A batch of (m × k) @ (k × n)."""

    batch: int
    m: int
    k: int
    n: int
    rating: str
    """The dtype that it ran in, such as bf16."""


@dataclass(frozen=True)
class Step:
    code: str
    effect: Effect
    name: str | None = None
    """The variable that holds the result, the one whose view failed, or the first in a file that was opened."""
    tensor: TensorFacts | None = None
    stages: tuple[Stage, ...] = ()
    stages_left_out: int = 0
    operand: int | None = None
    """After a failed view: the stage that is the tensor it was called on."""
    allocated: int = 0
    copied: int = 0
    flops: int = 0
    uncounted: tuple[str, ...] = ()
    """Heavy operations that have no FLOP formula, and so are missing from `flops`."""
    moved: int = 0
    """Bytes, with each operand read once and each result written once by every operation that is no view."""
    verdict: Verdict | None = None
    products: tuple[Product, ...] = ()
    value: str = ""
    """What it assigned, when that is a number or another short value."""
    shown: str | None = None
    """The variable to draw for a step without a result, such as a gradient after backward."""
    changed: tuple[str, ...] = ()
    nested_changed: tuple[str, ...] = ()
    fixes: tuple[Fix, ...] = ()
    """Ways around a copy that a reshape or rearrange made."""
    warnings: tuple[Hazard, ...] = ()
    hints: tuple[Hint, ...] = ()
    graph: Graph | None = None
    """Of the result, as it was when the step ended. After a failed backward pass, the graph that it was given."""
    backward: BackwardPass | None = None
    error: StepError | None = None
    output: str = ""
    notices: tuple[str, ...] = ()
    """Sentences on what happened around the step, such as an open file that another program has changed."""
    replay: ReplayFacts = field(default_factory=ReplayFacts)
    listing: Listing | None = None
    origin: tuple[int, ...] | None = None

    @property
    def has_picture(self) -> bool:
        return self.tensor is not None or self.operand is not None or self.shown is not None


@dataclass(frozen=True)
class TensorRef:
    """What to look at: a variable as it is now, or a step's result or stage as it was. Neither means the preview."""

    name: str | None = None
    step: int | None = None
    stage: int | None = None
    beside: int | None = None
    """Not that tensor itself, but this one of those that are drawn beside it."""


class Colouring(StrEnum):
    ORIGIN = "origin"
    """By the slot that an element was first written to."""
    VALUE = "value"


class Cell(NamedTuple):
    """One storage slot."""

    value: Value
    bits: int | None
    hue: int
    """The run of neighbours that the element was born in."""
    shade: float
    """Its place in that run, from 0 to 1."""
    written: bool = False
    came_from: int | None = None


@dataclass(frozen=True)
class Relative:
    """Another variable in the same memory. It has a layout when it counts slots the same way."""

    name: str
    overlaps: bool
    layout: Layout | None


@dataclass(frozen=True)
class TensorDetails:
    ref: TensorRef
    name: str
    code: str | None
    """An expression for this very tensor, while one exists."""
    facts: TensorFacts
    sample: dict[int, Cell]
    relatives: tuple[Relative, ...] = ()
    relatives_left_out: int = 0
    copied_from: str = ""
    free_name: str = ""
    """A short name that no variable has, for what is made from this one."""
    statistics: Statistics | None = None
    """Filled in at once for a small tensor."""
    colouring: Colouring = Colouring.VALUE
    """The one that suits the way it was made."""
    beside: tuple["TensorDetails", ...] = ()
    """Its inputs, and then tensors of its shape that belong with it. Only the first few come with cells."""
    input_count: int = 0
    operators: tuple[str, ...] = ()
    """What goes between the inputs, such as @."""
    graph: Graph | None = None
    backward: BackwardPass | None = None
    """For a gradient: the latest pass."""


@dataclass(frozen=True)
class VariableRow:
    name: str
    facts: TensorFacts
    group: str
    group_bytes: int
    first: bool
    last: bool
    overlaps: tuple[str, ...]
    changed: bool
    role: AutogradRole | None = None


@dataclass(frozen=True)
class VariablePage:
    total: int
    rows: dict[int, VariableRow]


@dataclass(frozen=True)
class Inspect(Request[TensorDetails | None]):
    ref: TensorRef


@dataclass(frozen=True)
class Read(Request[dict[int, Cell]]):
    ref: TensorRef
    slots: tuple[int, ...]


@dataclass(frozen=True)
class ReadBlocks(Request[Blocks]):
    ref: TensorRef
    part: tuple[range, ...]
    """The indices in each dim. A range's step is the size of a block."""
    averaged: bool = False
    with_origins: bool = False


@dataclass(frozen=True)
class Summarize(Request[Statistics | None]):
    """Does a bounded amount of work. The reply is None for a tensor without numbers to read."""

    ref: TensorRef
    so_far: Statistics | None = None


@dataclass(frozen=True)
class FindSources(Request[dict[Index, Sources]]):
    ref: TensorRef
    indices: tuple[Index, ...]


@dataclass(frozen=True)
class FindUse(Request[Index | str]):
    """An element of a result, close to `near`, that was made from a slot of the input that `ref` stands for.

    Without one, the reply is a sentence that says why.
    """

    ref: TensorRef
    slot: int
    near: Index


@dataclass(frozen=True)
class ListCursor(Request[CursorListing | None]):
    """Extra numbers in `index` are dropped, missing ones are 0, and each is clamped to its dim."""

    ref: TensorRef
    index: Index


@dataclass(frozen=True)
class ListVariables(Request[VariablePage]):
    """Grouped by storage. Every word of `matching` must be in a row's name or dtype."""

    matching: str = ""
    start: int = 0
    count: int = 200


@dataclass(frozen=True)
class ListInFull(Request[dict[str, Listing]]):
    pass


@dataclass(frozen=True)
class Complete(Request[tuple[str, ...]]):
    """What the dotted name at the end of `code` could go on to be; each answer replaces its last part."""

    code: str

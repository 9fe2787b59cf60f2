"""What every rule for a hint is given, and what it implements."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar
from weakref import WeakKeyDictionary

import torch

from tensorscope.core.layout.axes import Axes
from tensorscope.core.text.units import figures
from tensorscope.engine.arrays import map_tensors
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.subscriber import Call
from tensorscope.engine.tensor.autograd.names import TensorNames

if TYPE_CHECKING:
    from tensorscope.engine.tensor.hints.non_finite import NonFiniteSource
    from tensorscope.engine.tensor.hints.shapes import AddedAxis

MOST_ELEMENTS = 1 << 22
"""No rule reads the values of a larger tensor."""


@dataclass
class HintHistory:
    """What the rules remember from one step to the next."""

    non_finite: WeakKeyDictionary[Storage, "NonFiniteSource"] = field(default_factory=WeakKeyDictionary)
    attended: WeakKeyDictionary[Storage, tuple[torch.Size, Axes]] = field(default_factory=WeakKeyDictionary)
    """Results of attention, which have the shape and so the axes of its values."""
    added_axes: WeakKeyDictionary[Storage, "AddedAxis"] = field(default_factory=WeakKeyDictionary)


@dataclass
class RuleContext:
    step: int
    names: TensorNames
    history: HintHistory
    axes_of: Callable[[torch.Tensor], Axes] = lambda tensor: ()

    def storage(self, tensor: torch.Tensor) -> Storage | None:
        return next(iter(self.names.storages.within(tensor)), None)


class Rule:
    """One kind of hint. It is made for each step, and checks no more once it has given a message."""

    operations: ClassVar[frozenset[str]] = frozenset()
    """By their bare names."""
    calls: ClassVar[frozenset[str]] = frozenset()
    reads_values: ClassVar[bool] = False

    def __init__(self, context: RuleContext) -> None:
        self.context = context
        self.is_excused = False
        """Set by `applies` when an operation shows that the step means it. That withdraws an earlier message too."""

    @classmethod
    def watches(cls, info: OpInfo) -> bool:
        return bare_name(info) in cls.operations

    def applies(self, event: OpEvent) -> bool:
        """A quick look before the operation runs, which reads no values."""
        return True

    def check(self, event: OpEvent) -> str | None:
        """After it has run. For a rule that reads values, `event.args` are as they were before any write."""
        return None

    def check_call(self, call: Call) -> str | None:
        return None


def bare_name(info: OpInfo) -> str:
    """`add` for `add_` and `_foreach_add_` too."""
    return info.name.removeprefix("_foreach_").strip("_")


def can_read(tensor: torch.Tensor) -> bool:
    """Reading a GPU's values would make the program wait for it."""
    is_dense = tensor.is_cpu and tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return is_dense and tensor.numel() <= MOST_ELEMENTS and torch_private.has_plain_storage(tensor)


def is_users_own(event: OpEvent) -> bool:
    """A library's authors, and autograd's, may be taken to mean what they wrote."""
    return not event.site.backward and "-packages" not in event.site.line.file


def in_float64(event: OpEvent) -> Any:
    """Run the operation again on float64 copies of its arguments. Gives the result, or else what it wrote to."""
    args, kwargs = map_tensors(lambda each: each.to(torch.float64, copy=True), (list(event.args), dict(event.kwargs)))
    kwargs |= {"dtype": torch.float64} if kwargs.get("dtype") else {}
    result = event.info.op(*args, **kwargs)
    return args[0] if result is None else result


def first_index(mask: torch.Tensor) -> tuple[int, ...]:
    return tuple(mask.nonzero()[0].tolist())


def share(part: torch.Tensor) -> str:
    """Such as " in 2 of 3 elements", for a mask. Empty for a single element."""
    return f" in {int(part.sum()):,} of {part.numel():,} elements" if part.numel() > 1 else ""


def number(value: float) -> str:
    return "NaN" if value != value else figures(value, 4)

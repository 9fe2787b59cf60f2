"""Whether an operation is the one that made a NaN or an infinity. A mask's deliberate −inf is none.

These functions read every element, and on a GPU they wait for it.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from tensorscope.core.kinds import NonFiniteKind
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import effects, torch_private
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo

_READABLE = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_OVERWRITES_FIRST = ("copy_", "_foreach_copy_", "fill_", "zero_")


@dataclass(frozen=True, slots=True)
class Extremes:
    """One floating-point input or result. Both bounds are NaN if it holds a NaN."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    least: float
    most: float

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Extremes":
        least, most = torch.aminmax(tensor.detach().resolve_neg())
        return cls(tuple(tensor.shape), tensor.dtype, least.item(), most.item())

    @property
    def has_nan(self) -> bool:
        return math.isnan(self.least) or math.isnan(self.most)

    @property
    def has_inf(self) -> bool:
        return math.isinf(self.least) or math.isinf(self.most)


@dataclass(frozen=True, slots=True)
class MadeNonFinite:
    kind: NonFiniteKind
    result: Extremes
    inputs: list[Extremes]


def can_make_non_finite(info: OpInfo) -> bool:
    """For `Subscriber.watches`. Memory from `empty` holds anything, and data from outside was not made here."""
    is_computed = info.effect in (OpEffect.NEW, OpEffect.WRITE) and info.name not in effects.FROM_OUTSIDE
    return is_computed and info.name not in effects.MAKE_ROOM and not info.name.startswith("_amp_")


def is_readable(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
    return tensor.dtype in _READABLE and is_dense and tensor.numel() > 0 and torch_private.has_plain_storage(tensor)


def operands(event: OpEvent) -> list[torch.Tensor]:
    """The floating-point inputs whose values the operation reads."""
    unread = tensors_in(event.args[:1] if event.info.name in _OVERWRITES_FIRST else event.kwargs.get("out"))
    return [tensor for tensor in event.inputs if is_readable(tensor) and not any(tensor is each for each in unread)]


def before_overwriting(event: OpEvent) -> list[Extremes] | None:
    """Call from `before`, and hand the result to `made_non_finite`: an operation in place destroys its inputs."""
    return list(map(Extremes.of, operands(event))) if event.info.writes else None


def made_non_finite(event: OpEvent, inputs: list[Extremes] | None = None) -> MadeNonFinite | None:
    """Call from `after`. An operation makes a NaN or an infinity when its result has one and no input had.

    So −inf that a mask was filled with passes, while the NaN of a row that is all masked does not.
    """
    if not can_make_non_finite(event.info):
        return None
    broken = [found for found in map(Extremes.of, results(event)) if found.has_nan or found.has_inf]
    if not broken:
        return None
    inputs = list(map(Extremes.of, operands(event))) if inputs is None else inputs
    given = [*_numbers([*event.args, *event.kwargs.values()]), *(n for each in inputs for n in (each.least, each.most))]
    if any(map(math.isnan, given)):
        return None
    if with_nan := next((found for found in broken if found.has_nan), None):
        return MadeNonFinite(NonFiniteKind.NAN, with_nan, inputs)
    # Masks are also filled with a dtype's least value, which a sum or a cast then takes to −inf.
    is_mask = any(each.least == torch.finfo(each.dtype).min for each in inputs) and broken[0].most != math.inf
    return None if is_mask or any(map(math.isinf, given)) else MadeNonFinite(NonFiniteKind.INF, broken[0], inputs)


def results(event: OpEvent) -> list[torch.Tensor]:
    found = event.outputs or event.written
    # A fused forward kernel also gives working values for backward, which may be anything.
    if isinstance(event.result, tuple) and "backward" not in event.info.name:
        found = found[:1]
    return list(filter(is_readable, found))


def _numbers(arguments: Iterable[object]) -> list[float]:
    lists = (each if isinstance(each, list | tuple) else (each,) for each in arguments)
    return [number for numbers in lists for number in numbers if isinstance(number, float)]

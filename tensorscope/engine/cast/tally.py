"""Cast chunk after chunk of one tensor, plainly or with scales, and add up what is lost."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import torch

from tensorscope.core.formats import FloatFormat, IntFormat, RealFormat, codec
from tensorscope.core.formats.blocks import ElementFormat, ScaleRule, largest_value
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.table import E4M3, E8M0, FLOAT32
from tensorscope.core.formats.targets import Group, Target, Whole
from tensorscope.engine.cast.rounding import WORKING_FORMATS, nearest, overflows, plain_cast, power_below
from tensorscope.protocol.cast import Loss

_MOST_BITS_IN_FLOAT32 = 16
"""The error of a wider format would drown in that of float32 arithmetic."""


@dataclass(frozen=True)
class Chunk:
    values: torch.Tensor
    """A matrix of rows, all finite."""
    absmax: float
    """That of the whole tensor, above zero."""
    smallest: float
    """No value of the tensor lies between this magnitude and zero."""
    row_absmax: float | None
    """Only for a part of a row that is longer than a chunk."""
    counts: np.ndarray | None = None
    """How often each value occurs, if they are a tensor's distinct values. Then they can only share one scale."""

    @cached_property
    def nonzero(self) -> int:
        return self.count(self.values.numpy() != 0)

    def count(self, mask: np.ndarray) -> int:
        return int(np.count_nonzero(mask) if self.counts is None else self.counts[mask.reshape(-1)].sum())

    def sum_of_squares(self, values: torch.Tensor, unit: float = 1) -> float:
        """Of `values / unit`. Only float64 values can be so extreme that their own squares would overflow or vanish."""
        flat = values.view(-1)
        if self.counts is not None:
            flat = flat * torch.from_numpy(np.sqrt(self.counts))
        if flat.dtype == torch.float32:
            return float(flat @ flat) / unit**2
        flat = flat / unit
        return float(flat @ flat)

    def for_format(self, element: ElementFormat) -> "Chunk":
        return self if element.bits <= _MOST_BITS_IN_FLOAT32 else replace(self, values=self.values.double())

    def groups(self, group: Group) -> tuple[torch.Tensor, torch.Tensor | float]:
        """The values with a row for each group, and the groups' largest magnitudes: a column, or one for all."""
        values, length = self.values, self.values.shape[1]
        if group is Whole.TENSOR:
            return values, self.absmax
        if group is Whole.ROW and self.row_absmax:
            return values, self.row_absmax
        size = min(group, length) if isinstance(group, int) else length
        # Zeros fill a short last group, since they neither set a scale nor lose anything.
        values = (torch.nn.functional.pad(values, (0, -length % size)) if length % size else values).view(-1, size)
        # Magnitudes sort as their bits do, and the maximum of integers is faster.
        return values, values.abs().view(WORKING_FORMATS[values.dtype][1]).amax(1, keepdim=True).view(values.dtype)


class Tally:
    """The losses of one tensor in one kind of cast, so far."""

    def __init__(self) -> None:
        self._zeroed = self._subnormal = self._overflowed = 0
        self._squares = 0.0

    def add_plain(self, chunk: Chunk, fmt: RealFormat) -> None:
        chunk = chunk.for_format(fmt)
        limits, cast = limits_of(fmt), plain_cast(chunk.values, fmt, chunk.absmax)
        out_of_range = chunk.absmax > limits.max or limits.min == 0
        if out_of_range:
            self._overflowed += chunk.count(overflows(chunk.values, fmt))
        if out_of_range or chunk.smallest < (limits.smallest_normal or 1):
            self._count_small(cast, chunk, fmt)
        self._squares += chunk.sum_of_squares(cast.sub_(chunk.values), chunk.absmax)

    def add_scaled(self, chunk: Chunk, target: Target) -> None:
        chunk, element = chunk.for_format(target.element), target.element
        values, absmax = chunk.groups(target.group)
        if target.rule is ScaleRule.ABSMAX:
            element = _near_one(element)
            largest = float(largest_value(element))
            absmax = absmax if isinstance(absmax, float) else absmax.masked_fill_(absmax == 0, 1)
            bounded = target.is_block and values.dtype == torch.float64
            if bounded:  # Only values that need float64 can ask for a scale that float32 lacks.
                absmax = (
                    _clamped(torch.as_tensor(absmax / largest, dtype=values.dtype, device="cpu"), FLOAT32) * largest
                )
            # In this order, the absmax lands on the largest value exactly.
            scaled, share = (values / absmax).mul_(largest), absmax / chunk.absmax / largest
            cast = nearest(scaled.clamp(-largest, largest) if bounded else scaled, element)
        else:
            assert isinstance(element, FloatFormat) and isinstance(absmax, torch.Tensor)
            largest = largest_value(element)
            scale = _block_scales(target.rule, absmax, largest, chunk.absmax)
            scaled, share = values / scale, scale / chunk.absmax
            self._overflowed += chunk.count(overflows(scaled, element))
            cast = nearest(scaled.clamp(-largest, largest), element)
        if target.is_block or chunk.smallest / chunk.absmax * largest < _smallest_normal(element):
            self._count_small(cast, chunk, element)
        self._squares += chunk.sum_of_squares(cast.sub_(scaled).mul_(share))

    def loss(self, norm_over_absmax: float, repeats: int) -> Loss:
        error = math.inf if math.isnan(self._squares) else math.sqrt(self._squares) / (norm_over_absmax or 1)
        return Loss(self._zeroed * repeats, self._subnormal * repeats, self._overflowed * repeats, error)

    def _count_small(self, cast: torch.Tensor, chunk: Chunk, element: ElementFormat) -> None:
        array = cast.numpy()
        kept = array != 0
        self._zeroed += max(0, chunk.nonzero - chunk.count(kept))
        if isinstance(element, FloatFormat) and element.has_zero:
            self._subnormal += chunk.count(kept & (np.abs(array) < _smallest_normal(element)))


def _smallest_normal(element: ElementFormat) -> float:
    """inf if any magnitude may vanish, as a negative one does without a sign bit."""
    if isinstance(element, FloatFormat):
        return 2.0 ** codec.lowest_power(element)
    return 1 if isinstance(element, IntFormat) and element.signed else math.inf


@cache
def _near_one(element: ElementFormat) -> ElementFormat:
    """A float with its range shifted to end below 2. It rounds alike, and nothing overflows on the way there."""
    if not isinstance(element, FloatFormat):
        return element
    return replace(element, bias=element.bias + codec.binade(largest_value(element)))


def _block_scales(rule: ScaleRule, absmax: torch.Tensor, largest: float, tensor_absmax: float) -> torch.Tensor:
    """The rules of `core/formats/quantize.py`, for many blocks at once."""
    if rule is ScaleRule.POWER_OF_TWO:
        return _clamped(power_below(absmax) / 2.0 ** codec.binade(largest), E8M0)
    tensor_scale = _clamped(absmax.new_tensor(tensor_absmax / (largest * limits_of(E4M3).max)), FLOAT32)
    return nearest(_clamped(absmax / largest / tensor_scale, E4M3), E4M3).mul_(tensor_scale)


def _clamped(scales: torch.Tensor, fmt: FloatFormat) -> torch.Tensor:
    return scales.clamp_(limits_of(fmt).smallest_normal, limits_of(fmt).max)

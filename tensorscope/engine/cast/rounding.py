"""Cast a float64 chunk to a format and back. torch does it wherever it has that cast."""

import math
from functools import cache

import torch

from tensorscope.core.formats import FloatFormat, IntFormat, RealFormat, codec
from tensorscope.core.formats.limits import limits_of


def round_trip(values: torch.Tensor, fmt: RealFormat, quantizing: bool) -> torch.Tensor:
    """A plain cast to an integer truncates and wraps around; quantizing rounds and clamps."""
    if isinstance(fmt, IntFormat):
        return _whole(values, fmt, quantizing)
    dtype = _castable(fmt.name)
    if dtype is None:
        return _emulated(values, fmt)
    cast = values.to(dtype)
    # Looking the byte up is several times faster than torch's own way back from float8.
    return _byte_values(dtype).index_select(0, cast.view(torch.uint8).int()) if fmt.itemsize == 1 else cast.double()


def count_overflows(values: torch.Tensor, cast: torch.Tensor, fmt: RealFormat) -> int:
    """Saturation counts too: it is an overflow that leaves no inf behind."""
    if isinstance(fmt, IntFormat):
        return 0 if fmt.is_bool else int(((values.trunc() < fmt.min) | (values.trunc() > float(fmt.max))).sum())
    largest = limits_of(fmt).max
    halfway = largest + 2.0 ** (codec.gap_power(fmt, largest) - 1)
    beyond = values.abs() >= halfway if codec.overflows(fmt, halfway) else values.abs() > halfway
    return int((beyond | ~cast.isfinite()).sum())


@cache
def _castable(name: str) -> torch.dtype | None:
    try:
        return torch.ones(1, dtype=torch.float64, device="cpu").to(getattr(torch, name)).dtype
    except (AttributeError, RuntimeError):
        return None


@cache
def _byte_values(dtype: torch.dtype) -> torch.Tensor:
    return torch.arange(256, dtype=torch.uint8, device="cpu").view(dtype).double()


def _emulated(values: torch.Tensor, fmt: FloatFormat) -> torch.Tensor:
    power = (torch.frexp(values).exponent - 1).clamp(min=codec.lowest_power(fmt))
    gap = torch.exp2((power - fmt.mantissa_bits).double())
    rounded, largest = (values / gap).round() * gap, limits_of(fmt).max
    return torch.where(rounded.abs() > largest, rounded.sign() * codec.nearest(fmt, math.inf), rounded)


def _whole(values: torch.Tensor, fmt: IntFormat, quantizing: bool) -> torch.Tensor:
    if fmt.is_bool:
        return (values != 0).double()
    if quantizing:
        return values.round().clamp(float(fmt.min), float(fmt.max))
    # torch's own cast is undefined out of range, so its result would depend on the CPU.
    whole = values.trunc()
    inside = (whole >= fmt.min) & (whole <= float(fmt.max))
    if inside.all():
        return whole
    wrapped = whole % 2.0**fmt.bits
    return torch.where(inside, whole, torch.where(wrapped > float(fmt.max), wrapped - 2.0**fmt.bits, wrapped))

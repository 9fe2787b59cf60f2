"""Round a chunk of float32 or float64 values to a format, and give them back as a new tensor of that dtype."""

import math
from functools import cache
from itertools import pairwise

import numpy as np
import torch

from tensorscope.core.formats import IntFormat, RealFormat, codec
from tensorscope.core.formats.blocks import Codebook, ElementFormat
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.table import FLOAT32, FLOAT64

WORKING_FORMATS = {torch.float32: (FLOAT32, torch.int32), torch.float64: (FLOAT64, torch.int64)}
"""For each dtype that a chunk can have, its format and the integer that shows its bits."""


def plain_cast(values: torch.Tensor, fmt: RealFormat, absmax: float) -> torch.Tensor:
    """What `.to()` gives. torch does it wherever it has that cast, and might differ from the format's own answer."""
    if isinstance(fmt, IntFormat):
        return _truncated(values, fmt, absmax)
    dtype, largest = _castable(fmt.name), limits_of(fmt).max
    # torch's float8 casts are slow, and from float32 they have only one possible answer within the range.
    if fmt.bits == 8 and fmt.sign_bits and values.dtype == torch.float32 and absmax <= largest:
        return nearest(values, fmt)
    if dtype is not None:
        return values.to(dtype, copy=True).to(values.dtype)
    rounded = nearest(values.clamp(-2 * largest, 2 * largest), fmt)
    return torch.where(rounded.abs() > largest, rounded.sign() * codec.nearest(fmt, math.inf), rounded)


def nearest(values: torch.Tensor, element: ElementFormat) -> torch.Tensor:
    """Round to nearest, with ties to even, as a quantizer does. No magnitude may be beyond the element's largest."""
    if isinstance(element, Codebook):
        return _from_codebook(values, element)
    if isinstance(element, IntFormat):
        return values.round() if element.signed else values.round().clamp_(min=0)
    spare_bits = WORKING_FORMATS[values.dtype][0].mantissa_bits - element.mantissa_bits
    if not spare_bits:
        return values.clone()
    tiny = 2.0 ** codec.lowest_power(element)
    values = values if element.sign_bits else values.abs().clamp_(min=tiny)
    # Adding a far larger number pushes the spare bits out of the mantissa, and the CPU rounds them away.
    power, far = power_below(values).clamp_(min=tiny), 1.5 * 2.0**spare_bits
    return torch.add(values, power, alpha=far).sub_(power, alpha=far)


def power_below(values: torch.Tensor) -> torch.Tensor:
    """The power of two at or just below each magnitude, and 0 for a subnormal one."""
    fmt, whole = WORKING_FORMATS[values.dtype]
    return (values.view(whole) & (1 << fmt.exponent_bits) - 1 << fmt.mantissa_bits).view(values.dtype)


def overflows(values: torch.Tensor, fmt: RealFormat) -> np.ndarray:
    """Which values round past the format's range, whether they then become inf or NaN, saturate or wrap."""
    if isinstance(fmt, IntFormat):
        outside = (values.trunc() < fmt.min) | (values.trunc() > float(fmt.max))
        return (outside & (not fmt.is_bool)).numpy()
    largest = limits_of(fmt).max
    halfway, sizes = largest + 2.0 ** (codec.gap_power(fmt, largest) - 1), np.abs(values.numpy())
    return np.asarray(sizes >= halfway if codec.overflows(fmt, halfway) else sizes > halfway)


@cache
def _castable(name: str) -> torch.dtype | None:
    try:
        return torch.ones(1, dtype=torch.float64, device="cpu").to(getattr(torch, name)).dtype
    except (AttributeError, RuntimeError):
        return None


def _from_codebook(values: torch.Tensor, book: Codebook) -> torch.Tensor:
    # A comparison for each boundary is five times faster than torch.bucketize.
    array, places = values.numpy(), np.zeros(values.shape, np.uint8)
    for below, above in pairwise(book.values):
        places += (array > (below + above) / 2).view(np.uint8)
    return torch.from_numpy(np.array(book.values, array.dtype).take(places))


def _truncated(values: torch.Tensor, fmt: IntFormat, absmax: float) -> torch.Tensor:
    if fmt.is_bool:
        return (values != 0).to(values.dtype)
    whole = values.trunc()
    if absmax < (fmt.max if fmt.signed else 1):
        return whole
    # torch's own cast is undefined out of range, so its result would depend on the CPU.
    inside = (whole >= fmt.min) & (whole <= float(fmt.max))
    wrapped = whole % 2.0**fmt.bits
    return torch.where(inside, whole, torch.where(wrapped > float(fmt.max), wrapped - 2.0**fmt.bits, wrapped))

"""Bits to numbers and back, exactly, for every float format.

Every format is a subset of float64, so a Python float holds a decoded value without loss.
"""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple

from tensorscope.core.formats.table import FLOAT64, FloatFormat, Specials

Number = Fraction | float
"""An exact number. Floats bring what a fraction lacks: -0, inf and NaN."""


class Fields(NamedTuple):
    sign: int
    exponent: int
    mantissa: int


def is_nan(number: Number) -> bool:
    return number != number


def is_finite(number: Number) -> bool:
    return not isinstance(number, float) or math.isfinite(number)


def is_negative(number: Number) -> bool:
    return math.copysign(1, number) < 0 if isinstance(number, float) else number < 0


def binade(number: Number) -> int:
    """The power of two at or just below the magnitude of a finite number that is not zero."""
    if isinstance(number, float):
        return math.frexp(number)[1] - 1
    top, bottom = abs(Fraction(number)).as_integer_ratio()
    power = top.bit_length() - bottom.bit_length()
    return power - (top << max(0, -power) < bottom << max(0, power))


def sign_mask(fmt: FloatFormat) -> int:
    return fmt.sign_bits << fmt.exponent_bits + fmt.mantissa_bits


def lowest_power(fmt: FloatFormat) -> int:
    """The exponent of the smallest normal value."""
    return fmt.has_zero - fmt.bias


@cache
def largest_pattern(fmt: FloatFormat) -> int:
    all_ones = (1 << fmt.exponent_bits + fmt.mantissa_bits) - 1
    return all_ones - {Specials.IEEE: 1 << fmt.mantissa_bits, Specials.NAN_ON_TOP: 1}.get(fmt.specials, 0)


@cache
def nan_pattern(fmt: FloatFormat) -> int | None:
    match fmt.specials:
        case Specials.IEEE:
            return largest_pattern(fmt) + 1 | 1 << fmt.mantissa_bits - 1
        case Specials.NAN_ON_TOP:
            return largest_pattern(fmt) + 1
        case Specials.NAN_FOR_MINUS_ZERO:
            return sign_mask(fmt)
        case Specials.NONE:
            return None


def split(fmt: FloatFormat, pattern: int) -> Fields:
    rest, mantissa = divmod(pattern, 1 << fmt.mantissa_bits)
    return Fields(*divmod(rest, 1 << fmt.exponent_bits), mantissa)


def decode(fmt: FloatFormat, pattern: int) -> float:
    sign, exponent, mantissa = split(fmt, pattern)
    beyond = pattern & ~sign_mask(fmt) > largest_pattern(fmt)
    if beyond and fmt.specials is Specials.IEEE and mantissa == 0:
        return -math.inf if sign else math.inf
    if beyond or pattern == nan_pattern(fmt):
        return math.nan
    normal = exponent > 0 or not fmt.has_zero
    power = max(exponent - fmt.bias, lowest_power(fmt))
    magnitude = math.ldexp((normal << fmt.mantissa_bits) + mantissa, power - fmt.mantissa_bits)
    return -magnitude if sign else magnitude


def encode(fmt: FloatFormat, number: Number) -> int:
    """Round once, to nearest, ties to even. Overflow gives inf; failing that NaN; failing that the largest value."""
    nan, negative = nan_pattern(fmt), is_negative(number)
    if is_nan(number) or (negative and not fmt.sign_bits) or (number == 0 and not fmt.has_zero):
        return nan or 0
    magnitude, top = _unbounded_pattern(fmt, number), largest_pattern(fmt)
    if magnitude > top:
        if fmt.specials is Specials.NAN_FOR_MINUS_ZERO:
            return sign_mask(fmt)
        magnitude = top if nan is None else top + 1
    if magnitude == 0 and fmt.specials is Specials.NAN_FOR_MINUS_ZERO:
        return 0
    return magnitude | negative * sign_mask(fmt)


def nearest(fmt: FloatFormat, number: Number) -> float:
    return decode(fmt, encode(fmt, number))


def as_float(number: Number) -> float:
    """Like `float`, but a number that is too large becomes inf."""
    return number if isinstance(number, float) else nearest(FLOAT64, number)


def overflows(fmt: FloatFormat, number: Number) -> bool:
    """Whether rounding goes past the largest value. A number a little above it still rounds down."""
    return not is_nan(number) and _unbounded_pattern(fmt, number) > largest_pattern(fmt)


def gap_power(fmt: FloatFormat, number: Number) -> int:
    """Around a finite number, the format's values are two to this power apart."""
    lowest = lowest_power(fmt)
    return (max(binade(number), lowest) if number else lowest) - fmt.mantissa_bits


def neighbour(fmt: FloatFormat, pattern: int, direction: int) -> int | None:
    """The pattern of the next value up (+1) or down (-1), if there is one."""
    if math.isnan(decode(fmt, pattern)):
        return None
    sign = sign_mask(fmt)
    rank = (-(pattern ^ sign) if pattern & sign else pattern) + direction
    if abs(rank) > largest_pattern(fmt) + (fmt.specials is Specials.IEEE) or (rank < 0 and not sign):
        return None
    return rank if rank >= 0 else sign | -rank


def _unbounded_pattern(fmt: FloatFormat, number: Number) -> int:
    """The bits of the rounded magnitude, as if the exponent field had no end."""
    if not is_finite(number):
        return largest_pattern(fmt) + 1
    gap = gap_power(fmt, number)
    gaps = round(math.ldexp(abs(number), -gap) if isinstance(number, float) else abs(number) / Fraction(2) ** gap)
    # Adding rather than joining the fields lets a mantissa that rounds up carry into the exponent.
    return max(0, (gap + fmt.mantissa_bits + fmt.bias - 1 << fmt.mantissa_bits) + gaps)

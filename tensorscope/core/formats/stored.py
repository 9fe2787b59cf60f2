"""What a format makes of a number: its bits, its value, and the name of what happened on the way."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from functools import cached_property

from tensorscope.core.formats import codec
from tensorscope.core.formats.codec import Number, is_finite, is_nan
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.table import ComplexFormat, FloatFormat, Format, IntFormat, RealFormat


class Outcome(StrEnum):
    EXACT = "exact"
    ROUNDED = "rounded"
    SUBNORMAL = "subnormal"
    UNDERFLOW = "underflow"
    OVERFLOW = "overflow"
    SATURATED = "saturated"
    TRUNCATED = "truncated"
    WRAPPED = "wrapped"
    NOT_ZERO = "not zero"
    NO_SIGN = "no sign"
    NO_ZERO = "no zero"
    NO_NAN = "no NaN"
    NO_INF = "no inf"


def value_of(fmt: RealFormat, pattern: int) -> float:
    """An int for an integer format, and a bool for bool."""
    if isinstance(fmt, FloatFormat):
        return codec.decode(fmt, pattern)
    return bool(pattern) if fmt.is_bool else (pattern - fmt.min) % (1 << fmt.bits) + fmt.min


@dataclass(frozen=True)
class Stored:
    """One real value. `wanted` is the number that was asked for."""

    fmt: RealFormat
    pattern: int
    wanted: Number

    @classmethod
    def from_number(cls, fmt: RealFormat, number: Number) -> "Stored":
        if isinstance(fmt, FloatFormat):
            return cls(fmt, codec.encode(fmt, number), number)
        if fmt.is_bool:
            return cls(fmt, int(number != 0), number)
        return cls(fmt, math.trunc(number) % (1 << fmt.bits) if is_finite(number) else 0, number)

    @classmethod
    def from_bits(cls, fmt: RealFormat, pattern: int) -> "Stored":
        return cls(fmt, pattern, value_of(fmt, pattern))

    @cached_property
    def value(self) -> float:
        return value_of(self.fmt, self.pattern)

    @property
    def kind(self) -> str:
        if isinstance(self.fmt, IntFormat):
            return "bool" if self.fmt.is_bool else "integer"
        if not is_finite(self.value):
            return "nan" if is_nan(self.value) else "infinity"
        if self.value == 0:
            return "zero"
        return "subnormal" if abs(self.value) < 2.0 ** codec.lowest_power(self.fmt) else "normal"

    @cached_property
    def outcome(self) -> Outcome:
        fmt, wanted, value = self.fmt, self.wanted, self.value
        if value == wanted or (is_nan(value) and is_nan(wanted)):
            return Outcome.EXACT
        if isinstance(fmt, IntFormat) and fmt.is_bool:
            return Outcome.NOT_ZERO
        if is_nan(wanted):
            return Outcome.NO_NAN
        if isinstance(fmt, IntFormat):
            if not is_finite(wanted):
                return Outcome.NO_INF
            return Outcome.TRUNCATED if value == math.trunc(wanted) else Outcome.WRAPPED
        if wanted <= 0 and not fmt.sign_bits:
            return Outcome.NO_SIGN if wanted else Outcome.NO_ZERO
        if codec.overflows(fmt, wanted):
            return Outcome.SATURATED if is_finite(value) else Outcome.OVERFLOW
        half = limits_of(fmt).smallest / 2
        if value == 0 or -half < wanted < half:
            return Outcome.UNDERFLOW
        return Outcome.SUBNORMAL if self.kind == "subnormal" else Outcome.ROUNDED

    @property
    def error(self) -> Fraction | None:
        """Stored minus wanted, when both are finite."""
        finite = is_finite(self.value) and is_finite(self.wanted)
        return Fraction(self.value) - Fraction(self.wanted) if finite else None

    @property
    def relative_error(self) -> float | None:
        if isinstance(self.wanted, float) and self.outcome is Outcome.ROUNDED:
            return (self.value - self.wanted) / abs(self.wanted)  # Floats this close subtract exactly.
        error = self.error
        return None if error is None else codec.as_float(error / abs(Fraction(self.wanted)) if error else 0.0)

    @property
    def spacing(self) -> float | None:
        """The gap to the next value away from zero."""
        if isinstance(self.fmt, IntFormat):
            return 1
        return 2.0 ** codec.gap_power(self.fmt, self.value) if is_finite(self.value) else None

    def neighbour(self, direction: int) -> "Stored | None":
        """The next value up (+1) or down (-1). Integers wrap around."""
        if isinstance(self.fmt, FloatFormat):
            pattern = codec.neighbour(self.fmt, self.pattern, direction)
            return None if pattern is None else Stored.from_bits(self.fmt, pattern)
        beside = self.value + direction
        return None if self.fmt.is_bool and beside not in (0, 1) else Stored.from_number(self.fmt, beside)


def part_format(fmt: Format) -> RealFormat:
    return fmt.part if isinstance(fmt, ComplexFormat) else fmt


def part_names(fmt: Format) -> tuple[str, ...]:
    """The values in one element, from its low bits to its high ones."""
    if isinstance(fmt, ComplexFormat):
        return "real", "imaginary"
    return ("low", "high") if fmt.bits == 4 else ("",)


def element_bits(fmt: Format) -> int:
    return part_format(fmt).bits * len(part_names(fmt))


@dataclass(frozen=True)
class Element:
    """One element of a tensor: a single value, the two parts of a complex number, or two float4 in a byte."""

    fmt: Format
    parts: tuple[Stored, ...]

    @classmethod
    def from_numbers(cls, fmt: Format, numbers: Sequence[Number]) -> "Element":
        """A part without a number is zero."""
        padded = [*numbers, 0][: len(part_names(fmt))]
        return cls(fmt, tuple(Stored.from_number(part_format(fmt), number) for number in padded))

    @classmethod
    def from_bits(cls, fmt: Format, pattern: int) -> "Element":
        part = part_format(fmt)
        patterns = [(pattern >> place * part.bits) % (1 << part.bits) for place in range(len(part_names(fmt)))]
        return cls(fmt, tuple(Stored.from_bits(part, bits) for bits in patterns))

    @property
    def pattern(self) -> int:
        return sum(part.pattern << place * part.fmt.bits for place, part in enumerate(self.parts))

    @property
    def hex(self) -> str:
        return f"0x{self.pattern:0{math.ceil(element_bits(self.fmt) / 4)}x}"

    @property
    def memory(self) -> bytes:
        """The bytes at rising addresses. tf32 fills the top of a float32, and 6 bits the bottom of a byte."""
        padding = 8 * self.fmt.itemsize - element_bits(self.fmt) if self.fmt.itemsize > 1 else 0
        return (self.pattern << padding).to_bytes(self.fmt.itemsize, sys.byteorder)

    def with_part(self, place: int, part: Stored) -> "Element":
        return Element(self.fmt, (*self.parts[:place], part, *self.parts[place + 1 :]))

"""Read a value as people type it: 0.1, -1e-8, 1/3, 2^-14, inf, max, 1+2j, or bits such as 0x3dcd."""

import math
import re
from collections.abc import Iterable
from fractions import Fraction

from tensorscope.core.errors import InputError
from tensorscope.core.formats.codec import Number, as_float
from tensorscope.core.formats.limits import limits_of, special_values
from tensorscope.core.formats.stored import Element, element_bits, part_format
from tensorscope.core.formats.table import ComplexFormat, Format
from tensorscope.core.text.names import clip

LONGEST = 1200  # Any float64 written out in full is shorter.
LARGEST_EXPONENT = 9999
_MOST_NUMBERS = 1000
_NUMBER_EXAMPLES = "0.1, -1e-8, 1/3 or 2^-14"
_EXAMPLES = "0.1, -1e-8, 1/3, 2^-14, inf, 0x3dcd or 0b0101"
_WORDS: dict[str, Number] = {
    **dict.fromkeys(("inf", "infinity", "∞"), math.inf),
    **dict.fromkeys(("pi", "π"), Fraction("3.14159265358979323846264338327950288")),
    "e": Fraction("2.71828182845904523536028747135266250"),
    "nan": math.nan,
    "true": 1,
    "false": 0,
}
# A comma counts only before exactly three digits: "1,5" is refused, never read as 15.
_DECIMAL = re.compile(r"((?:[1-9]\d{0,2}(?:,\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+)(?:e([+-]?\d+))?", re.ASCII)
_POWER = re.compile(r"(2|10) ?(?:\^|\*\*) ?([+-]?\d+)", re.ASCII)
_HEX_FLOAT = re.compile(r"0x([\da-f]+)(?:\.([\da-f]*))?p([+-]?\d+)", re.ASCII)
_BITS = re.compile(r"0x[\da-f]+|0b[01]+", re.ASCII)
_SECOND_SIGN = re.compile(r"(?<=[^p^*/ ])(?<![\d.]e) ?(?=[+-])")


def parse_element(fmt: Format, text: str) -> Element:
    typed = _tidy(text)
    if _BITS.fullmatch(digits := re.sub("[ _]", "", typed)):
        pattern, room = int(digits, 0), element_bits(fmt)
        if pattern >> room:
            raise InputError(f"{clip(text.strip())} needs {pattern.bit_length()} bits, and {fmt.name} has {room}")
        return Element.from_bits(fmt, pattern)
    if typed[:1] in ("+", "-") and _BITS.fullmatch(digits[1:]):
        raise InputError(f"{clip(text.strip())} is a bit pattern, which takes no sign; the sign is its top bit")
    if isinstance(fmt, ComplexFormat) and (found := re.fullmatch(r"\(?(.*)(?:j|(?<!p)i)\)?", typed)):
        *real, imaginary = _SECOND_SIGN.split(found[1], maxsplit=1)
        parts = [real[0] if real else "0", imaginary + "1" * (imaginary.strip() in ("", "+", "-"))]
        return Element.from_numbers(fmt, [_signed(part, text) for part in parts])
    landmarks = {"min": limits_of(part_format(fmt)).min, "max": limits_of(part_format(fmt)).max}
    landmarks |= special_values(part_format(fmt))
    return Element.from_numbers(fmt, [landmarks[typed] if typed in landmarks else _signed(typed, text)])


def parse_real(text: str) -> Number:
    """A number that belongs to no format, so neither bits nor `max`."""
    return _signed(_tidy(text), text, _NUMBER_EXAMPLES)


def parse_numbers(words: Iterable[str]) -> tuple[float, ...]:
    """As float64. Commas and brackets may stand between them, as in a list that Python printed."""
    typed: list[str] = []
    for word in (word.strip("[](),") for text in words for word in text.split()):
        one_number = _DECIMAL.fullmatch(word.lstrip("+-−"))  # Such as 65,504.
        typed += filter(None, [word] if one_number else word.split(","))
        if len(typed) > _MOST_NUMBERS:
            raise InputError(f"over {_MOST_NUMBERS:,} values are far more than any block holds")
    return tuple(as_float(parse_real(each)) for each in typed)


def _tidy(text: str) -> str:
    if len(text) > LONGEST:
        raise InputError(f"{clip(text, 20)} has {len(text):,} characters; a value may have {LONGEST:,}")
    return " ".join(text.replace("−", "-").lower().split())


def _signed(typed: str, whole: str, examples: str = _EXAMPLES) -> Number:
    top, slash, bottom = typed.partition("/")
    negative = top.startswith("-") != bottom.strip().startswith("-")
    magnitude = _magnitude(top, whole, examples)
    if slash:
        divisor = _magnitude(bottom, whole, examples)
        if divisor == 0:
            raise InputError(f"{clip(whole)!r} divides by zero; for infinity, write inf")
        if isinstance(magnitude, float) or isinstance(divisor, float):
            raise InputError(f"{clip(whole)!r}: both sides of a fraction must be finite")
        magnitude = Fraction(magnitude) / divisor
    return (-magnitude or -0.0) if negative else magnitude


def _magnitude(typed: str, whole: str, examples: str) -> Number:
    typed = re.sub(r"^[+-] ?", "", typed.strip())
    if typed in _WORDS:
        return _WORDS[typed]
    if found := _DECIMAL.fullmatch(typed):
        return Fraction(re.sub("[,_]", "", found[1])) * _power(10, found[2] or "0", whole)
    if found := _POWER.fullmatch(typed):
        return _power(int(found[1]), found[2], whole)
    if found := _HEX_FLOAT.fullmatch(typed):
        places = found[2] or ""
        return Fraction(int(found[1] + places, 16), 16 ** len(places)) * _power(2, found[3], whole)
    hint = "a complex number needs a complex dtype" if re.search(r"\dj\)?$", typed) else f"write it like {examples}"
    raise InputError(f"cannot read {clip(whole)!r} as a value; {hint}")


def _power(base: int, exponent: str, whole: str) -> Fraction:
    if abs(int(exponent)) > LARGEST_EXPONENT:
        raise InputError(f"the exponent of {clip(whole)!r} is beyond ±{LARGEST_EXPONENT}; no format goes past 1.8e308")
    return Fraction(base) ** int(exponent)

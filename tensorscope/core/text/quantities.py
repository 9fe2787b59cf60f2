"""Read quantities as people type them: 70e9, 70B, 70,000,000,000, 50%, 1.5GiB."""

import re
from collections.abc import Mapping
from fractions import Fraction

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip

_LONGEST = 64
_LARGEST_EXPONENT = 40
# A comma counts only before exactly three digits: "1,5" is refused, never read as 15.
_QUANTITY = re.compile(
    r"([+-]?(?:(?:[1-9]\d{0,2}(?:[, ]\d{3})+|\d+(?:_\d+)*)(?:\.\d*)?|\.\d+))(?:e([+-]?\d+))?\s*([a-z%]*)", re.ASCII
)
_COUNTS = {
    "": 1,
    **dict.fromkeys(("k", "thousand"), 10**3),
    **dict.fromkeys(("m", "million"), 10**6),
    **dict.fromkeys(("b", "g", "bn", "billion"), 10**9),
    **dict.fromkeys(("t", "trillion"), 10**12),
}
_SIZES = {"": 1, "b": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgt", start=1)
    for ending, base in (("", 1000), ("b", 1000), ("ib", 1024))
}


def parse_scaled(text: str, what: str, suffixes: Mapping[str, int | Fraction], examples: str) -> Fraction:
    """A number of at least zero, times what its lower-case suffix stands for."""
    found = _QUANTITY.fullmatch(" ".join(text.split()).lower()) if len(text) <= _LONGEST else None
    if not found or found[3] not in suffixes:
        raise InputError(f"{what}: cannot read {clip(text)!r}; write it like {examples}")
    exponent = int(found[2] or 0)
    if abs(exponent) > _LARGEST_EXPONENT:
        raise InputError(f"{what}: the exponent of {text!r} is beyond ±{_LARGEST_EXPONENT}")
    value = Fraction(re.sub("[, _]", "", found[1])) * Fraction(10) ** exponent * suffixes[found[3]]
    if value < 0:
        raise InputError(f"{what}: {text!r} is negative")
    return value


def parse_count(text: str, what: str, least: int = 1) -> int:
    value = parse_scaled(text, what, _COUNTS, "1024, 70e9 or 70B")
    if value.denominator != 1 or value < least:
        raise InputError(f"{what}: {text!r} is not a whole number of at least {least}")
    return int(value)


def parse_number(text: str, what: str) -> float:
    """A number above zero, which may be a percentage."""
    value = parse_scaled(text, what, {**_COUNTS, "%": Fraction(1, 100)}, "0.5, 3e-4 or 50%")
    if value == 0:
        raise InputError(f"{what}: must be more than 0")
    return float(value)


def parse_size(text: str, what: str) -> int:
    return int(parse_scaled(text, what, _SIZES, "4096, 10MB or 1.5GiB"))

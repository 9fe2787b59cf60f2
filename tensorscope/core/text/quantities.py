"""Read quantities as people type them: 70e9, 70B, 70,000,000,000, 50%, 1.5GiB.

With `arithmetic`, a reader also takes sums and products of them, such as 400e3*1024.
"""

import re
from collections.abc import Mapping
from fractions import Fraction

from tensorscope.core.errors import InputError
from tensorscope.core.text.arithmetic import LARGEST_EXPONENT, calculate, has_arithmetic
from tensorscope.core.text.names import clip

_LONGEST = 64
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
_RATES = {letter + unit: 1000**power for power, letter in enumerate(("", *"kmgtp")) for unit in ("", "flop", "flops")}


def parse_scaled(
    text: str, what: str, suffixes: Mapping[str, int | Fraction], examples: str, arithmetic: bool = False
) -> Fraction:
    """A number of at least zero, times what its lower-case suffix stands for."""
    if arithmetic and has_arithmetic(text, what):
        value = calculate(text, what, lambda operand: _quantity(operand, what, suffixes, examples))
    else:
        value = _quantity(text, what, suffixes, examples)
    if value < 0:
        raise InputError(f"{what}: {clip(text, _LONGEST)!r} is negative")
    return value


def _quantity(text: str, what: str, suffixes: Mapping[str, int | Fraction], examples: str) -> Fraction:
    found = _QUANTITY.fullmatch(" ".join(text.split()).lower()) if len(text) <= _LONGEST else None
    if not found or found[3] not in suffixes:
        raise InputError(f"{what}: cannot read {clip(text)!r}; write it like {examples}")
    exponent = int(found[2] or 0)
    if abs(exponent) > LARGEST_EXPONENT:
        raise InputError(f"{what}: the exponent of {text!r} is beyond ±{LARGEST_EXPONENT}")
    return Fraction(re.sub("[, _]", "", found[1])) * Fraction(10) ** exponent * suffixes[found[3]]


def parse_count(text: str, what: str, least: int = 1, arithmetic: bool = False) -> int:
    value = parse_scaled(text, what, _COUNTS, "1024, 70e9 or 70B", arithmetic)
    if value.denominator != 1 or value < least:
        raise InputError(f"{what}: {text!r} is not a whole number of at least {least}")
    return int(value)


def parse_number(text: str, what: str, arithmetic: bool = False) -> float:
    """A number above zero, which may be a percentage."""
    value = parse_scaled(text, what, {**_COUNTS, "%": Fraction(1, 100)}, "0.5, 3e-4 or 50%", arithmetic)
    if value == 0:
        raise InputError(f"{what}: must be more than 0")
    return float(value)


def parse_size(text: str, what: str, arithmetic: bool = False) -> int:
    return int(parse_scaled(text, what, _SIZES, "4096, 10MB or 1.5GiB", arithmetic))


def parse_flop_rate(text: str, what: str) -> float:
    """FLOP/s. It takes arithmetic, since data sheets give twice the dense rate."""
    return float(parse_scaled(text.strip().removesuffix("/s"), what, _RATES, "155T or 155 TFLOP/s", arithmetic=True))

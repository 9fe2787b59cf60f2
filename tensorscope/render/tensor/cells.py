"""One element as text, with as many digits as there is room for."""

import math
import re
import struct
from collections.abc import Iterable, Iterator

from tensorscope.protocol.tensor import Value
from tensorscope.render.text import printable

_SIGNED_EXPONENT = re.compile(r"e\+?(-?)0?")
_WIDEST = {int: 7, float: 5, complex: 11, str: 9}


def _tidy(number: str) -> str:
    return _SIGNED_EXPONENT.sub(r"e\1", number) if "e" in number else number


def _spellings(value: Value) -> Iterator[str]:
    """From the fullest to the shortest."""
    if value is None:
        yield "·"
    elif isinstance(value, bool):
        yield "T" if value else "F"
    elif isinstance(value, str):
        yield printable(value).replace("\n", " ").encode("ascii", "replace").decode()
    elif isinstance(value, complex):
        yield from (f"{value.real:.{n}g}{value.imag:+.{n}g}j" for n in (3, 2, 1))
    else:
        if isinstance(value, int) or 100 <= abs(value) < 1e19:
            yield str(round(value))
        yield from (_tidy(format(value, form)) for form in (".3g", ".2g", ".1g", ".0e"))


def short(value: Value, width: int) -> str:
    """As many digits as fit, right-aligned."""
    spellings = []
    for spelling in _spellings(value):
        if len(spelling) <= width:
            return spelling.rjust(width)
        spellings.append(spelling)
    return (spellings[0][: width - 1] if isinstance(value, str) else "").rjust(width - 1) + "…"


def as_number(value: Value) -> float | None:
    """What it is coloured by. A complex value counts as its magnitude."""
    if isinstance(value, complex):
        return math.hypot(value.real, value.imag)
    return None if value is None or isinstance(value, str) else float(value)


def value_width(values: Iterable[Value]) -> int:
    width = 1
    for value in values:
        if (fullest := len(next(_spellings(value)))) <= width:
            continue
        kind = int if isinstance(value, float) and value.is_integer() else type(value)
        limit = _WIDEST.get(kind, 1)
        if fullest > limit and kind is not str:
            limit = max(limit, min(map(len, _spellings(value))))
        width = max(width, min(fullest, limit))
    return width


def exact(value: Value, dtype: str) -> str:
    """With enough digits to tell it from its neighbours."""
    if isinstance(value, complex):
        imaginary = exact(value.imag, dtype)
        return f"{exact(value.real, dtype)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
    if isinstance(value, float) and math.isfinite(value) and dtype not in ("float64", "complex128"):
        for digits in range(1, 10):
            near = float(f"{value:.{digits}g}")
            if abs(near) < 3.4028235e38 and struct.unpack("f", struct.pack("f", near))[0] == value:
                return repr(near)
    return printable(str(value))


def rounded(value: Value) -> str:
    """For the end of a line of working."""
    is_fraction = isinstance(value, float) and math.isfinite(value) and not (value.is_integer() and abs(value) < 1e9)
    return _tidy(f"{value:.4g}") if is_fraction else next(_spellings(value))

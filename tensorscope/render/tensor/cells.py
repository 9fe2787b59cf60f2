"""One element as text, in the colour that it was born with."""

import math
import re
import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

from rich.color import Color
from rich.style import Style

from tensorscope.protocol.tensor import HUES, Cell, Value
from tensorscope.render.styles import MUTED
from tensorscope.render.text import printable

# Light enough for black digits in both themes, and apart for colour-blind viewers.
_HUES = (
    (86, 180, 233),
    (235, 165, 30),
    (40, 190, 145),
    (214, 135, 180),
    (226, 214, 70),
    (150, 150, 240),
    (240, 130, 85),
)
_FLAT_HUES = (14, 11, 10, 13, 7, 12, 9)
_FLAT_WRITTEN = 5
_SHADES = 8
_WIDEST = {int: 7, float: 5, complex: 11, str: 9}
CURSOR = Style(color="#ffffff", bgcolor="#000000", bold=True)
_WRITTEN = Style(color="#ffffff", bgcolor="#c4007a", bold=True)
_UNREAD = Style.parse(MUTED)


@lru_cache(maxsize=256)
def _tint(hue: int, shade: int) -> Style:
    whiteness = 0.55 * (1 - shade / _SHADES)
    red, green, blue = (part + (255 - part) * whiteness for part in _HUES[hue])
    return Style(color="#000000", bgcolor=Color.from_rgb(red, green, blue))


def tint(cell: Cell) -> Style:
    return _tint(cell.hue % HUES, round(cell.shade * _SHADES))


def flat_colours() -> dict[tuple[int, int, int], int]:
    """For a terminal with sixteen colours: one ANSI number for all the shades of a hue."""
    numbers = {_tint(hue, shade): number for hue, number in enumerate(_FLAT_HUES) for shade in range(_SHADES + 1)}
    numbers[_WRITTEN] = _FLAT_WRITTEN
    return {style.bgcolor.get_truecolor(): number for style, number in numbers.items() if style.bgcolor}


def dress(cell: Cell | None, text: str, width: int, marks: str = "", read: bool = True) -> tuple[str, Style]:
    """A cell with a mark on each side: [cursor], (same slot), written*."""
    written = bool(cell and cell.written)
    left, right = tuple(marks or " " + " *"[written])
    style = _WRITTEN if written else CURSOR if marks else tint(cell) if cell and read else _UNREAD
    digits = text.lstrip()
    return f"{left}{digits}{right}".rjust(len(text) + 2).center(width), style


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
        yield from (re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.{n}g}") for n in (3, 2, 1))
        yield re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.0e}")


def short(value: Value, width: int) -> str:
    """As many digits as fit, right-aligned."""
    spellings = []
    for spelling in _spellings(value):
        if len(spelling) <= width:
            return spelling.rjust(width)
        spellings.append(spelling)
    return (spellings[0][: width - 1] if isinstance(value, str) else "").rjust(width - 1) + "…"


def value_width(values: Iterable[Value]) -> int:
    width = 1
    for value in values:
        lengths = [len(spelling) for spelling in _spellings(value)]
        kind = int if isinstance(value, float) and value.is_integer() else type(value)
        limit = _WIDEST.get(kind, 1)
        width = max(width, min(lengths[0], limit if kind is str else max(limit, min(lengths))))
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

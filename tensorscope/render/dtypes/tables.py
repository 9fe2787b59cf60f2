"""Columns of text, and which formats get a row when there is no room for all."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from rich.text import Text

from tensorscope.core.formats import FLOATS, INTEGERS, RealFormat
from tensorscope.render.styles import KEY, MUTED
from tensorscope.render.text import plain, wrapped

F = TypeVar("F", bound=RealFormat)
Cell = str | Text
Glyph = tuple[str, str]
"""A character and its style."""
REAL_FORMATS: tuple[RealFormat, ...] = (*FLOATS, *INTEGERS)
_MOST_USED_FIRST = (
    *("float32", "float16", "bfloat16", "e4m3fn", "e5m2", "float4", "float64", "tf32", "int8"),
    *("e4m3fnuz", "e5m2fnuz", "e8m0fnu", "uint8", "int64", "int32", "int16", "bool", "uint16", "uint32", "uint64"),
)
_RANKS = {name: rank for rank, name in enumerate(_MOST_USED_FIRST)}


def most_used(
    formats: Sequence[F], current: RealFormat | None, room: int, rows: Callable[[F], int] = lambda fmt: 1
) -> list[F]:
    """Those that fit into `room` rows, in their own order. The current one is always among them."""
    kept = []
    for fmt in sorted(formats, key=lambda fmt: (fmt is not current, _RANKS.get(fmt.short, len(_RANKS)))):
        if rows(fmt) <= room or fmt is current:
            room -= rows(fmt)
            kept.append(fmt.name)
    return [fmt for fmt in formats if fmt.name in kept]


def row_label(fmt: RealFormat, current: RealFormat | None) -> Text:
    return Text.assemble((f"▸{fmt.short}", KEY)) if fmt is current else Text(f" {fmt.short}")


def muted(text: str) -> Text:
    return Text.assemble((text, MUTED))


def joined(cells: Iterable[Glyph]) -> Text:
    runs = groupby(cells, key=lambda cell: cell[1])
    return Text.assemble(*(("".join(character for character, _ in run), style) for style, run in runs))


def columns(rows: Sequence[Sequence[Cell]], sides: str, width: int, widest_gap: int = 3) -> list[Text]:
    """`sides` has < or > for each column. Gaps shrink to one cell before anything is cut."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    gap = max(1, min(widest_gap, (width - sum(widths)) // max(1, len(widths) - 1)))
    lines = []
    for row in cells:
        parts: list[Cell] = []
        for cell, room, side in zip(row, widths, sides, strict=True):
            padding = " " * (room - cell.cell_len)
            parts += [padding, cell, " " * gap] if side == ">" else [cell, padding + " " * gap]
        line = Text.assemble(*parts)
        line.rstrip()
        lines.append(line)
    return lines


def inset(sentence: str, width: int, style: str = "") -> list[Text]:
    """Wrapped, with a margin on each side."""
    return wrapped(plain(sentence, style), width - 1, indent=1)

"""Columns of text, and which formats get a row when there is no room for all."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import TypeVar

from rich.text import Span, Text

from tensorscope.core.formats import FLOATS, INTEGERS, RealFormat
from tensorscope.core.formats.blocks import BLOCK_FORMATS
from tensorscope.core.formats.targets import TargetFormat
from tensorscope.render.styles import KEY, MUTED
from tensorscope.render.text import plain, wrapped

F = TypeVar("F", bound=TargetFormat)
Cell = str | Text
Glyph = tuple[str, str]
"""A character and its style."""
REAL_FORMATS: tuple[RealFormat, ...] = (*FLOATS, *INTEGERS)
TARGET_FORMATS: tuple[TargetFormat, ...] = (*FLOATS, *BLOCK_FORMATS, *INTEGERS)
_MOST_USED_FIRST = (
    *("float32", "float16", "bfloat16", "e4m3fn", "mxfp4", "nvfp4", "e5m2", "float4", "float64", "tf32", "int8"),
    *("nf4", "int4", "mxfp8", "mxfp6", "e4m3fnuz", "e5m2fnuz", "e8m0fnu", "uint8", "int64", "int32", "int16", "bool"),
    *("e2m3fn", "e3m2fn", "uint16", "uint32", "uint64"),
)
_RANKS = {name: rank for rank, name in enumerate(_MOST_USED_FIRST)}


def most_used(
    formats: Sequence[F], current: TargetFormat | None, room: int, rows: Callable[[F], int] = lambda fmt: 1
) -> list[F]:
    """Those that fit into `room` rows, in their own order. The current one is always among them."""
    kept = []
    for fmt in sorted(formats, key=lambda fmt: (fmt is not current, _RANKS.get(fmt.short, len(_RANKS)))):
        if rows(fmt) <= room or fmt is current:
            room -= rows(fmt)
            kept.append(fmt.name)
    return [fmt for fmt in formats if fmt.name in kept]


def row_label(fmt: TargetFormat, current: TargetFormat | None) -> Text:
    return styled([(f"▸{fmt.short}", KEY) if fmt is current else (f" {fmt.short}", "")])


def muted(text: str) -> Text:
    return styled([(text, MUTED)])


def styled(runs: Iterable[Glyph]) -> Text:
    """Like `Text.assemble` for our own strings, and several times faster, which a key press feels."""
    text, spans = "", []
    for run, style in runs:
        if run and style:
            spans.append(Span(len(text), len(text) + len(run), style))
        text += run
    return Text(text, spans=spans)


def joined(cells: Iterable[Glyph]) -> Text:
    runs = groupby(cells, key=lambda cell: cell[1])
    return styled(("".join(character for character, _ in run), style) for style, run in runs)


def columns(rows: Sequence[Sequence[Cell]], sides: str, width: int, widest_gap: int = 3) -> list[Text]:
    """`sides` has < or > for each column. Gaps shrink to one cell before anything is cut.

    Cells are our own text, in which every character is one column wide.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = " " * max(1, min(widest_gap, (width - sum(widths)) // max(1, len(widths) - 1)))
    lines = []
    for row in rows:
        text, spans = "", []
        for cell, room, side in zip(row, widths, sides, strict=True):
            words = str(cell)
            if isinstance(cell, Text):
                at = len(text) + (room - len(words) if side == ">" else 0)
                spans += [Span(at + start, at + end, style) for start, end, style in cell.spans]
            text += f"{words:{side}{room}}{gap}"
        lines.append(Text(text.rstrip(), spans=spans))
    return lines


def inset(sentence: str, width: int, style: str = "") -> list[Text]:
    """Wrapped, with a margin on each side."""
    return wrapped(plain(sentence, style), width - 1, indent=1)

"""A worksheet: answers with their working, which gives up its least important lines when room is short."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.text import Text

from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import plain

GUTTER = 3
_VALUES_END = 26
_BEFORE_UNIT = re.compile(r"(?<=\d) (?=%|[kMGTP]?i?B\b|days)")
_GLUE = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class SheetEntry:
    rank: int
    """Entries of a higher rank are dropped first."""
    lines: Sequence[Text]


def line(rank: int, *parts: str | Text | tuple[str, str]) -> SheetEntry:
    return SheetEntry(rank, [Text.assemble(*parts)])


def unbroken(words: str) -> str:
    """Words that a paragraph keeps on one line."""
    return words.replace(" ", _GLUE)


def paragraph(rank: int, text: str, width: int, style: str = "", lead: str | Text = "") -> SheetEntry:
    """Wrapped text that hangs beside `lead`."""
    wrapped = textwrap.wrap(_BEFORE_UNIT.sub(_GLUE, text), max(10, width - len(lead)), break_on_hyphens=False)
    first, *rest = [part.replace(_GLUE, " ") for part in wrapped] or [""]
    hanging = [Text.assemble(" " * len(lead), plain(more, style)) for more in rest]
    return SheetEntry(rank, [Text.assemble(lead, plain(first, style)), *hanging])


def answer(rank: int, label: str | Text, value: str, working: str, width: int) -> SheetEntry:
    """A labelled value, and beside it how it came about."""
    lead = Text.assemble(label, " ", (value.rjust(_VALUES_END - 1 - len(label)), STRONG), "  ")
    return paragraph(rank, working, width, MUTED, lead)


def beside(first: list[Text], second: list[Text], width: int) -> list[Text]:
    """Two columns, of which the first is `width` wide."""
    pairs = zip_longest(first, second, fillvalue=Text())
    return [Text.assemble(a, " " * (width + GUTTER - a.cell_len), b) for a, b in pairs]


def fit(entries: Sequence[SheetEntry], height: int = 0) -> list[Text]:
    """A height of 0 keeps everything."""
    kept: set[int] = set()
    room = height or sum(len(entry.lines) for entry in entries)
    for index in sorted(range(len(entries)), key=lambda index: entries[index].rank):
        if len(entries[index].lines) <= room or not kept:
            kept.add(index)
            room -= len(entries[index].lines)
    return [text for index in sorted(kept) for text in entries[index].lines]

"""A report as sections of entries, each about one line of code. The command prints them, and the pane lists them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rich.text import Text

from tensorscope.protocol.memory import BlamedLine, Moment, SourceLine
from tensorscope.render.code import code_line
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import plain

AMOUNT_WIDTH = 9
_LONGEST_PLACE = 28
_LEAST_CODE = 10


@dataclass(frozen=True)
class Entry:
    amount: Text
    source: SourceLine
    facts: Text
    """Short enough to share a row with the code."""
    details: Sequence[Text] = ()
    share: float | None = None
    """Of the section's whole, for a bar."""
    advice: Sequence[str] = ()

    @property
    def caller(self) -> SourceLine | None:
        return self.source.caller if isinstance(self.source, BlamedLine) else None


@dataclass(frozen=True)
class Section:
    name: str
    """Its view in the pane."""
    title: str
    lead: Text
    """The answer, in one line or two."""
    remarks: Sequence[Text] = ()
    heading: str = ""
    """Of the entries."""
    entries: Sequence[Entry] = ()
    table: Sequence[Text] = ()
    """Finished lines, with their heading first."""
    timeline: Sequence[Moment] = field(default=(), repr=False)
    if_empty: str = ""
    """What the pane says in place of a list without entries."""


def short_path(file: str) -> str:
    """As short as it can be while still telling which file is meant."""
    short = re.split(r"(?:site|dist)-packages[/\\]|[/\\](?=tensorscope[/\\]engine[/\\])", file)[-1]
    try:
        return short.removeprefix(f"{Path.cwd()}{os.sep}")
    except OSError:
        return short


def place(source: SourceLine, name_only: bool = False) -> str:
    path = re.split(r"[/\\]", source.file)[-1] if name_only else short_path(source.file)
    return f"{path}:{source.line}" if source.line else path


def shape_in_words(count: int, dtype: str, shape: Sequence[int]) -> str:
    return f"{count:,} × " * (count != 1) + f"{dtype} {tuple(shape)}"


def caller_line(caller: SourceLine) -> Text:
    return Text.assemble(("called from ", MUTED), plain(place(caller), STRONG), "  ", code_line(caller.code))


def column_widths(entries: Sequence[Entry], width: int) -> tuple[int, int, int]:
    """For `entry_row`: the place, the code and the facts. The code gives way first, since the source shows it."""
    where = min(_LONGEST_PLACE, max((len(place(entry.source, True)) for entry in entries), default=0))
    free = max(0, width - AMOUNT_WIDTH - where - 6)
    facts = min(max((entry.facts.cell_len for entry in entries), default=0), max(free - _LEAST_CODE, free // 2))
    return where, min(free - facts, max((len(entry.source.code) for entry in entries), default=0)), facts


def entry_row(entry: Entry, widths: tuple[int, int, int]) -> Text:
    where = place(entry.source, name_only=True)
    where = where if len(where) <= widths[0] else "…" + where[1 - widths[0] :]
    cells = [plain(where), code_line(entry.source.code), entry.facts.copy()]
    for cell, width in zip(cells, widths, strict=True):
        cell.truncate(max(1, width), overflow="ellipsis", pad=True)
    row = Text("  ").join([Text.assemble(" " * (AMOUNT_WIDTH - entry.amount.cell_len), entry.amount), *cells])
    row.rstrip()
    return row

"""The report of a trace: the lines that copy, largest first, then the warnings."""

import os
import re
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from tensorscope.core.text.units import plural, size
from tensorscope.protocol.trace import CopyPart, Findings, LineCopies, LineWarning
from tensorscope.render.bars import bar
from tensorscope.render.styles import ACCENT, BAD, CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.text import dotted, plain

LINES_SHOWN = 15
_MARGIN = 9


def draw_findings(findings: Findings, title: str = "", most: int = LINES_SHOWN, hint: str = "") -> RenderableType:
    shown, rest = findings.copies[:most], findings.copies[most:]
    blocks: list[RenderableType] = [dotted([plain(title, STRONG), _summary(findings)])]
    said: set[str] = set()
    blocks += [_line(row, findings.total_bytes, said) for row in shown]
    if rest:
        more = f"{plural(len(rest), 'more row')} with {size(sum(row.bytes for row in rest))} in all"
        blocks.append(_labelled(Text("…", MUTED), Text(more + hint, MUTED)))
    blocks += map(_warning, findings.warnings)
    blocks += [_labelled(Text("note", MUTED), plain(note)) for note in findings.notes]
    return Group(blocks[0], *(Padding(block, (1, 0, 0, 0)) for block in blocks[1:]))


def over_limit(findings: Findings, limit: int) -> str:
    copied, allowed = size(findings.total_bytes), size(limit)
    if copied == allowed:
        copied, allowed = f"{findings.total_bytes:,} B", f"{limit:,} B"
    return f"{copied} copied, over the limit of {allowed}"


def _summary(findings: Findings) -> str:
    if not findings.copies:
        return "no copies"
    copies = plural(sum(row.count for row in findings.copies), "copy", "copies")
    lines = plural(len({(row.file, row.line) for row in findings.copies}), "line")
    backward = sum(row.bytes for row in findings.copies if row.backward)
    return f"{size(findings.total_bytes)} in {copies} on {lines}" + (f", {size(backward)} in backward" * bool(backward))


def _labelled(label: RenderableType, *lines: Text) -> Table:
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(width=_MARGIN, justify="right", no_wrap=True)
    table.add_column(overflow="fold")
    table.add_row(label, Group(*filter(None, lines)))
    return table


def _line(row: LineCopies, total: int, said: set[str]) -> Table:
    direction = Text("in backward" if row.backward else "", CAUTION)
    lines = [dotted([_place(row.file, row.line), plural(row.count, "copy", "copies"), direction]), _code(row.code)]
    for part in row.parts:
        lines += [_source(part, alone=len(row.parts) == 1), plain(part.cause)]
        # The same advice on every row would bury the facts.
        if part.fix and part.fix not in said:
            said.add(part.fix)
            lines.append(plain(f"→ {part.fix}", GOOD))
    return _labelled(Group(Text(size(row.bytes), STRONG), bar(row.bytes / total, _MARGIN)), *lines)


def _source(part: CopyPart, alone: bool) -> Text:
    share = "" if alone else f"{size(part.bytes)} in {plural(part.count, 'copy', 'copies')} "
    return Text(f"{share}from {part.dtype} {part.shape}, strides {part.stride}", MUTED)


def _warning(warning: LineWarning) -> Table:
    failed = warning.kind.is_failure
    times = f"{warning.count:,} times" if warning.count > 1 else ""
    heading = dotted([_place(warning.file, warning.line), warning.kind.replace("-", " "), times])
    label = Text("error", f"{STRONG} {BAD}") if failed else Text("warning", f"{STRONG} {CAUTION}")
    return _labelled(label, heading, _code(warning.code), plain(warning.message))


def _code(code: str) -> Text:
    text = plain(code, ACCENT)
    text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _place(file: str, line: int) -> Text:
    """A path as short as it can be while still telling which file is meant."""
    short = re.split(r"(?:site|dist)-packages[/\\]", file)[-1]
    try:
        short = short.removeprefix(f"{Path.cwd()}{os.sep}")
    except OSError:
        short = file
    return plain(f"{short}:{line}" if line else short, STRONG)

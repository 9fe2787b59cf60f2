"""The whole report, one section under another."""

from collections.abc import Sequence
from itertools import takewhile, zip_longest

from rich.text import Text

from tensorscope.core.text.units import percent, plural
from tensorscope.protocol.trace import Findings
from tensorscope.render.bars import bar
from tensorscope.render.code import code_line
from tensorscope.render.styles import GOOD, KEY, MUTED, STRONG
from tensorscope.render.text import dotted, plain, wrapped
from tensorscope.render.trace.chart import chart_lines, legend_lines
from tensorscope.render.trace.compute import bench_settings
from tensorscope.render.trace.entries import AMOUNT_WIDTH, Entry, Section, caller_line, place
from tensorscope.render.trace.report import headline, sections_of

ROWS_SHOWN = 6
_CHART_HEIGHT = 10
_FEWEST_MOMENTS = 10
_LEAST_SHARE = 0.001
_INDENT = AMOUNT_WIDTH + 2


def printed_report(findings: Findings, width: int, title: str = "", most: int = ROWS_SHOWN, hint: str = "") -> Text:
    """`most` is how many rows a list of lines gets, and `hint` says how to see the others."""
    lines = headline(findings, plain(title, STRONG), width)
    for section in sections_of(findings):
        lines += [Text()] * bool(lines) + _section(section, findings, width, most, hint)
    return Text("\n").join(lines)


def _section(section: Section, findings: Findings, width: int, most: int, hint: str) -> list[Text]:
    lines = wrapped(dotted([Text(section.title, KEY), section.lead]), width)
    lines += [line for remark in section.remarks for line in wrapped(remark, width)]
    if len(section.timeline) >= _FEWEST_MOMENTS:
        lines += [Text(), *chart_lines(section.timeline, width, _CHART_HEIGHT)]
    elif section.timeline and findings.memory:
        lines += [Text.assemble(" " * _INDENT, line) for line in legend_lines(findings.memory.by_kind)]
    if section.entries:
        lines += [Text(), *[Text(section.heading, MUTED)] * bool(section.heading)]
        lines += _entries(section.entries, width, most, hint)
    if section.table:
        lines += [Text(), *section.table]
        if settings := bench_settings(findings.compute):
            shapes = " ".join(f"--shape {shape}" for shape in settings["shape"].split()[:2])
            lines += wrapped(Text(f"→ tensorscope bench --dtype {settings['dtype']} {shapes}", GOOD), width)
    return lines


def _entries(entries: Sequence[Entry], width: int, most: int, hint: str) -> list[Text]:
    # Warnings and made-up values have no share, and each of them matters.
    shown = entries if entries[0].share is None else entries[:most]
    if most <= ROWS_SHOWN:
        shown = list(takewhile(lambda entry: not 0 < (entry.share or 0) < _LEAST_SHARE, shown))
    said: set[object] = set()
    lines = [line for entry in shown for line in _entry(entry, width, said)]
    if rest := entries[len(shown) :]:
        total = sum(entry.share or 0 for entry in rest)
        share = percent(total, 2) if total >= _LEAST_SHARE else f"under {percent(_LEAST_SHARE)}"
        lines.append(Text(f"{'…':>{AMOUNT_WIDTH}}  {plural(len(rest), 'more row')}, with {share} of it{hint}", MUTED))
    return lines


def _entry(entry: Entry, width: int, said: set[object]) -> list[Text]:
    where, code, room = plain(place(entry.source), STRONG), code_line(entry.source.code), max(8, width - _INDENT)
    fits = where.cell_len + min(code.cell_len, room // 2) + 2 <= room
    body = (
        [Text.assemble(where, "  ", code)]
        if fits
        else [plain(place(entry.source, where.cell_len > room), STRONG), code]
    )
    body += [caller_line(entry.caller)] if entry.caller else []
    for line in body:
        line.truncate(room, overflow="ellipsis")
    # The same advice on every row would bury the facts.
    advice = [plain(f"→ {each}", GOOD) for each in entry.advice if each not in said]
    said.update(entry.advice)
    body += [line for detail in (*entry.details, *advice) for line in wrapped(detail, room)]
    margin = [entry.amount, *([] if entry.share is None else [bar(entry.share, AMOUNT_WIDTH)])]
    pairs = zip_longest(margin, filter(None, body), fillvalue=Text())
    return [Text.assemble(" " * (AMOUNT_WIDTH - left.cell_len), left, "  ", right) for left, right in pairs]

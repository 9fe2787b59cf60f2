"""A section of a report as the Train pane shows it: a summary over its list, and the selected line's source."""

from collections.abc import Sequence

from rich.text import Text

from tensorscope.protocol.memory import SourceLine
from tensorscope.render.code import code_line
from tensorscope.render.styles import GOOD, KEY, MUTED, STRONG
from tensorscope.render.text import plain, wrapped
from tensorscope.render.trace.chart import chart_lines, peak_bar_lines
from tensorscope.render.trace.entries import Entry, Section, caller_line

_LOWEST_CHART, _HIGHEST_CHART = 6, 26
_FEWEST_ROWS = 3
_SPARE_FOR_ASIDE = 5
_LEAST_SOURCE = 3
_WIDEST_PROSE = 100


def summary_lines(section: Section, headline: Sequence[Text], width: int, height: int) -> list[Text]:
    """What stands over the list, leaving it room for a few rows. The least important parts go first."""
    heading = [Text(section.heading, MUTED)] if section.heading and section.entries else []
    room = height - len(heading) - min(len(section.entries), _FEWEST_ROWS)
    lines = [*headline[:2], *wrapped(section.lead, width)[:2]]
    room -= len(lines)
    has_chart = bool(section.timeline) and room >= _LOWEST_CHART
    room -= _LOWEST_CHART * has_chart
    if section.timeline and not has_chart and room >= len(bar := peak_bar_lines(section.timeline, width)):
        lines, room = lines + bar, room - len(bar)
    is_crowded = section.timeline or section.table or len(section.entries) > _FEWEST_ROWS
    for remark in section.remarks:
        if len(more := wrapped(remark, width)) <= room - _SPARE_FOR_ASIDE * bool(is_crowded and remark.style == MUTED):
            lines, room = lines + more, room - len(more)
    # The list takes up to two fifths of what is left.
    room -= min(max(0, len(section.entries) - _FEWEST_ROWS), room * 2 // 5)
    if has_chart:
        lines += chart_lines(section.timeline, width, min(_HIGHEST_CHART, _LOWEST_CHART + room))
    elif room > 1:
        lines += section.table[:room]
    if section.if_empty and not section.entries:
        lines += [Text(), *wrapped(Text(section.if_empty, MUTED), min(width, _WIDEST_PROSE))]
    return [*lines, *heading][: max(0, height - bool(section.entries))]


def detail_lines(entry: Entry, shown: SourceLine, source: Sequence[str] | None, width: int, height: int) -> list[Text]:
    """What is known of an entry, and the lines of `source` around `shown`. Without a source, the report's own line."""
    facts = [*entry.details, *(plain(f"→ {advice}", GOOD) for advice in entry.advice)]
    lines = [caller_line(entry.caller)] if entry.caller and shown is not entry.caller else []
    lines += [line for fact in facts for line in wrapped(fact, width)]
    lines = lines[: max(1, height - (_LEAST_SOURCE if source else 1))]
    lines += [Text()] * (height - len(lines) > 2 * _LEAST_SOURCE)
    if source is None:
        missing = Text("The file is not here, or has changed since the trace.", MUTED)
        return [*lines, _numbered(shown.line, shown.code, True, len(str(shown.line))), *wrapped(missing, width)]
    room = height - len(lines)
    first = max(1, min(shown.line - room // 2, len(source) - room + 1))
    numbers = range(first, min(len(source) + 1, first + room))
    texts = [source[number - 1].expandtabs(4) for number in numbers]
    indent = min((len(text) - len(text.lstrip()) for text in texts if text.strip()), default=0)
    digits = len(str(first + room))
    return lines + [
        _numbered(n, text[indent:], n == shown.line, digits) for n, text in zip(numbers, texts, strict=True)
    ]


def _numbered(number: int, code: str, is_selected: bool, digits: int) -> Text:
    margin = (f"▸{number:>{digits}} ", KEY) if is_selected else (f" {number:>{digits}} ", MUTED)
    return Text.assemble(margin, code_line(code), style=STRONG if is_selected else "")

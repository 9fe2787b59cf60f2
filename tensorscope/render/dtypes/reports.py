"""The pages that `tensorscope dtype` and `tensorscope cast` print."""

from collections.abc import Mapping, Sequence

from rich.console import Group
from rich.text import Text

from tensorscope.core.formats import FLOATS, FloatFormat, Format, RealFormat
from tensorscope.core.formats.accumulate import Accumulation, Sum
from tensorscope.core.formats.stored import Element, part_format, part_names
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import plural
from tensorscope.protocol.cast import CastReport
from tensorscope.protocol.dtypes import Reported, Stores
from tensorscope.render.dtypes import losses, ranges, sums
from tensorscope.render.dtypes.bits import BitRows
from tensorscope.render.dtypes.comparison import elsewhere
from tensorscope.render.dtypes.facts import facts
from tensorscope.render.dtypes.limits import GLOSSARY, limits_table, torch_notes
from tensorscope.render.dtypes.tables import REAL_FORMATS, inset, most_used, muted
from tensorscope.render.dtypes.values import ValueGrid
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import dotted, plain

Answer = tuple[str, Element, Sequence[Stores]]
"""What was typed, what it became, and what torch stores for each part."""
_HISTOGRAM_ROWS = 7


def page(lines: Sequence[Text]) -> Group:
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
    return Group(*lines[:-1])


def all_formats(reported: Reported, width: int) -> list[Text]:
    table = [*limits_table(REAL_FORMATS, None, reported, width), Text(), *torch_notes(REAL_FORMATS, reported, width)]
    table += inset(f"{GLOSSARY} complex32, complex64 and complex128 are pairs of floats.", width, MUTED)
    return [
        *_section("Limits", "as in torch.finfo and torch.iinfo", table),
        *_section("Range", ranges.BAR_LEGEND, ranges.range_bars(FLOATS, None, 0, width)),
        *_section("Precision", "the bits kept at each magnitude", ranges.precision_chart(FLOATS[1:], None, 0, width)),
    ]


def one_format(fmt: Format, reported: Reported, width: int) -> list[Text]:
    part = part_format(fmt)
    lines = [*limits_table([part], None, reported, width), *torch_notes([part], reported, width)]
    if isinstance(part, FloatFormat):
        shape = f"{part.sign_bits} sign, {part.exponent_bits} exponent and {part.mantissa_bits} mantissa bits"
        lines = [*inset(f"{shape}; bias {part.bias}; {part.specials.value}", width), *lines]
    others = most_used(REAL_FORMATS, part, 5)
    lines = [
        *_section(fmt.name, fmt.about, lines),
        *_section("Range", ranges.BAR_LEGEND, ranges.range_bars(others, part, 0, width)),
        *_section("Precision", "the bits kept at each magnitude", ranges.precision_chart(others, part, 0, width)),
    ]
    if part.bits <= 8:
        grid = ValueGrid(part, width)
        lines += _section("Every value", "by bit pattern", grid.lines(range(grid.rows), None))
    return lines


def stored_values(answers: Sequence[Answer], width: int) -> list[Text]:
    """A single value is also shown in every other format."""
    lines = []
    for typed, element, stores in answers:
        body = []
        for place, name in enumerate(part_names(element.fmt)):
            rows = BitRows(element, place, width - 1, widest_pitch=2)
            if name != "high" or element.parts[place].pattern:
                body += [rows.rows(None)[place], rows.labels(), *facts(element, place, stores[place], width - 1, None)]
        lines += _section(f"{clip(typed)} as {element.fmt.name}", element.hex, [Text(" ") + line for line in body])
    if len(answers) == 1:
        stored, stores_of_first = answers[0][1].parts[0], answers[0][2][0]
        table = elsewhere(stored.wanted, REAL_FORMATS, stored.fmt, stores_of_first, width, heading=True)
        bars = ranges.range_bars(most_used(REAL_FORMATS, stored.fmt, 6), stored.fmt, stored.wanted, width)
        lines += [*_section("The same number elsewhere", "", table), *_section("Range", ranges.RANGE_LEGEND, bars)]
    return lines


def accumulation(task: Sum, runs: Sequence[Accumulation], current: RealFormat | None, width: int) -> list[Text]:
    explained = next((run for run in runs if run.fmt is current), None) or next((r for r in runs if r.stalled), runs[0])
    explanation = inset(sums.sum_explanation(explained), width)
    return _section(sums.sum_title(task), "", [*sums.sum_table(task, runs, current, width), Text(), *explanation])


def cast_pages(report: CastReport, targets: Mapping[str, RealFormat], most: int, width: int) -> list[Text]:
    table, total, lines = losses.LossColumns(width - 1), report.total(), []
    for dtype, fmt in targets.items():
        worst = report.worst_first(dtype)
        rows = [*table.heading("worst first"), *(table.named(survey, dtype) for survey in worst[:most])]
        if worst[most:]:
            rows.append(muted(f"… {plural(len(worst) - most, 'more tensor')}; --all lists them"))
        body = [Text(" ") + row for row in (*rows, table.named(total, dtype, STRONG))]
        if note := losses.dilution(report, dtype):
            body += inset(note, width)
        body += [
            Text(),
            *losses.histogram(total, fmt, width, _HISTOGRAM_ROWS),
            muted(" " * 10 + losses.HISTOGRAM_LEGEND),
        ]
        lines += _section(f"As {fmt.name}", losses.summary(total, fmt), body)
    if len(targets) > 1:
        body = losses.tensor_table(total, list(targets.values()), None, width)
        for dtype, fmt in targets.items():
            if note := losses.dilution(report, dtype):
                body += inset(f"As {fmt.short}, {note}", width)
        lines += _section("Totals", "", body)
    notes = [line for note in losses.remarks(report) for line in inset(note, width, MUTED)]
    return [*lines, *notes, Text()] if notes else lines


def _section(title: str, aside: str, body: Sequence[Text]) -> list[Text]:
    return [dotted([plain(title, STRONG), plain(aside, MUTED)]), *body, Text()]

"""The pages that `tensorscope dtype` and `tensorscope cast` print."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from tensorscope.core.formats import FLOATS, FloatFormat, Format, RealFormat
from tensorscope.core.formats.accumulate import Accumulation, Sum
from tensorscope.core.formats.blocks import BLOCK_FORMATS, BlockFormat
from tensorscope.core.formats.quantize import Block
from tensorscope.core.formats.stored import Element, part_format, part_names
from tensorscope.core.formats.targets import Target
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import count, plural, size
from tensorscope.protocol.cast import CastReport, Survey
from tensorscope.protocol.dtypes import Reported, Stores
from tensorscope.render.dtypes import block_chart, block_rows, losses, ranges, sums, tradeoff
from tensorscope.render.dtypes.bits import BitRows
from tensorscope.render.dtypes.comparison import elsewhere
from tensorscope.render.dtypes.facts import facts
from tensorscope.render.dtypes.histogram import HISTOGRAM_LEGEND, histogram
from tensorscope.render.dtypes.limits import GLOSSARY, limits_table, torch_notes
from tensorscope.render.dtypes.tables import REAL_FORMATS, inset, most_used, muted
from tensorscope.render.dtypes.values import ValueGrid
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import dotted, plain

Answer = tuple[str, Element, Sequence[Stores]]
"""What was typed, what it became, and what torch stores for each part."""
_HISTOGRAM_ROWS = 7
_CHART_ROWS = 6
_MOSTLY_VECTORS = "Most of these are norms or biases, which are rarely quantized; add --matrices."
_FIGURES_MEAN = (
    "The error is ‖cast − original‖ ÷ ‖original‖, which is not the model's loss of accuracy. Zeroed values became 0, "
    "and those that overflow or are clipped rounded past the format's largest."
)
_FOR_BLOCKS = "For the 4-bit formats that models ship in, add --to mxfp4,nvfp4,nf4,int4."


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
        *_section("Block formats", "small elements that share a scale", block_rows.formats_table(BLOCK_FORMATS, width)),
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


def one_block(block: Block, width: int, is_example: bool) -> list[Text]:
    fmt, numbers = block.fmt, tuple(value.wanted for value in block.values)
    body = block_rows.scale_lines(block, width - 1)
    step = block_rows.values_in(fmt, width - 1)
    for first in range(0, len(numbers), step):
        body += [Text(), *block_rows.value_rows(block, range(len(numbers))[first : first + step])]
    lines = _section(fmt.name, block_rows.sharing(fmt), [Text(" ") + line for line in body])
    chart = block_chart.BlockChart(fmt, fmt.size, numbers, 0, width)
    picture = [*chart.bars(_CHART_ROWS), *chart.strips(chart.sizes), muted(f" {block_chart.LEGEND}")]
    lines += _section(block_chart.headline([block]), "", picture)
    lines += _section("The same values elsewhere", "", block_rows.elsewhere(BLOCK_FORMATS, fmt, numbers, 0, width))
    if not is_example:
        return lines
    advice = f"{fmt.name}: {fmt.about}. These values are an example; put your own after the name."
    return [*lines, *inset(advice, width, MUTED), Text()]


def accumulation(task: Sum, runs: Sequence[Accumulation], current: RealFormat | None, width: int) -> list[Text]:
    explained = next((run for run in runs if run.fmt is current), None) or next((r for r in runs if r.stalled), runs[0])
    explanation = inset(sums.sum_explanation(explained), width)
    return _section(sums.sum_title(task), "", [*sums.sum_table(task, runs, current, width), Text(), *explanation])


def cast_pages(
    report: CastReport, targets: Sequence[Target], most: int, width: int, chosen: bool, bytes_left: int
) -> list[Text]:
    """What a user decides by comes last, where it stays on the screen. `bytes_left` are in the file and not cast."""
    total = report.total()
    lines = [line for target in targets for line in _ranking(report, total, target, most, width)]
    lines += [*inset(_FIGURES_MEAN, width, MUTED), Text()]
    if targets[1:]:
        comparison = tradeoff.Comparison(report, targets)
        sentences = filter(None, [*comparison.verdicts(), comparison.caveat])
        body = [*comparison.table(None, width), Text(), *(line for each in sentences for line in inset(each, width))]
        lines += _section("Error against size", f"{count(total.values)} values, now {size(total.nbytes)}", body)
    remarks = losses.remarks(report)
    if bytes_left:
        sizes = ", ".join(f"{size(total.bytes_in(target) + bytes_left)} as {target.fmt.short}" for target in targets)
        remarks.append((f"With the {size(bytes_left)} that stay as they are, the file would hold {sizes}.", ""))
    remarks += [(_FOR_BLOCKS, MUTED)] * (not chosen)
    notes = [line for note, style in remarks for line in inset(note, width, style)]
    return [*lines, *notes, Text()] if notes else lines


def _ranking(report: CastReport, total: Survey, target: Target, most: int, width: int) -> list[Text]:
    table, worst = losses.Ranking(target, width - 1), report.worst_first(target)
    rows = [*table.heading(), *map(table.row, worst[:most])]
    if worst[most:]:
        rows.append(muted(f"… {plural(len(worst) - most, 'more tensor')}; --all lists them"))
    body = [Text(" ") + row for row in (*rows, table.row(total, is_total=True))]
    for note in filter(None, [losses.dilution(report, target), losses.short_rows(total, target)]):
        body += inset(note, width)
    vectors = sum(survey.is_vector for survey in worst[:most])
    if target.judged_scaled and worst[most:] and vectors > most / 2:
        body += inset(_MOSTLY_VECTORS, width, MUTED)
    # The histogram explains the plain cast.
    if not (isinstance(target.fmt, BlockFormat) or target.asked):
        body += [Text(), *histogram(total, target.fmt, width, _HISTOGRAM_ROWS), muted(" " * 10 + HISTOGRAM_LEGEND)]
    return _section(f"As {target.name}", losses.summary(total, target), body)


def _section(title: str, aside: str, body: Sequence[Text]) -> list[Text]:
    return [dotted([plain(title, STRONG), plain(aside, MUTED)]), *body, Text()]

"""The views of a run."""

from rich.text import Text

from tensorscope.core.text.units import size
from tensorscope.protocol.train import Measurement
from tensorscope.render.sheet import GUTTER, beside, fit, paragraph
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import spread
from tensorscope.render.trace.chart import chart_lines, peak_bar_lines
from tensorscope.render.trace.entries import AMOUNT_WIDTH, column_widths, entry_row
from tensorscope.render.trace.memory import OTHER_MEANS, live_entries
from tensorscope.render.train.curves import loss_lines, scale_lines
from tensorscope.render.train.modules import module_lines
from tensorscope.render.train.napkin import napkin_lines
from tensorscope.render.train.run import TrainRun
from tensorscope.render.train.table import headline, table_entries, words_explained

VIEWS = ("overview", "napkin", "memory", "modules", "loss", "scale")
_NO_VALUES = "Fake tensors have shapes but no values. Turn fake off to see this."
_LOWEST_CHART = 8
_PRINTED_CHART, _PRINTED_MEMORY = 13, 24
_WIDE, _WIDEST = 100, 170


def train_page(run: TrainRun, earlier: TrainRun | None, view: str, width: int, height: int) -> list[Text]:
    """`earlier` is the run before, to compare with."""
    report = run.report
    if view == "overview":
        return _overview(run, earlier, width, height)
    if view == "napkin" and (lines := napkin_lines(run, width)):
        return [headline(run, width), *lines]
    if view == "memory" and report.measured:
        return _memory_lines(report.measured, width, height)
    if view == "modules" and report.measured:
        return module_lines(report.measured.modules, width)
    if view == "loss" and report.losses:
        return loss_lines(run, earlier, width, height)
    if view == "scale" and report.scales:
        return scale_lines(run, width, height)
    lacks_values = run.job.fake and view in ("loss", "scale")
    why = _NO_VALUES if lacks_values else "Not measured yet. Press enter to run the steps."
    return [headline(run, width), *paragraph(0, why, width, MUTED).lines]


def _memory_lines(measured: Measurement, width: int, height: int) -> list[Text]:
    """The chart, and as many of the lines that hold the peak as there is room for."""
    entries = live_entries(measured.alive_at_peak, measured.memory.peak)
    shown = entries[: max(0, min(height - _LOWEST_CHART - 1, height // 2))]
    widths = column_widths(shown, width)
    rows = [entry_row(entry, widths) for entry in shown]
    if len(shown) < len(entries) and rows:
        rest = measured.alive_at_peak[len(rows) - 1 :]
        rows[-1] = Text(f"{size(sum(row.bytes for row in rest)):>{AMOUNT_WIDTH}}  {len(rest):,} more lines", MUTED)
    table = [spread(Text("Alive at the peak", STRONG), Text(OTHER_MEANS, MUTED), width), *rows] if rows else []
    return [*chart_lines(measured.timeline, width, height - len(table)), *table]


def _overview(run: TrainRun, earlier: TrainRun | None, width: int, height: int) -> list[Text]:
    left = width * 4 // 7
    right = width - left - GUTTER
    if width < _WIDEST:
        table = fit(table_entries(run, earlier, width), height)
    else:
        table = beside(fit(table_entries(run, earlier, left), height), napkin_lines(run, right)[:height], left)
    measured, room = run.report.measured, height - len(table) - 1
    if measured is None:
        return table
    if room < _LOWEST_CHART:
        bar = [Text("What is alive at the peak", MUTED), *peak_bar_lines(measured.timeline, width)]
        return [*table, Text(), *bar] if room >= len(bar) else table
    if not run.report.losses or width < _WIDE:
        return [*table, Text(), *chart_lines(measured.timeline, width, room)]
    if room >= 3 * _LOWEST_CHART and run.report.scales:
        curves = [*loss_lines(run, earlier, right, room // 2), Text(), *scale_lines(run, right, (room - 1) // 2)]
    else:
        curves = loss_lines(run, earlier, right, room)
    return [*table, Text(), *beside(chart_lines(measured.timeline, left, room), curves, left)]


def printed_page(run: TrainRun, width: int) -> list[Text]:
    """Every view that has something to show, one under another."""
    report = run.report
    title, *table = fit(table_entries(run, None, width))
    sections = [[title, *filter(None, [words_explained(run)]), *table], napkin_lines(run, width)]
    if report.measured:
        sections.append(_memory_lines(report.measured, width, _PRINTED_MEMORY))
        sections.append(module_lines(report.measured.modules, width))
    if report.losses:
        sections.append(loss_lines(run, None, width, _PRINTED_CHART))
    if report.scales:
        sections.append(scale_lines(run, width, _PRINTED_CHART))
    return [text for section in sections for text in (Text(), *section)][1:]

"""The views of a run."""

from rich.text import Text

from tensorscope.render.sheet import GUTTER, beside, fit, paragraph
from tensorscope.render.styles import MUTED
from tensorscope.render.train.curves import loss_lines, scale_lines
from tensorscope.render.train.modules import module_lines
from tensorscope.render.train.napkin import napkin_lines
from tensorscope.render.train.run import TrainRun
from tensorscope.render.train.table import headline, table_entries
from tensorscope.render.train.timeline import timeline_lines

VIEWS = ("overview", "napkin", "memory", "modules", "loss", "scale")
_LOWEST_CHART = 8
_PRINTED_CHART = 13
_WIDE, _WIDEST = 100, 170


def train_page(run: TrainRun, earlier: TrainRun | None, view: str, width: int, height: int) -> list[Text]:
    """`earlier` is the run before, to compare with."""
    report = run.report
    if view == "overview":
        return _overview(run, earlier, width, height)
    if view == "napkin" and (lines := napkin_lines(run, width)):
        return [headline(run, width), *lines]
    if view == "memory" and report.measured:
        return timeline_lines(report.measured.timeline, width, height)
    if view == "modules" and report.measured:
        return module_lines(report.measured.modules, width)
    if view == "loss" and report.losses:
        return loss_lines(run, earlier, width, height)
    if view == "scale" and report.scales:
        return scale_lines(run, width, height)
    lacks_values = run.job.fake and view in ("loss", "scale")
    why = "Fake tensors have shapes but no values. Turn fake off to see this." if lacks_values else "Not measured yet."
    return [headline(run, width), *paragraph(0, why, width, MUTED).lines]


def _overview(run: TrainRun, earlier: TrainRun | None, width: int, height: int) -> list[Text]:
    left = width * 4 // 7
    right = width - left - GUTTER
    if width < _WIDEST:
        table = fit(table_entries(run, earlier, width), height)
    else:
        table = beside(fit(table_entries(run, earlier, left), height), napkin_lines(run, right)[:height], left)
    measured, room = run.report.measured, height - len(table) - 1
    if measured is None or room < _LOWEST_CHART:
        return table
    if not run.report.losses or width < _WIDE:
        return [*table, Text(), *timeline_lines(measured.timeline, width, room)]
    if room >= 3 * _LOWEST_CHART and run.report.scales:
        curves = [*loss_lines(run, earlier, right, room // 2), Text(), *scale_lines(run, right, (room - 1) // 2)]
    else:
        curves = loss_lines(run, earlier, right, room)
    return [*table, Text(), *beside(timeline_lines(measured.timeline, left, room), curves, left)]


def printed_page(run: TrainRun, width: int) -> list[Text]:
    """Every view that has something to show, one under another."""
    report = run.report
    sections = [fit(table_entries(run, None, width)), napkin_lines(run, width)]
    if report.measured:
        sections.append(timeline_lines(report.measured.timeline, width, _PRINTED_CHART))
        sections.append(module_lines(report.measured.modules, width))
    if report.losses:
        sections.append(loss_lines(run, None, width, _PRINTED_CHART))
    if report.scales:
        sections.append(scale_lines(run, width, _PRINTED_CHART))
    return [text for section in sections for text in (Text(), *section)][1:]

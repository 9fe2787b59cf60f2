"""What the tensor and cast views share: asking the engine, and the picture below their tables."""

from dataclasses import replace
from functools import reduce
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.errors import Interrupted, TensorscopeError
from tensorscope.core.formats.blocks import BLOCK_FORMATS, BlockFormat
from tensorscope.core.formats.targets import Group, Target, Whole
from tensorscope.core.text.names import clip, short_name
from tensorscope.core.text.units import count, size
from tensorscope.protocol.cast import CastProgress, CastReport, CastWorkspace, Survey
from tensorscope.render.dtypes import losses
from tensorscope.render.dtypes.histogram import HISTOGRAM_LEGEND, histogram
from tensorscope.render.dtypes.tables import TARGET_FORMATS, inset, most_used
from tensorscope.render.dtypes.tradeoff import Comparison, size_table
from tensorscope.render.styles import CAUTION, MUTED
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.dtypes.panels import FormatPanel, how_many
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import View, until_idle
from tensorscope.ui.widgets.canvas import Canvas

_SCALES: tuple[Group | None, ...] = (None, Whole.TENSOR, Whole.ROW, 128, 32)
_QUANTIZERS = {"float8_e4m3fn", "int8", *(fmt.name for fmt in BLOCK_FORMATS)}
_CASTS_UNASKED = 24_000_000
"""Values times formats that take well under a second. More than that waits for a key."""


class MeasuringView(View):
    """Asks the engine when it comes into sight. Below its table is a histogram, or with scales the format's rivals."""

    SHOWS_NUMBER = TAKES_VALUE = False
    FORMATS = TARGET_FORMATS
    PLACE = "Tensor and cast views"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "run", "measure", tooltip="read the values, and cast them"),
        Binding("s", "scale", "scale", tooltip="choose what shares a scale: the tensor, a row, 128 or 32 values"),
    ]

    def __init__(self, selection: Selection, pane: Pane, table: Canvas) -> None:
        self._picture = CastPicture(selection, self)
        super().__init__(selection, table, self._picture)
        self._pane = pane
        self._reports: dict[CastWorkspace, CastReport] = {}
        self._asked: CastWorkspace | None = None
        self._progress: CastProgress | None = None
        self._stopped = ""

    @property
    def question(self) -> CastWorkspace:
        raise NotImplementedError

    def pictured(self, report: CastReport) -> CastReport | None:
        """The part of a report that the lower panel is about."""
        raise NotImplementedError

    @property
    def unmeasured(self) -> Survey | None:
        """The tensors' total, while the lower panel can tell only their size."""
        return None

    @property
    def target(self) -> Target:
        return Target(self.selection.target, self.selection.scale)

    @property
    def rivals(self) -> list[Target]:
        """With scales, the usual formats whose elements are as wide as the selected one's. A plain cast has none."""
        target = self.target
        if not target.has_scales:
            return [target]
        usual = [replace(target, fmt=fmt) for fmt in TARGET_FORMATS if fmt is target.fmt or fmt.name in _QUANTIZERS]
        return [each for each in usual if each.element.bits == target.element.bits]

    @property
    def report(self) -> CastReport | None:
        return self._reports.get(self.question)

    def with_earlier(self, report: CastReport) -> CastReport:
        """With every format that these tensors have been measured in, so that those can stand side by side."""
        alike = replace(self.question, dtypes=())
        earlier = [each for asked, each in self._reports.items() if replace(asked, dtypes=()) == alike]
        return reduce(CastReport.joined, (each for each in earlier if each is not report and each.measured), report)

    def forget(self) -> None:
        """The tensors may have changed."""
        self._reports, self._asked = {}, None

    def redraw(self) -> None:
        if self.report is None and self._asked != self.question and self._progress is None:
            self._start(unasked=True)
        super().redraw()

    def action_run(self) -> None:
        if self._progress is None:
            self._show_progress(CastProgress("", 0))
            self._start(unasked=False)

    def action_scale(self) -> None:
        scale = self.selection.scale
        self.selection.scale = _SCALES[(_SCALES.index(scale) + 1) % len(_SCALES)] if scale in _SCALES else None
        self.redraw()

    def status(self, width: int) -> list[Text]:
        """What stands between the user and the figures, if anything does."""
        report = self.report
        if self._progress:
            return [losses.progress_line(self._progress, width - 18) + Text("  ctrl+c stops", MUTED)]
        if self._stopped:
            return inset(f"{self._stopped} r starts again.", width, CAUTION)
        if report is None:
            return inset("Waiting for torch…", width, MUTED)
        if report.waiting:
            return inset(f"Press r to read and cast {count(report.waiting)} values; ctrl+c stops it.", width, CAUTION)
        if not report.tensors:
            which = f"named {clip(self.question.name)!r}" if self.question.name else "yet"
            return inset(f"There is no tensor {which}. Make one or open a file in the Tensor pane.", width, MUTED)
        return [line for note, style in losses.remarks(report) for line in inset(note, width, style)][:3]

    def _start(self, unasked: bool) -> None:
        self._asked, self._stopped = self.question, ""
        self._pane.attempt(lambda: self._measure(unasked), newest_of=self.NAME)

    async def _measure(self, unasked: bool) -> None:
        engine = self._pane.shared.engine
        await until_idle(self._pane.shared)
        self._asked = question = self.question
        request = replace(question, most_values=_CASTS_UNASKED // len(question.dtypes) if unasked else None)
        reports = self._reports  # An answer from before `forget` lands in the dict that was dropped.
        try:
            reports[question] = await engine.ask(request, None if unasked else self._show_progress)
        except TensorscopeError as error:
            self._stopped = "Stopped." if isinstance(error, Interrupted) else str(error)
        finally:
            self._progress = None
        self.redraw()

    def _show_progress(self, update: CastProgress) -> None:
        self._progress = update
        self.panels[0].redraw()


class CastPicture(FormatPanel):
    FORMATS = TARGET_FORMATS

    def __init__(self, selection: Selection, view: MeasuringView) -> None:
        super().__init__(selection)
        self._view = view

    def lines(self, width: int, height: int) -> list[Text]:
        view, fmt, self.format_at = self._view, self.selection.target, ()
        if total := view.unmeasured:
            return self._sizes(total, width, height)
        if not view.report or not (report := view.pictured(view.report)):
            return []
        survey = report.total() if report.tensors[1:] else report.tensors[0]
        name = short_name(survey.name, max(12, width - 42))
        if not (isinstance(fmt, BlockFormat) or view.target.has_scales):
            self.caption(f"{name}: magnitudes against {fmt.short}'s range", HISTOGRAM_LEGEND)
            return histogram(survey, fmt, width, height)
        return self._comparison(name, view.with_earlier(report), width, height)

    def _sizes(self, total: Survey, width: int, height: int) -> list[Text]:
        current = self.selection.target
        formats = most_used(TARGET_FORMATS, current, height - 1)
        self.format_at = [None, *formats]
        self.caption(f"Their size in each format, now {size(total.nbytes)}", how_many(formats, TARGET_FORMATS))
        return size_table(total, [Target(fmt, self.selection.scale) for fmt in formats], current, width)

    def _comparison(self, name: str, report: CastReport, width: int, height: int) -> list[Text]:
        current, rivals = self.selection.target, self._view.rivals
        measured = report.measured[0].losses.keys() - {rival.name for rival in rivals}
        others = most_used([fmt for fmt in TARGET_FORMATS if fmt.name in measured], None, height - len(rivals) - 2)
        comparison = Comparison(report, [*rivals, *(Target(fmt, self.selection.scale) for fmt in others)])
        self.format_at = [None, *comparison.formats]
        self.caption(f"{name}: error against size", "leaves out tensors that lose nothing" * bool(comparison.caveat))
        lines, verdict = comparison.table(current, width), inset(comparison.verdict(current), width)
        spare = height - len(lines) - len(verdict)
        return lines if spare < 0 else [*lines, *[Text()] * (spare > 0), *verdict]

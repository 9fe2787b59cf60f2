"""What the user's own tensors would weigh and lose: one in every format, or all in one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.errors import Interrupted, TensorscopeError
from tensorscope.core.formats.blocks import BLOCK_FORMATS, BlockFormat
from tensorscope.core.formats.targets import Group, Target, Whole
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import count, plural, size
from tensorscope.protocol.cast import CastProgress, CastReport, CastWorkspace, Survey
from tensorscope.render.dtypes import losses
from tensorscope.render.dtypes.histogram import HISTOGRAM_LEGEND, histogram
from tensorscope.render.dtypes.tables import TARGET_FORMATS, inset, most_used
from tensorscope.render.dtypes.tradeoff import Comparison
from tensorscope.render.styles import CAUTION, MUTED
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.dtypes.panels import FormatPanel, how_many
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, View, until_idle
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.rows import Rows

_SCALES: tuple[Group | None, ...] = (None, Whole.TENSOR, Whole.ROW, 128, 32)
_CASTS_UNASKED = 24_000_000
"""Values times formats that take well under a second. More than that waits for a key."""


class MeasuringView(View):
    """Asks the engine when it comes into sight. Below its table is a histogram, or a block format's rivals."""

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

    @property
    def pictured(self) -> CastReport | None:
        """The tensor, or all the tensors, that the lower panel is about."""
        raise NotImplementedError

    @property
    def target(self) -> Target:
        return Target(self.selection.target, self.selection.scale)

    @property
    def rivals(self) -> list[Target]:
        """The block formats whose elements are as wide as the selected one's. A scalar format stands alone."""
        target = self.target
        alike = [fmt for fmt in BLOCK_FORMATS if fmt.element.bits == target.element.bits]
        return [replace(target, fmt=fmt) for fmt in alike] if target.is_block else [target]

    @property
    def report(self) -> CastReport | None:
        return self._reports.get(self.question)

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
        report, fmt, self.format_at = self._view.pictured, self.selection.target, ()
        if report is None:
            return []
        survey = report.total() if report.tensors[1:] else report.tensors[0]
        if not isinstance(fmt, BlockFormat):
            self.caption(f"{survey.name}: magnitudes against {fmt.short}'s range", HISTOGRAM_LEGEND)
            return histogram(survey, fmt, width, height)
        comparison = Comparison(report, self._view.rivals)
        self.format_at = [None, *comparison.formats]
        self.caption(f"{survey.name}: error against size")
        lines = comparison.table(fmt, width)
        verdicts = [line for sentence in comparison.verdicts() for line in inset(sentence, width)]
        spare = height - len(lines) - len(verdicts)
        return lines if spare < 0 else [*lines, *[Text()] * (spare > 0), *verdicts]


class TensorTable(FormatPanel):
    FORMATS = TARGET_FORMATS

    def __init__(self, selection: Selection, view: "TensorView") -> None:
        super().__init__(selection)
        self._view = view

    def lines(self, width: int, height: int) -> list[Text]:
        report, status, current = self._view.report, self._view.status(width), self.selection.target
        if not report or not report.tensors:
            self.caption("The current tensor in each format")
            return status
        survey, formats = report.tensors[0], most_used(TARGET_FORMATS, current, height - len(status) - 2)
        self.format_at = [None, None, *formats]
        title = f"{survey.name} · {survey.dtype} · {count(survey.values)} values · {size(survey.nbytes)}"
        self.caption(title, how_many(formats, TARGET_FORMATS))
        targets = [Target(fmt, self.selection.scale) for fmt in formats]
        return losses.tensor_table(survey, targets, current, width) + status


class TensorView(MeasuringView):
    NAME = "tensor"

    def __init__(self, selection: Selection, pane: Pane) -> None:
        super().__init__(selection, pane, TensorTable(selection, self))
        self.chosen: str | None = None
        """A tensor to show instead of the Tensor pane's."""

    @property
    def question(self) -> CastWorkspace:
        name = self.chosen or self._pane.shared.current_tensor or ""
        return CastWorkspace(tuple(fmt.name for fmt in TARGET_FORMATS), name, self.selection.scale)

    @property
    def pictured(self) -> CastReport | None:
        return self.report if self.report and self.report.measured else None

    def heights(self, room: int) -> Sequence[int]:
        picture = max(room // 3 + 1, room - FRAME - 3 - len(TARGET_FORMATS)) if self.pictured and room >= 15 else 0
        return room - picture, picture


class CastRows(Rows):
    PLACE = "Cast view"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "choose", "open", tooltip="show this tensor in every format; from the total, the worst one"),
        Binding("left,h", "turn(-1)", "choose the dtype to cast to", key_display="←→", show=False),
        Binding("right,l", "turn(1)", show=False),
    ]

    def __init__(self, view: "CastView") -> None:
        super().__init__(view.row, "", view.heading)
        self._view = view

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "choose" or self.count > 0

    def action_turn(self, by: int) -> None:
        self._view.selection.turn(by, TARGET_FORMATS)


class CastView(MeasuringView):
    NAME = "cast"

    def __init__(self, selection: Selection, pane: Pane, open_tensor: Callable[[str], None]) -> None:
        self._rows = CastRows(self)
        self._open_tensor = open_tensor
        self._dilution = ""
        self._surveys: list[Survey] = []
        super().__init__(selection, pane, self._rows)

    @property
    def question(self) -> CastWorkspace:
        return CastWorkspace(tuple(target.name for target in self.rivals), scale=self.selection.scale)

    @property
    def pictured(self) -> CastReport | None:
        if not self._surveys:
            return None
        return CastReport((replace(self._surveys[row], same_as=None),)) if (row := self._rows.index) else self.report

    def heights(self, room: int) -> Sequence[int]:
        table = min(room - room // 3 - 1, max(room // 2, FRAME + 5 + len(self._surveys)))
        return [table, room - table] if self._surveys and room >= 15 else [room, 0]

    def redraw(self) -> None:
        target, report = self.target, self.report
        self._surveys = [report.total(), *report.worst_first(target)] if report and report.measured else []
        self._dilution = losses.dilution(report, target) if report else ""
        if self._surveys:
            title = f"{plural(len(self._surveys) - 1, 'tensor')} as {target.name}"
            self._rows.caption(title, losses.summary(self._surveys[0], target))
        else:
            self._rows.caption(f"Every tensor as {target.name}")
        self._rows.show(len(self._surveys))
        self.refresh_bindings()
        super().redraw()

    def heading(self, width: int) -> list[Text]:
        titles = losses.Ranking(self.target, width).heading() if self._surveys else []
        notes = self.status(width) + (inset(self._dilution, width) if self._dilution else [])
        return [*(line[1:] for line in notes), *titles]

    def row(self, index: int, width: int) -> Text:
        return losses.Ranking(self.target, width).row(self._surveys[index], is_total=not index)

    def on_rows_chosen(self) -> None:
        self._open_tensor(self._surveys[max(1, self._rows.index)].name)

    def on_rows_moved(self) -> None:
        self._picture.redraw()

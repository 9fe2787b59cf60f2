"""What the user's own tensors would weigh and lose: one in every format, or all in one."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.errors import Interrupted, TensorscopeError
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import count, plural, size
from tensorscope.protocol.cast import CastProgress, CastReport, CastWorkspace, Survey
from tensorscope.render.dtypes import losses
from tensorscope.render.dtypes.tables import REAL_FORMATS, inset
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.ui.pane import Pane
from tensorscope.ui.panes.dtypes.panels import FormatPanel, how_many
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, View
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.rows import Rows

_CASTS_UNASKED = 12_000_000
"""Values times formats that take well under a second. More than that waits for a key."""


class MeasuringView(View):
    """Asks the engine when it comes into sight, and has a histogram below its table."""

    SHOWS_NUMBER = False
    PLACE = "Tensor and cast views"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("r", "run", "measure", tooltip="read the values, and cast them")]

    def __init__(self, selection: Selection, pane: Pane, table: Canvas) -> None:
        self._histogram = Canvas(self._histogram_lines, "")
        super().__init__(selection, table, self._histogram)
        self._pane = pane
        self._reports: dict[CastWorkspace, CastReport] = {}
        self._asked: CastWorkspace | None = None
        self._progress: CastProgress | None = None
        self._stopped = ""

    @property
    def question(self) -> CastWorkspace:
        raise NotImplementedError

    @property
    def pictured(self) -> Survey | None:
        raise NotImplementedError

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
        return [line for note in losses.remarks(report) for line in inset(note, width, MUTED)][:2]

    def _start(self, unasked: bool) -> None:
        self._asked, self._stopped = self.question, ""
        self._pane.attempt(lambda: self._measure(unasked), newest_of=self.NAME)

    async def _measure(self, unasked: bool) -> None:
        engine = self._pane.shared.engine
        # Statements that are still running decide which tensor is the current one.
        while engine.busy:
            await asyncio.sleep(0.02)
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

    def _histogram_lines(self, width: int, height: int) -> list[Text]:
        survey, fmt = self.pictured, self.selection.real_format
        if survey is None:
            return []
        self._histogram.caption(f"{survey.name}: magnitudes against {fmt.short}'s range", losses.HISTOGRAM_LEGEND)
        return losses.histogram(survey, fmt, width, height)


class TensorTable(FormatPanel):
    def __init__(self, selection: Selection, view: "TensorView") -> None:
        super().__init__(selection)
        self._view = view

    def lines(self, width: int, height: int) -> list[Text]:
        report, status = self._view.report, self._view.status(width)
        if not report or not report.tensors:
            self.caption("The current tensor in each format")
            return status
        survey, formats = report.tensors[0], self.fitting(height - len(status), heading=2)
        self.caption(
            f"{survey.name} · {survey.dtype} · {count(survey.values)} values · {size(survey.nbytes)}", how_many(formats)
        )
        return losses.tensor_table(survey, formats, self.selection.real_format, width) + status


class TensorView(MeasuringView):
    NAME = "tensor"

    def __init__(self, selection: Selection, pane: Pane) -> None:
        super().__init__(selection, pane, TensorTable(selection, self))
        self.chosen: str | None = None
        """A tensor to show instead of the Tensor pane's."""

    @property
    def question(self) -> CastWorkspace:
        name = self.chosen or self._pane.shared.current_tensor or ""
        return CastWorkspace(tuple(fmt.name for fmt in REAL_FORMATS), name)

    @property
    def pictured(self) -> Survey | None:
        return next(iter(self.report.measured), None) if self.report else None

    def heights(self, room: int) -> Sequence[int]:
        histogram = max(room // 3 + 1, room - FRAME - 3 - len(REAL_FORMATS)) if self.pictured and room >= 15 else 0
        return room - histogram, histogram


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
        place = REAL_FORMATS.index(self._view.selection.real_format)
        self._view.selection.choose(REAL_FORMATS[(place + by) % len(REAL_FORMATS)])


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
        return CastWorkspace((self.selection.real_format.name,))

    @property
    def pictured(self) -> Survey | None:
        return self._surveys[self._rows.index] if self._surveys else None

    def heights(self, room: int) -> Sequence[int]:
        table = min(room - room // 3 - 1, max(room // 2, FRAME + 5 + len(self._surveys)))
        return [table, room - table] if self._surveys and room >= 15 else [room, 0]

    def redraw(self) -> None:
        fmt, report = self.selection.real_format, self.report
        self._surveys = [report.total(), *report.worst_first(fmt.name)] if report and report.measured else []
        self._dilution = losses.dilution(report, fmt.name) if report else ""
        if self._surveys:
            title = f"{plural(len(self._surveys) - 1, 'tensor')} as {fmt.name}"
            self._rows.caption(title, losses.summary(self._surveys[0], fmt))
        else:
            self._rows.caption(f"Every tensor as {fmt.name}")
        self._rows.show(len(self._surveys))
        self.refresh_bindings()
        super().redraw()

    def heading(self, width: int) -> list[Text]:
        titles = losses.LossColumns(width).heading("worst first") if self._surveys else []
        notes = self.status(width) + (inset(self._dilution, width) if self._dilution else [])
        return [*(line[1:] for line in notes), *titles]

    def row(self, index: int, width: int) -> Text:
        style = "" if index else STRONG
        return losses.LossColumns(width).named(self._surveys[index], self.selection.real_format.name, style)

    def on_rows_chosen(self) -> None:
        self._open_tensor(self._surveys[max(1, self._rows.index)].name)

    def on_rows_moved(self) -> None:
        self._histogram.redraw()

"""Add a step to a total many times in each format."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import Input

from tensorscope.core.errors import InputError
from tensorscope.core.formats.accumulate import SUMMING_FORMATS, Accumulation, Sum, accumulate
from tensorscope.render.dtypes import sums
from tensorscope.render.dtypes.tables import inset
from tensorscope.render.styles import MUTED
from tensorscope.ui.panes.dtypes.panels import FormatPanel
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, View, split
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.form import TextField

SUM_DEFAULTS = {"start": "0", "step": "1", "times": "10,000", "into": ""}
_EXPLANATION_ROWS = 3
_PICTURE_ROWS = 3
_ROOM_FOR_PICTURE = 16


class SumTable(FormatPanel):
    def __init__(self, selection: Selection) -> None:
        super().__init__(selection)
        self.task_shown = Sum.parse(**SUM_DEFAULTS)
        self._runs: dict[tuple[Sum, str], Accumulation] = {}

    def run_in(self, name: str) -> Accumulation | None:
        fmt, key = next((fmt for fmt in SUMMING_FORMATS if fmt.name == name), None), (self.task_shown, name)
        if fmt and key not in self._runs:
            self._runs = {old: run for old, run in self._runs.items() if old[0] == self.task_shown}
            self._runs[key] = accumulate(fmt, self.task_shown)
        return self._runs.get(key)

    def lines(self, width: int, height: int) -> list[Text]:
        task, current = self.task_shown, self.selection.real_format
        below = _EXPLANATION_ROWS + _PICTURE_ROWS * (height >= _ROOM_FOR_PICTURE)
        formats = self.fitting(height - below, heading=1, among=SUMMING_FORMATS)
        table = sums.sum_table(task, [run for fmt in formats if (run := self.run_in(fmt.name))], current, width)
        self.caption(sums.sum_title(task))
        if run := self.run_in(current.name):
            lines = [*table, Text(), *inset(sums.sum_explanation(run), width)]
            return [*lines, Text(), *sums.stall_picture(run, width)] if len(lines) + _PICTURE_ROWS <= height else lines
        return [*table, Text(), *inset(f"{current.short} has no rounded sums; [ and ] choose a float.", width, MUTED)]


class SumView(View):
    DEFAULT_CSS = """
    SumView > Horizontal { height: 1; }
    SumView Field { width: 3fr; max-width: 30; margin: 0 1; }
    SumView #field-into { width: 4fr; }
    """
    NAME = "sum"
    SHOWS_NUMBER = TAKES_VALUE = False
    PLACE = "Sum view"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "accumulator", "add into fp32", tooltip="keep every total in float32, or in the step's own format")
    ]

    def __init__(self, selection: Selection) -> None:
        self.fields = [
            TextField(key, key, value, "" if value else "the same format", leave=self.take_focus)
            for key, value in SUM_DEFAULTS.items()
        ]
        self.settings = dict(SUM_DEFAULTS)
        """The fields, when they last held a sum."""
        self._table = SumTable(selection)
        self._chart = Canvas(self._chart_lines, "")
        super().__init__(selection, self._table, self._chart)

    def compose(self) -> ComposeResult:
        yield Horizontal(*self.fields)
        yield from self.panels

    def heights(self, room: int) -> Sequence[int]:
        return split(room - 1, FRAME + 1 + len(SUMMING_FORMATS) + _EXPLANATION_ROWS + _PICTURE_ROWS, 9)

    def fill(self, settings: Mapping[str, str]) -> None:
        """Raises InputError, before anything changes."""
        texts = {field.key: settings.get(field.key, field.value) for field in self.fields}
        self._table.task_shown, self.settings = Sum.parse(**texts), texts
        for field in self.fields:
            field.value = texts[field.key]
            field.mark(invalid=False)
        self.redraw()

    def on_field_changed(self, event: TextField.Changed) -> None:
        event.stop()
        try:
            Sum.parse(**SUM_DEFAULTS | {event.field.key: event.field.value})
        except InputError:
            event.field.mark(invalid=True)
            return
        event.field.mark(invalid=False)
        if not any(field.has_class("invalid") for field in self.fields):
            self.fill({})

    def action_accumulator(self) -> None:
        self.fill(self.settings | {"into": "" if self._table.task_shown.into else "float32"})

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        try:
            self.fill({})
        except InputError as error:
            self.notify(str(error), severity="error")
        else:
            self.take_focus()

    def _chart_lines(self, width: int, height: int) -> list[Text]:
        run = self._table.run_in(self.selection.real_format.name)
        self._chart.caption(f"The total in {run.total_format.name}" if run else "")
        return sums.sum_chart(self._table.task_shown, run, width - 1, height) if run else []

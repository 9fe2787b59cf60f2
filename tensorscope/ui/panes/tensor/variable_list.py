"""Every variable, grouped by storage. Rows are fetched a page at a time, so thousands cost no more than ten."""

from functools import partial
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from tensorscope.protocol.tensor import ListVariables, VariableRow
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import variables
from tensorscope.ui.pane import Pane
from tensorscope.ui.widgets.form import Field, TextField
from tensorscope.ui.widgets.rows import Rows

_AROUND = 80
_FEW = 6


class VariableList(Widget):
    PLACE = "Variables"
    DEFAULT_CSS = """
    VariableList { width: 1fr; height: 1fr; }
    VariableList > TextField { display: none; padding-left: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "filter", "filter", tooltip="filter by name or dtype; “shared” finds the aliases")
    ]

    class Picked(Message):
        def __init__(self, name: str) -> None:
            super().__init__()
            self.name = name

    def __init__(self, pane: Pane) -> None:
        super().__init__(classes="framed")
        self.border_title = Content("Variables")
        self.rows = Rows(self._line)
        self._filter = TextField("filter", "filter", "", "a name, a dtype or shared")
        self._pane = pane
        self._known: dict[int, VariableRow] = {}
        self._widths = (1, 0)

    def compose(self) -> ComposeResult:
        yield self._filter
        yield self.rows

    @property
    def selected(self) -> str | None:
        row = self._known.get(self.rows.index)
        return row.name if row else None

    async def reload(self, point_at: str | None = None) -> None:
        start = max(0, self.rows.index - _AROUND)
        page = await self._pane.shared.engine.ask(ListVariables(self._filter.value, start, 2 * _AROUND))
        if start and start >= page.total:
            self.rows.index = 0
            return await self.reload(point_at)
        self._known = page.rows
        self._widths = variables.column_widths(page.rows.values())
        self.border_subtitle = Content(f"{page.total:,} tensors") if page.total > _FEW else None
        self.rows.show(page.total, next((n for n, row in page.rows.items() if row.name == point_at), None))
        return None

    def mark(self, name: str | None) -> None:
        """Only the variable that the picture shows has the cursor."""
        row = next((n for n, row in self._known.items() if row.name == name), None)
        self.rows.is_marked = row is not None or self.rows.has_focus
        self.rows.show(self.rows.count, None if self.has_focus_within else row)

    def on_descendant_focus(self) -> None:
        self.rows.is_marked = True
        self.rows.redraw()

    def clear_filter(self) -> None:
        self._filter.value, self._filter.display = "", False

    def action_filter(self) -> None:
        self._filter.display = True
        self.screen.set_focus(self._filter.editor)

    def on_key(self, event: events.Key) -> None:
        if self._filter.has_focus_within and event.key in ("escape", "enter", "down", "up"):
            event.stop()
            self._filter.display = bool(self._filter.value)
            self.screen.set_focus(self.rows)

    def on_field_changed(self, event: Field.Changed) -> None:
        self.rows.index = 0
        self._pane.attempt(partial(self._pick, reload=True), newest_of="variables")

    def on_rows_moved(self) -> None:
        rows, height = self.rows, self.rows.size.height
        edges = (max(0, rows.index - height), min(rows.count - 1, rows.index + height))
        reload = any(edge not in self._known for edge in edges)
        self._pane.attempt(partial(self._pick, reload), newest_of="variables")

    async def _pick(self, reload: bool) -> None:
        if reload:
            await self.reload()
        if self.selected is not None:
            self.post_message(self.Picked(self.selected))

    def _line(self, index: int, width: int) -> Text:
        row = self._known.get(index)
        return variables.variable_line(row, width, self._widths) if row else Text("…", MUTED)

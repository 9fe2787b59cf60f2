"""A list with a cursor, which draws only the rows in sight however long it is."""

from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from tensorscope.render.styles import KEY, STRONG
from tensorscope.ui.widgets.canvas import Canvas


class Rows(Canvas, can_focus=True):
    """`row(index, width)` draws one line; `heading(width)` draws lines that stay on top."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "move(-1000000000)", show=False),
        Binding("end", "move(1000000000)", show=False),
        Binding("enter", "choose", show=False),
    ]

    class Moved(Message):
        """The user moved the cursor."""

        def __init__(self, rows: "Rows") -> None:
            super().__init__()
            self.rows = rows

    class Chosen(Message):
        """The user pressed enter on a row, or clicked the one that was selected."""

        def __init__(self, rows: "Rows") -> None:
            super().__init__()
            self.rows = rows

    def __init__(
        self,
        row: Callable[[int, int], Text],
        title: str | None = None,
        heading: Callable[[int], list[Text]] = lambda width: [],
        id: str | None = None,
    ) -> None:
        super().__init__(self._lines, title, id)
        self._row = row
        self._heading = heading
        self._top = 0
        self._heading_height = 0
        self.count = 0
        self.index = 0
        self.is_marked = True
        """Whether the cursor is drawn."""

    def show(self, count: int, index: int | None = None) -> None:
        self.count = count
        self.index = max(0, min(self.index if index is None else index, count - 1))
        self.redraw()

    def with_cursor(self, line: Text) -> Text:
        return Text.assemble(("▸", KEY), line, style=STRONG)

    def action_move(self, by: int) -> None:
        before, was_marked, self.is_marked = self.index, self.is_marked, True
        self.show(self.count, before + by)
        if self.index != before or not was_marked:
            self.post_message(self.Moved(self))

    def action_page(self, by: int) -> None:
        self.action_move(by * max(1, self.size.height - self._heading_height))

    def action_choose(self) -> None:
        if self.count:
            self.post_message(self.Chosen(self))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y < self._heading_height:
            return
        index = self._top + offset.y - self._heading_height
        if index == self.index:
            self.action_choose()
        elif index < self.count:
            self.action_move(index - self.index)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def _lines(self, width: int, height: int) -> list[Text]:
        lines = [Text.assemble(" ", line) for line in self._heading(width - 1)]
        self._heading_height = len(lines)
        room = max(1, height - len(lines)) if height else self.count
        self._top = max(0, min(max(self._top, self.index - room + 1), self.index, self.count - room))
        for index in range(self._top, min(self._top + room, self.count)):
            line = self._row(index, width - 1)
            lines.append(self.with_cursor(line) if index == self.index and self.is_marked else Text.assemble(" ", line))
        return lines

"""What the pane's views have in common, and the line that names them."""

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.widget import Widget

from tensorscope.core.formats import FORMATS, Format
from tensorscope.core.formats.blocks import BlockFormat
from tensorscope.render.styles import KEY, MUTED
from tensorscope.ui.pane import Shared
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.widgets.canvas import Canvas

FRAME = 2
_ROOMY = 100


class View(Widget):
    """Panels from top to bottom. The first takes the focus."""

    DEFAULT_CSS = "View { height: 1fr; display: none; }"
    NAME: ClassVar[str]
    FORMATS: ClassVar[Sequence[Format | BlockFormat]] = FORMATS
    """Those that [ and ] go through."""
    SHOWS_NUMBER: ClassVar[bool] = True
    """Whether it shows the selected number, and what torch stores for that."""
    TAKES_VALUE: ClassVar[bool] = True
    """Whether it has the value field."""

    def __init__(self, selection: Selection, *panels: Canvas) -> None:
        super().__init__()
        self.selection = selection
        self.panels = panels
        panels[0].can_focus = True

    @property
    def value_text(self) -> str:
        return self.selection.text

    def take_value(self, text: str) -> None:
        """Raises InputError, and then keeps the last good value."""
        self.selection.enter(text)

    def compose(self) -> ComposeResult:
        yield from self.panels

    def on_resize(self) -> None:
        self._arrange()

    def heights(self, room: int) -> Sequence[int]:
        """One for each panel; 0 hides it."""
        return [room]

    def take_focus(self) -> None:
        self.screen.set_focus(self.panels[0])

    def redraw(self) -> None:
        self._arrange()
        for panel in self.panels:
            if panel.display:
                panel.redraw()

    def _arrange(self) -> None:
        if self.size.height:
            for panel, height in zip(self.panels, self.heights(self.size.height), strict=True):
                if panel.display != (height > 0):
                    panel.display = height > 0
                if panel.styles.height is None or panel.styles.height.cells != height:
                    panel.styles.height = max(0, height)


async def until_idle(shared: Shared) -> None:
    """Statements that are still running decide which tensors there are, and which is the current one."""
    while shared.engine.busy or shared.session.waiting:
        await asyncio.sleep(0.02)


def split(room: int, first: int, least_second: int) -> list[int]:
    """The first panel gets what it wants, and the second the rest if that is enough for it."""
    return [first, room - first] if room - first >= least_second else [room, 0]


class ViewNames(Canvas):
    def __init__(self, names: Sequence[str], choose: Callable[[str], None]) -> None:
        super().__init__(self._line)
        self.current = names[0]
        self._names = names
        self._choose = choose

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for name, cell in self._cells(self.size.width).items():
            edge += cell.cell_len
            if event.x < edge:
                self._choose(name)
                return

    def _cells(self, width: int) -> dict[str, Text]:
        """In a narrow window, names leave on the left until the current one is in sight."""
        names, pad = list(self._names), " " * (self.app.size.width >= _ROOMY)
        while names[0] != self.current and len(" ".join(names[: names.index(self.current) + 1])) + 4 > width:
            del names[0]
        current = Text.assemble("" if pad else " ", (f"[{self.current}]", KEY))
        return {name: current if name == self.current else Text.assemble((f" {name}{pad}", MUTED)) for name in names}

    def _line(self, width: int, height: int) -> list[Text]:
        return [Text().join(self._cells(width).values())]

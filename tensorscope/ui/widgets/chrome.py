"""The lines around a pane: tabs above, keys below, and the notice for a window that is too small."""

from collections.abc import Iterator

from rich.text import Text
from textual import events

from tensorscope.render.styles import KEY, MUTED
from tensorscope.render.text import dotted, plain
from tensorscope.ui.keys import KeyAction, actions_of
from tensorscope.ui.pane import OpenPane
from tensorscope.ui.panes import PANE_KEYS, PANES
from tensorscope.ui.widgets.canvas import Canvas, Drawing

SMALLEST_WINDOW = (60, 18)
_WIDTH_FOR_KEYS = 78


class Tabs(Canvas):
    DEFAULT_CSS = "Tabs { height: 1; background: $surface; }"

    def __init__(self) -> None:
        super().__init__(self._line)
        self.current = ""
        self.status = ""

    def on_click(self, event: events.Click) -> None:
        edge = 0
        for name in PANES:
            edge += self._tab(name).cell_len
            if event.x < edge:
                self.post_message(OpenPane(name))
                return

    def _tab(self, name: str) -> Text:
        key = f"{PANE_KEYS[name].upper()} " if self.size.width >= _WIDTH_FOR_KEYS else ""
        if name == self.current:
            return Text.assemble((f"[{key}{name.title()}]", KEY))
        return Text.assemble(" ", (key, MUTED), f"{name.title()} ")

    def _line(self, width: int, height: int) -> list[Text]:
        tabs, to_help = Text().join(map(self._tab, PANES)), Text.assemble(("F1", KEY), (" help ", MUTED))
        right = dotted([plain(self.status, MUTED), to_help])
        if tabs.cell_len + right.cell_len > width:
            right = plain(f"{self.status} ", MUTED) if self.status else to_help
        return [tabs + " " * (width - tabs.cell_len - right.cell_len) + right]


class KeyHints(Canvas):
    """The shown bindings that work where the focus is: a lesson's, then the nearest."""

    DEFAULT_CSS = "KeyHints { height: 1; background: $surface; }"

    def __init__(self) -> None:
        super().__init__(self._line)

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda screen: self.redraw())

    def _working(self) -> Iterator[KeyAction]:
        active = self.screen.active_bindings
        chain = (self.screen.focused or self.screen).ancestors_with_self
        for node in sorted(chain, key=lambda node: node is not self.screen):
            for action in actions_of(node):
                owner = active.get(action.binding.key.split(",")[0])
                works = owner and owner.node is node and owner.enabled and owner.binding.action == action.binding.action
                if action.binding.show and works:
                    yield action

    def _line(self, width: int, height: int) -> list[Text]:
        hints = [Text.assemble(" ", (a.key, KEY), " ", (a.binding.description, MUTED), " ") for a in self._working()]
        # The last two, the palette and quitting, lead to everything else.
        while len(hints) > 2 and sum(hint.cell_len for hint in hints) > width:
            del hints[-3]
        return [Text().join(hints)]


class TooSmall(Canvas):
    DEFAULT_CSS = "TooSmall { layer: notice; width: 100%; height: 100%; display: none; background: $background; }"

    def __init__(self) -> None:
        super().__init__(self._notice)

    def _notice(self, width: int, height: int) -> Drawing:
        columns, rows = SMALLEST_WINDOW
        return Text(f"This window is too small: {width}×{height}. It needs {columns}×{rows}; 80×24 is better.")

"""F1: what this pane is for, and every key that works in it."""

from collections.abc import Sequence
from typing import ClassVar

from rich.console import Group
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from tensorscope.render.styles import KEY, STRONG
from tensorscope.ui.keys import KeyAction


class HelpScreen(ModalScreen[None]):
    DEFAULT_CSS = """
    HelpScreen { align: center middle; background: $background 60%; }
    HelpScreen > VerticalScroll {
        width: 90; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        background: $background; border: round $primary; border-title-style: bold; scrollbar-size-vertical: 1;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q,question_mark,enter", "close", show=False)]

    def __init__(self, title: str, about: str, groups: Sequence[tuple[str, Sequence[KeyAction]]]) -> None:
        super().__init__()
        self._heading = title
        self._about = about
        self._groups = groups

    def compose(self) -> ComposeResult:
        keys = Table.grid(padding=(0, 2))
        keys.add_column(justify="right", no_wrap=True)
        for place, actions in self._groups:
            keys.add_row()
            keys.add_row("", Text(place, STRONG))
            for action in actions:
                keys.add_row(Text(action.key, KEY), Text(action.meaning))
        with VerticalScroll() as box:
            box.border_title = Content(self._heading)
            box.border_subtitle = Content("↑ ↓ scroll · esc closes · ^ means ctrl")
            yield Static(Group(Text(self._about), keys))

    def action_close(self) -> None:
        if self.is_active:
            self.dismiss()

"""What Bench, Budget and Train have in common: a form above, and views of the answer below."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widget import Widget

from tensorscope.core.text.names import pick_word
from tensorscope.render.styles import MUTED
from tensorscope.ui.pane import Pane, Shared
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.options import OptionForm


class Tabbed(Widget):
    """Shows one of several views, and lists them on the frame at its top left."""

    names: Sequence[str]
    view: str

    @property
    def tabs(self) -> str:
        return " ".join(f"[{name}]" if name == self.view else f" {name} " for name in self.names)

    def redraw(self) -> None:
        raise NotImplementedError

    def show(self, view: str) -> None:
        """Raises InputError for an unknown view."""
        self.view = pick_word(view, self.names, "view")
        self.redraw()

    def on_click(self, event: events.Click) -> None:
        edge = len("╭─")
        for name in self.names:
            edge += len(f"[{name}] ")
            if event.screen_y == self.region.y and event.screen_x - self.region.x < edge:
                self.show(name)
                return


class Pages(Canvas, Tabbed, can_focus=True):
    """Draws `page(view, width, height)` in one frame. A longer page scrolls."""

    DEFAULT_CSS = "Pages { padding: 0 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "scroll(1)", "scroll", show=False, key_display="↑ ↓"),
        Binding("up,k", "scroll(-1)", show=False),
        Binding("pagedown", "scroll(10)", show=False),
        Binding("pageup", "scroll(-10)", show=False),
    ]

    def __init__(self, names: Sequence[str], page: Callable[[str, int, int], list[Text]]) -> None:
        self.names, self.view = names, names[0]
        super().__init__(self._lines, self.tabs)
        self._page = page
        self._top = 0
        self._status = ""

    def show(self, view: str) -> None:
        self._top = 0
        super().show(view)
        self.caption(self.tabs, self._status)

    def report(self, status: str) -> None:
        """Draw the page anew, with `status` on the frame."""
        self._status = status
        self.caption(self.tabs, status)
        self.redraw()

    def action_scroll(self, by: int) -> None:
        self._top += by
        self.redraw()

    def on_mouse_scroll_down(self) -> None:
        self.action_scroll(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_scroll(-1)

    def _lines(self, width: int, height: int) -> list[Text]:
        lines = self._page(self.view, width, height)
        self._top = max(0, min(self._top, len(lines) - height))
        # The first line is a headline or a table's heading, and stays.
        shown = lines[:1] + lines[self._top + 1 :]
        if 1 < height < len(shown):
            shown[height - 1 :] = [Text(f"↓ {len(shown) - height + 1} more lines", MUTED)]
        return shown


class WorksheetPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "view(1)", "view", tooltip="show the next view"),
        Binding("V", "view(-1)", "previous view", tooltip="show the previous view", show=False),
        Binding("e,tab", "fields", "edit", tooltip="go to the form; tab moves on, escape leaves"),
        Binding("escape", "answers", "leave form", tooltip="leave the form, so that letter keys work", priority=True),
        Binding("enter", "submit", show=False),
    ]

    def __init__(self, shared: Shared, form: OptionForm, views: Tabbed) -> None:
        super().__init__(shared)
        self.form, self.views = form, views
        self._first_field = self._last_field = next(iter(form.fields.values())).editor

    def compose(self) -> ComposeResult:
        yield self.form
        yield self.views

    def enter(self) -> None:
        if not self.has_focus_within:
            self.views.focus()

    def current_settings(self) -> Mapping[str, str]:
        """A marked field is left out, since `configure` would refuse it."""
        sound = {key: field.value for key, field in self.form.fields.items() if not field.has_class("invalid")}
        return sound | {"view": self.views.view}

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {"answers": self.form.has_focus_within, "fields": not self.form.has_focus_within}.get(action, True)

    def on_input_submitted(self) -> None:
        self.action_submit()

    def action_submit(self) -> None:
        """What enter does, in any field or outside the form."""
        self.action_answers()

    def action_answers(self) -> None:
        if self.screen.focused and self.form.has_focus_within:
            self._last_field = self.screen.focused
        self.screen.set_focus(self.views)

    def action_fields(self) -> None:
        is_folded_away = not all(node.display for node in self._last_field.ancestors if isinstance(node, Widget))
        self.screen.set_focus(self._first_field if is_folded_away else self._last_field)

    def action_view(self, by: int) -> None:
        names = self.views.names
        self.views.show(names[(names.index(self.views.view) + by) % len(names)])

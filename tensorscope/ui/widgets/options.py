"""A form of four columns made from a table of options, and the frame of views that goes under it."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget

from tensorscope.core.accounting.options import FieldError, Option
from tensorscope.core.names import fold, pick_word
from tensorscope.render.sheet import paragraph
from tensorscope.render.styles import BAD, MUTED
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.form import ChoiceField, Field, TextField

_ROWS = 4
_MOST_ERROR_LINES = 3


class OptionForm(Widget):
    """`widths` are the columns' shares of the room. The frame explains the field that has the focus."""

    DEFAULT_CSS = """
    OptionForm { height: auto; padding-left: 1; }
    OptionForm > Horizontal { height: 4; max-width: 140; }
    OptionForm Vertical { padding-right: 1; }
    OptionForm > Canvas { height: auto; display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "example(1)", "next preset", tooltip="next preset, in a field that has some"),
        Binding("pageup", "example(-1)", "previous preset", show=False),
    ]

    def __init__(self, title: str, options: Sequence[Option], widths: Sequence[int]) -> None:
        super().__init__(classes="framed")
        self.border_title = Content(title)
        self._options = {option.key: option for option in options}
        self._widths = widths
        self.fields: dict[str, Field] = {}
        for number, option in enumerate(options):
            start = number - number % _ROWS
            label = option.label.ljust(max(len(other.label) for other in options[start : start + _ROWS]))
            if option.choices:
                self.fields[option.key] = ChoiceField(option.key, label, option.choices, option.default)
            else:
                self.fields[option.key] = TextField(option.key, label, option.default)
        self._error = ""
        self._error_line = Canvas(self._draw_error)

    def compose(self) -> ComposeResult:
        fields = list(self.fields.values())
        with Horizontal():
            for number, width in enumerate(self._widths):
                column = Vertical(*fields[number * _ROWS : (number + 1) * _ROWS])
                column.styles.width = f"{width}fr"
                yield column
        yield self._error_line

    @property
    def texts(self) -> dict[str, str]:
        return {key: field.value for key, field in self.fields.items()}

    def fill(self, texts: Mapping[str, str]) -> None:
        """Raises InputError for a word that is not a choice, before anything changes."""
        words = {key: self._options[key].read(text) for key, text in texts.items() if self._options[key].choices}
        for key, text in {**texts, **words}.items():
            self.fields[key].value = text

    def suggest(self, values: Mapping[str, str]) -> None:
        """Show in empty fields what they stand for."""
        for key, value in values.items():
            self.fields[key].editor.placeholder = value  # type: ignore[attr-defined]

    def complain(self, error: FieldError | None) -> None:
        for key, field in self.fields.items():
            field.mark(error is not None and key in error.keys)
        self._error = str(error or "")
        self._error_line.display = error is not None
        self._error_line.redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        option = self._focused()
        return action != "example" or bool(option and option.examples)

    def action_example(self, by: int) -> None:
        if option := self._focused():
            field, known = self.fields[option.key], [fold(example) for example in option.examples]
            at = known.index(fold(field.value)) + by if fold(field.value) in known else min(0, by)
            field.value = option.examples[at % len(known)]
            self.post_message(Field.Changed(field))

    def on_descendant_focus(self) -> None:
        option = self._focused()
        self.border_subtitle = Content(option.help) if option else None

    def on_descendant_blur(self) -> None:
        self.on_descendant_focus()

    def _focused(self) -> Option | None:
        focused = self.screen.focused
        return next((self._options[key] for key, field in self.fields.items() if field.editor is focused), None)

    def _draw_error(self, width: int, height: int) -> list[Text]:
        return list(paragraph(0, self._error, width, BAD, Text("✗ ", BAD)).lines[:_MOST_ERROR_LINES])


class Views(Canvas, can_focus=True):
    """Draws `page(view, width, height)` under a title that lists the views. A longer page scrolls."""

    DEFAULT_CSS = "Views { padding: 0 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "scroll(1)", "scroll", show=False, key_display="↑ ↓"),
        Binding("up,k", "scroll(-1)", show=False),
        Binding("pagedown", "scroll(10)", show=False),
        Binding("pageup", "scroll(-10)", show=False),
    ]

    def __init__(self, views: Sequence[str], page: Callable[[str, int, int], list[Text]]) -> None:
        super().__init__(self._lines, "")
        self._page = page
        self._top = 0
        self._views = views
        self._status = ""
        self.view = views[0]
        self.show()

    def show(self, view: str | None = None, status: str | None = None) -> None:
        """Raises InputError for an unknown view."""
        if view is not None:
            self.view, self._top = pick_word(view, self._views, "view"), 0
        self._status = self._status if status is None else status
        self.caption(" ".join(self._tabs()), self._status)
        self.redraw()

    def turn(self) -> None:
        self.show(self._views[(self._views.index(self.view) + 1) % len(self._views)])

    def on_click(self, event: events.Click) -> None:
        edge = len("╭─")
        for view, tab in zip(self._views, self._tabs(), strict=True):
            edge += len(tab) + 1
            if event.screen_y == self.region.y and event.screen_x - self.region.x < edge:
                self.show(view)
                return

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

    def _tabs(self) -> list[str]:
        return [f"[{view}]" if view == self.view else f" {view} " for view in self._views]

"""One-line labelled fields. Up and down move between them; escape leaves them."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.segment import Segment
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Input, Static

from tensorscope.core.text.names import fold, pick_word
from tensorscope.render.styles import CURSOR, MUTED
from tensorscope.ui.widgets.canvas import Canvas


class LineInput(Input):
    """An Input that is silent when idle, and keeps control characters out."""

    def __init__(self, value: str = "", placeholder: str = "") -> None:
        super().__init__(value, placeholder, compact=True, max_length=4096)
        self.cursor_blink = False

    def validate_value(self, value: str) -> str:
        return "".join(character if character.isprintable() else " " for character in value)


class _FieldInput(LineInput):
    """At rest, a value is shown from its start and says if it is cut, since a part of a number passes for a number."""

    def render_line(self, y: int) -> Strip:
        width, style = self.size.width, self.rich_style
        if self.has_focus or not self.value:
            return super().render_line(y)
        shown = Text(self.value)
        shown.truncate(width, overflow="ellipsis", pad=True)
        return Strip([Segment(shown.plain, style)])


class Field(Widget):
    """A label and its value. Style `Field > .label` to line labels up."""

    DEFAULT_CSS = """
    Field { layout: horizontal; height: 1; }
    Field > .label { width: auto; padding-right: 1; color: $text-muted; }
    Field:focus-within > .label { color: $primary; text-style: bold; }
    Field.invalid > .label { color: $error; text-style: bold reverse; }
    Field > LineInput, Field > Canvas { width: 1fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "app.focus_previous", show=False),
        Binding("down", "app.focus_next", show=False),
    ]

    class Changed(Message):
        """The user changed the value. Setting `value` from code sends nothing."""

        def __init__(self, field: "Field") -> None:
            super().__init__()
            self.field = field

    def __init__(self, key: str, label: str, editor: Widget) -> None:
        super().__init__(id=f"field-{key}")
        self.key = key
        self.editor = editor
        self._label = label

    def compose(self) -> ComposeResult:
        yield Static(Content(self._label), classes="label")
        yield self.editor

    @property
    def value(self) -> str:
        raise NotImplementedError

    @value.setter
    def value(self, value: str) -> None:
        raise NotImplementedError

    def mark(self, invalid: bool) -> None:
        self.set_class(invalid, "invalid")


class TextField(Field):
    """Enter bubbles up as `Input.Submitted`."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "leave", "leave the field", show=False)]

    def __init__(
        self, key: str, label: str, value: str = "", placeholder: str = "", leave: Callable[[], None] | None = None
    ) -> None:
        """`leave` places the focus on escape; by default the nearest ancestor that takes it gets it."""
        self._leave = leave
        self._input: LineInput = _FieldInput(value, placeholder)
        self._known = value
        super().__init__(key, label, self._input)

    @property
    def value(self) -> str:
        return self._input.value

    @value.setter
    def value(self, value: str) -> None:
        self._input.value = value
        self._known = self._input.value

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        if self.value != self._known:
            self._known = self.value
            self.post_message(self.Changed(self))

    def action_leave(self) -> None:
        holders = (node for node in self.ancestors if isinstance(node, Widget) and node.can_focus)
        if self._leave:
            self._leave()
        else:
            self.screen.set_focus(next(holders, None))


class ChoiceField(Field):
    """One of a few words, changed with left, right, space or a click, or by typing its start."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left", "turn(-1)", show=False),
        Binding("right,space", "turn(1)", show=False),
    ]

    def __init__(self, key: str, label: str, choices: Sequence[str], value: str | None = None) -> None:
        self._choices = list(choices)
        self._value = value or choices[0]
        self._typed = ""
        self._canvas = Canvas(self._line)
        self._canvas.can_focus = True
        super().__init__(key, label, self._canvas)

    @property
    def value(self) -> str:
        return self._value

    @value.setter
    def value(self, value: str) -> None:
        """Raises InputError for a word that is not a choice."""
        self._value = pick_word(value, self._choices, self.key)
        self._canvas.redraw()

    def check_consume_key(self, key: str, character: str | None) -> bool:
        """As in a text field, no letter or digit reaches the keys of the pane or the app."""
        return character is not None and character.isalnum()

    def on_key(self, event: events.Key) -> None:
        if event.character and self.check_consume_key(event.key, event.character):
            event.stop()
            self._type(fold(event.character))

    def action_turn(self, by: int) -> None:
        self._choose(self._choices[(self._choices.index(self._value) + by) % len(self._choices)], typed="")

    def _type(self, character: str) -> None:
        """A character goes on with the word so far if it can, or else takes the next choice that starts with it."""
        after = self._choices.index(self._value) + 1
        tries = [(self._typed + character, self._choices)] if self._typed else []
        for start, choices in (*tries, (character, self._choices[after:] + self._choices[:after])):
            if match := next((choice for choice in choices if fold(choice).startswith(start)), None):
                self._choose(match, typed=start)
                return

    def _choose(self, choice: str, typed: str) -> None:
        self._typed = typed
        if choice != self._value:
            self.value = choice
            self.post_message(self.Changed(self))

    def on_click(self, event: events.Click) -> None:
        self.action_turn(-1 if event.screen_x <= self._canvas.region.x else 1)

    def on_descendant_focus(self) -> None:
        self._canvas.redraw()

    def on_descendant_blur(self) -> None:
        self._typed = ""
        self._canvas.redraw()

    def _line(self, width: int, height: int) -> list[Text]:
        return [Text.assemble(("‹", MUTED), (self._value, CURSOR if self._canvas.has_focus else ""), ("›", MUTED))]

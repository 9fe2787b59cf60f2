"""A framed form in columns, made from a table of options."""

from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.widget import Widget

from tensorscope.core.budget.options import FieldError, Option, choice
from tensorscope.core.text.names import fold
from tensorscope.render.sheet import paragraph
from tensorscope.render.styles import BAD
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.form import ChoiceField, Field, TextField

_MOST_ERROR_LINES = 3
_MORE = choice("more", "more", "hidden", "show or hide the rarer settings", ("hidden", "shown"))
_RARER_WIDTHS = (1, 1, 1)


class OptionForm(Widget):
    """`widths` are the columns' shares of the room. The frame explains the field that has the focus.

    `rarer` options are folded away behind a last field, `more`. The title lists those that are set meanwhile.
    """

    DEFAULT_CSS = """
    OptionForm { height: auto; padding-left: 1; border-subtitle-align: left; }
    OptionForm > Horizontal { height: auto; max-width: 140; }
    OptionForm Vertical { height: auto; padding-right: 1; }
    OptionForm > #rarer { display: none; }
    OptionForm.unfolded > #rarer { display: block; }
    OptionForm > Canvas { height: auto; display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown", "example(1)", "next preset", tooltip="next preset, in a field that has some"),
        Binding("pageup", "example(-1)", "previous preset", show=False),
    ]

    def __init__(
        self, title: str, options: Sequence[Option], widths: Sequence[int], rarer: Sequence[Option] = ()
    ) -> None:
        super().__init__(classes="framed")
        self._title, self._rarer = title, rarer
        self.border_title = Content(title)
        shown = [*options, _MORE] if rarer else options
        self._options = {option.key: option for option in (*shown, *rarer)}
        self.fields: dict[str, Field] = {}
        self._groups = [Horizontal(*self._columns(shown, widths))]
        if rarer:
            self._groups.append(Horizontal(*self._columns(rarer, _RARER_WIDTHS), id="rarer"))
        self._more = self.fields.pop(_MORE.key, None)
        self._error = ""
        self._status = Content()
        self._error_line = Canvas(self._draw_error)

    def _columns(self, options: Sequence[Option], widths: Sequence[int]) -> Iterator[Vertical]:
        rows = -(-len(options) // len(widths))
        for number, width in enumerate(widths):
            stacked = options[number * rows : (number + 1) * rows]
            for option in stacked:
                label = option.label.ljust(max(len(other.label) for other in stacked))
                if option.choices:
                    self.fields[option.key] = ChoiceField(option.key, label, option.choices, option.default)
                else:
                    self.fields[option.key] = TextField(option.key, label, option.default)
            column = Vertical(*(self.fields[option.key] for option in stacked))
            column.styles.width = f"{width}fr"
            yield column

    def compose(self) -> ComposeResult:
        yield from self._groups
        yield self._error_line

    def unfold(self, unfolded: bool) -> None:
        if self._more:
            self._more.value = _MORE.choices[unfolded]
            self.set_class(unfolded, "unfolded")
            self._entitle()

    def on_field_changed(self, event: Field.Changed) -> None:
        if event.field is self._more:
            event.stop()
            self.unfold(event.field.value != _MORE.default)

    def _entitle(self) -> None:
        folded = () if self.has_class("unfolded") else self._rarer
        values = ((option, self.fields[option.key].value) for option in folded)
        unusual = [f"{option.label} {value}" for option, value in values if value != option.default]
        self.border_title = Content(" · ".join([self._title, *unusual]))

    @property
    def texts(self) -> dict[str, str]:
        return {key: field.value for key, field in self.fields.items()}

    def fill(self, texts: Mapping[str, str]) -> None:
        """Raises InputError for a word that is not a choice, before anything changes."""
        words = {key: self._options[key].read(text) for key, text in texts.items() if self._options[key].choices}
        for key, text in {**texts, **words}.items():
            self.fields[key].value = text
        if self._rarer:
            self._entitle()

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

    def report(self, status: Text) -> None:
        """Write on the frame, while no field has the focus."""
        self._status = Content.from_rich_text(status, self.app.console)
        self._caption()

    def take_example(self, key: str, by: int) -> None:
        field, examples = self.fields[key], self._options[key].examples
        known = [fold(example) for example in examples]
        at = known.index(fold(field.value)) + by if fold(field.value) in known else min(0, by)
        field.value = examples[at % len(known)]
        self.post_message(Field.Changed(field))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        option = self._focused()
        return action != "example" or bool(option and option.examples)

    def action_example(self, by: int) -> None:
        if option := self._focused():
            self.take_example(option.key, by)

    def on_descendant_focus(self) -> None:
        self._caption()

    def on_descendant_blur(self) -> None:
        self._caption()

    def _caption(self) -> None:
        option = self._focused()
        # The field's own binding for this key keeps ours out of the footer.
        hint = " · pgdn: next" if option and option.examples else ""
        self.border_subtitle = Content(option.help + hint) if option else self._status or None

    def _focused(self) -> Option | None:
        focused = self.screen.focused
        field = focused and focused.parent
        return self._options.get(field.key) if isinstance(field, Field) and self in field.ancestors else None

    def _draw_error(self, width: int, height: int) -> list[Text]:
        return list(paragraph(0, self._error, width, BAD, Text("✗ ", BAD)).lines[:_MOST_ERROR_LINES])

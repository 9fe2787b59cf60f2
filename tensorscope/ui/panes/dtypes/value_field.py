"""The field that shares a line with the views' names."""

from collections.abc import Callable

from rich.segment import Segment
from textual.strip import Strip

from tensorscope.render.dtypes.numbers import elided
from tensorscope.ui.widgets.form import LineInput, TextField


class _NumberInput(LineInput):
    """At rest, a number that is too long shows that it is cut, and keeps its exponent."""

    def render_line(self, y: int) -> Strip:
        if self.has_focus:
            return super().render_line(y)
        width, style = self.size.width, self.rich_style
        return Strip([Segment(elided(self.value, width), style)]).adjust_cell_length(width, style)


class ValueField(TextField):
    DEFAULT_CSS = """
    ValueField { width: 21%; max-width: 60; margin-left: 1; padding-left: 1; border-left: solid $border-blurred; }
    ValueField:focus-within { width: 45%; max-width: 100; }
    """

    def __init__(self, value: str, leave: Callable[[], None]) -> None:
        super().__init__("value", "value:", value, leave=leave)
        self.editor = self._input = _NumberInput(value)

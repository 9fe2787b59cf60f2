"""The statements in full, with what they printed: for code that is longer than the Tensor pane's one line."""

from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.text import units
from tensorscope.protocol.tensor import Step
from tensorscope.render.code import code_line
from tensorscope.render.styles import BAD, GOOD, KEY, MUTED
from tensorscope.render.tensor.steps import INDENT, details
from tensorscope.render.text import plain, spread, wrapped
from tensorscope.session import Session
from tensorscope.ui.widgets.canvas import Canvas

_TITLE = "Code, as it ran"


class CodeListing(Canvas, can_focus=True):
    """The first `earlier()` statements are dim, since the text is about the rest."""

    PLACE = "Code"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "scroll(1)", "scroll", key_display="↑↓"),
        Binding("down,j", "scroll(-1)", show=False),
        Binding("enter", "app.pane('tensor')", "prompt", tooltip="go to the prompt, with these variables"),
    ]

    def __init__(self, session: Session, earlier: Callable[[], int]) -> None:
        super().__init__(self._lines, _TITLE)
        self._session = session
        self._earlier = earlier
        self._hidden_below = 0

    def rewind(self) -> None:
        self._hidden_below = 0
        self.redraw()

    def action_scroll(self, by: int) -> None:
        self._hidden_below = max(0, self._hidden_below + by)
        self.redraw()

    def on_mouse_scroll_up(self) -> None:
        self.action_scroll(1)

    def on_mouse_scroll_down(self) -> None:
        self.action_scroll(-1)

    def _lines(self, width: int, height: int) -> list[Text]:
        steps, lines = self._session.steps, list[Text]()
        first_new = self._earlier()
        for index in reversed(range(len(steps))):
            if len(lines) > height + self._hidden_below:
                break
            lines[:0] = _block(steps[index], index + 1, width, index >= first_new)
        self._hidden_below = max(0, min(self._hidden_below, len(lines) - height))
        self.caption(_TITLE + " · more above ↑" * (len(lines) - self._hidden_below > height))
        return lines[: len(lines) - self._hidden_below][-height:] or [Text(" Nothing has run yet.", MUTED)]


def _block(step: Step, number: int, width: int, new: bool) -> list[Text]:
    lines = []
    for row, code in enumerate(step.code.split("\n")):
        label = Text(f"{number:>3}  " if row == 0 else " " * INDENT, KEY if new else MUTED)
        for part in wrapped(code_line(code) if new else plain(code, MUTED), width - INDENT):
            lines.append(Text.assemble(label, part))
            label = Text(" " * INDENT)
    if new and step.flops and lines[-1].cell_len + len(cost := units.flops(step.flops)) + 3 < width:
        lines[-1] = spread(lines[-1], Text(cost, MUTED), width - 1)
    if step.error:
        return lines + (details(step, width) if new else [plain(" " * INDENT + step.error.type, BAD)])
    for printed in step.output.splitlines():
        for part in wrapped(plain(printed, GOOD if new else MUTED), width - INDENT):
            lines.append(Text.assemble(("   → ", MUTED), part))
    return lines

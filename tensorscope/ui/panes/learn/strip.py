"""The lesson's text, above the pane that it talks about."""

from collections.abc import Callable
from string import ascii_lowercase
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tensorscope.lessons.parse import MOST_CHOICES
from tensorscope.render.styles import MUTED
from tensorscope.ui.guide import Guide, Move

_WIDEST = 110


class LessonStrip(Guide):
    """It takes the focus while a prediction is open, so that one letter answers."""

    PLACE = "Lesson"
    DEFAULT_CSS = """
    LessonStrip {
        height: auto; min-height: 6; max-height: 60%; padding: 0 1; border: round $secondary;
        border-title-color: $secondary; border-title-style: bold; border-subtitle-color: $foreground;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "choose(0)", "answer", tooltip="answer a prediction with its letter", key_display="a b …"),
        *(Binding(ascii_lowercase[index], f"choose({index})", show=False) for index in range(1, MOST_CHOICES)),
        Binding("escape", "look_around", "try first", tooltip="go to the pane before answering; ^g comes back"),
    ]

    def __init__(self, move: Callable[[Move], None], choose: Callable[[int], None], leave: Callable[[], None]) -> None:
        super().__init__(self._lines)
        self._move, self._choose, self._leave = move, choose, leave
        self._words: Callable[[int], list[Text]] = lambda width: [Text("Getting the lesson ready…", MUTED)]

    def say(self, words: Callable[[int], list[Text]]) -> None:
        self._words = words
        self.redraw()

    def move(self, where: Move) -> None:
        self._move(where)

    def on_key(self, event: events.Key) -> None:
        # Someone who starts typing code here must not quit with its q, or change the pane with its digits.
        if event.is_printable and event.key not in ascii_lowercase[:MOST_CHOICES] and event.character != "?":
            event.stop()

    def action_choose(self, index: int) -> None:
        self._choose(index)

    def action_look_around(self) -> None:
        self._leave()

    def _lines(self, width: int, height: int) -> list[Text]:
        return self._words(min(width, _WIDEST))

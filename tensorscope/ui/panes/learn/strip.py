"""The lesson's text, above the pane that it talks about."""

from collections.abc import Callable
from string import ascii_lowercase
from typing import ClassVar, Protocol

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tensorscope.render.styles import MUTED
from tensorscope.ui.guide import Guide, Move

_WIDEST = 110
Words = Callable[[int, int | None], list[Text]]
"""Lines for a width, and for the choice that is marked."""


class Leader(Protocol):
    def move(self, where: Move) -> None: ...
    def choose(self, index: int) -> None: ...
    def look_around(self) -> None: ...
    def caption_strip(self) -> None: ...
    async def type_at_prompt(self, text: str) -> None: ...


class LessonStrip(Guide):
    """It takes the focus while a prediction is open.

    Code may start with a choice's letter, so a letter only marks its choice until enter confirms it. As soon as what
    was typed can only be code, all of it goes to the prompt.
    """

    PLACE = "Lesson"
    DEFAULT_CSS = """
    LessonStrip {
        height: auto; min-height: 6; max-height: 60%; padding: 0 1; border: round $secondary;
        border-title-color: $secondary; border-title-style: bold; border-subtitle-color: $foreground;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "answer", "answer", tooltip="answer a prediction with its letter", key_display="a b … enter"),
        Binding("backspace", "unmark", show=False),
        Binding("escape", "look_around", "try first", tooltip="go to the pane before answering; ^g comes back"),
    ]

    def __init__(self, leader: Leader) -> None:
        super().__init__(self._lines)
        self._leader = leader
        self._words: Words = lambda width, marked: [Text("Getting the lesson ready…", MUTED)]
        self._letters = self._typed = ""

    @property
    def marked(self) -> int | None:
        return self._letters.index(self._typed[-1]) if self._typed else None

    def say(self, words: Words, choices: int) -> None:
        self._words, self._letters, self.can_focus = words, ascii_lowercase[:choices], choices > 0
        if choices:
            self.screen.set_focus(self)
        self._mark("")

    def move(self, where: Move) -> None:
        if where == "forward" and self._typed:
            self.action_answer()
        else:
            self._leader.move(where)

    async def on_key(self, event: events.Key) -> None:
        character = event.character if event.is_printable else None
        if character and character != "?":
            event.stop()
            if character in self._letters:
                self._mark(self._typed + character)
            elif self._typed or character != " ":
                await self._hand_over(character)

    async def on_paste(self, event: events.Paste) -> None:
        event.stop()
        await self._hand_over(event.text)

    def on_focus(self) -> None:
        self._leader.caption_strip()

    def on_blur(self) -> None:
        self._mark("")

    def action_answer(self) -> None:
        if (index := self.marked) is not None:
            self._typed = ""
            self._leader.choose(index)

    def action_unmark(self) -> None:
        self._mark(self._typed[:-1])

    def action_look_around(self) -> None:
        self._leader.look_around()

    async def _hand_over(self, text: str) -> None:
        typed, self._typed = self._typed, ""
        await self._leader.type_at_prompt(typed + text)

    def _mark(self, typed: str) -> None:
        self._typed = typed
        self.redraw()
        self._leader.caption_strip()

    def _lines(self, width: int, height: int) -> list[Text]:
        return self._words(min(width, _WIDEST), self.marked)

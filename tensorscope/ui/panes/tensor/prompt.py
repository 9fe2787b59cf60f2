"""The Python prompt: several lines, history, completion and syntax colours."""

import os
import re
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from tensorscope.core.steps import statements
from tensorscope.core.steps.paste import tidy_paste
from tensorscope.render.code import colour
from tensorscope.render.text import printable

_MOST_PASTED = 1_000_000


class Prompt(TextArea):
    PLACE = "Prompt"
    DEFAULT_CSS = """
    Prompt, Prompt:focus {
        width: 1fr; height: 1; border: none; padding: 0; background: $background; scrollbar-size: 0 0;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "enter", "run the line; a block ends with an empty line", show=False),
        Binding("ctrl+j", "new_line", "start another line without running", show=False),
        Binding("up", "recall(-1)", "recall the line before", show=False),
        Binding("down", "recall(1)", show=False),
        Binding("tab", "complete", "complete a name; on an empty line, go to the next panel", show=False),
        Binding("escape", "leave", "grid", tooltip="go to the grid"),
    ]

    class Entered(Message):
        def __init__(self, code: str) -> None:
            super().__init__()
            self.code = code

    class WantsCompletion(Message):
        pass

    def __init__(self) -> None:
        super().__init__(soft_wrap=True, highlight_cursor_line=False, placeholder="type Python")
        self.cursor_blink = False
        self.match_cursor_bracket = False
        self._entered: list[str] = []
        self._recalled = 0
        self._draft = ""
        self._pasted = ""

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    def get_line(self, line_index: int) -> Text:
        return colour(super().get_line(line_index))

    def fill(self, before: str, after: str = "") -> None:
        """Replace the text, with the cursor between the two parts. What was there stays in the history."""
        self._remember(self.text)
        self._set(before)
        self.insert(after, maintain_selection_offset=False)
        self.move_cursor((before.count("\n"), len(before.rpartition("\n")[2])))

    def extend(self, typed: str, words: tuple[str, ...]) -> None:
        """Add what all the completions of `typed` have in common."""
        if words and typed == self.before_cursor:
            start = re.split(r"\W", typed)[-1]
            self.insert(os.path.commonprefix(words)[len(start) :])  # noqa: RUF071 - names, not paths

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """These keys undo steps, not typing."""
        return action not in ("undo", "redo")

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default()  # Else TextArea breaks the line, and the binding never sees the key.

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        if len(event.text) > _MOST_PASTED:
            self.notify("That is over a million characters; open it as a file with ctrl+o.", severity="error")
            return
        self.replace(printable(tidy_paste(event.text)), *self.selection, maintain_selection_offset=False)
        self._pasted = self.text

    async def action_enter(self) -> None:
        if (code := statements.with_clause_aligned(self.text)) != self.text:
            self._set(code)
        # A pasted or recalled block is whole, so it needs no empty line to end it.
        whole = code in (self._pasted, *self._entered[self._recalled :][:1]) and statements.parse(code)
        if not whole and statements.is_unfinished(code):
            self.action_new_line()
            return
        self._remember(code.rstrip())
        self._set("")
        if code.strip() in ("help", "help()"):
            await self.app.run_action("help")
        elif code.strip():
            self.post_message(self.Entered(code))

    def action_new_line(self) -> None:
        self.insert("\n" + " " * statements.indent_after(self.before_cursor.rpartition("\n")[2]))

    def action_recall(self, by: int) -> None:
        if not (self.navigator.is_first_wrapped_line if by < 0 else self.navigator.is_last_wrapped_line)(
            self.cursor_location
        ):
            (self.action_cursor_up if by < 0 else self.action_cursor_down)()
        elif 0 <= self._recalled + by <= len(self._entered):
            if self._recalled == len(self._entered):
                self._draft = self.text
            self._recalled += by
            self._set([*self._entered, self._draft][self._recalled])

    def action_complete(self) -> None:
        if not self.text:
            self.screen.focus_next()
        elif self.before_cursor.rpartition("\n")[2].strip():
            self.post_message(self.WantsCompletion())
        else:
            self.insert("    ")

    def action_leave(self) -> None:
        self.screen.set_focus(self.screen.query_one("#grid"))

    def _remember(self, code: str) -> None:
        if code.strip() and [code] != self._entered[-1:]:
            self._entered.append(code)
        self._recalled = len(self._entered)

    def _set(self, text: str) -> None:
        self.replace(text, (0, 0), self.document.end, maintain_selection_offset=False)

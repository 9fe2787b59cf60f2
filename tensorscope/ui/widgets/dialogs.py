"""Small questions that interrupt a pane. Await them from work started with `Pane.attempt`."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from tensorscope.core.text.files import as_path, check_output
from tensorscope.render.styles import KEY, MUTED
from tensorscope.render.text import plain
from tensorscope.ui.widgets.form import LineInput

_MOST_LISTED = 24


class Dialog(ModalScreen[str | None]):
    """Gives None when cancelled."""

    DEFAULT_CSS = """
    Dialog { align: center middle; background: $background 60%; }
    Dialog > Vertical {
        width: 72; max-width: 100%; height: auto; max-height: 100%; padding: 0 1;
        background: $background; border: round $primary; border-title-style: bold;
    }
    Dialog Static { margin-top: 1; }
    Dialog Static:first-child { margin-top: 0; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "answer(None)", show=False)]

    def __init__(self, title: str) -> None:
        super().__init__()
        self.box = Vertical()
        self.box.border_title = Content(title)

    def action_answer(self, answer: str | None) -> None:
        # Keys arrive in bursts, and a second answer would close the screen below.
        if self.is_active:
            self.dismiss(answer)


class Choose(Dialog):
    """Gives the key that was pressed, out of `answers`: key to meaning."""

    def __init__(self, title: str, question: str, answers: Mapping[str, str]) -> None:
        super().__init__(title)
        self._question = question
        self._answers = answers

    def compose(self) -> ComposeResult:
        keys = [Text.assemble((key, KEY), " ", meaning) for key, meaning in {**self._answers, "esc": "cancel"}.items()]
        with self.box:
            yield Static(plain(self._question))
            yield Static(Text("   ").join(keys))

    def on_key(self, event: events.Key) -> None:
        if event.key in self._answers:
            event.stop()
            self.action_answer(event.key)


class AskText(Dialog):
    def __init__(self, title: str, hint: str, value: str = "") -> None:
        super().__init__(title)
        self.line = LineInput(value)
        self.hint = Static(plain(hint, MUTED))

    def compose(self) -> ComposeResult:
        with self.box:
            yield self.line
            yield self.hint

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.action_answer(event.value.strip() or None)


class AskPath(AskText):
    """Tab completes the name, and lists what else would fit."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", show=False)]

    def action_complete(self) -> None:
        folder, slash, start = self.line.value.rpartition("/")
        try:
            with os.scandir(as_path(folder + slash)) as entries:
                names = sorted(e.name + "/" * e.is_dir() for e in entries if e.name.startswith(start))
        except OSError:
            names = []
        names = [name for name in names if start or not name.startswith(".")]
        if names:
            self.line.value = folder + slash + os.path.commonprefix(names)  # noqa: RUF071 - names, not paths
            self.line.action_end()
        listed = "  ".join(names[:_MOST_LISTED]) + ("  …" if names[_MOST_LISTED:] else "")
        self.hint.update(plain(listed or "Nothing here starts like that.", MUTED))


async def ask_file_to_open(app: App[Any], title: str, hint: str) -> Path | None:
    typed = await app.push_screen_wait(AskPath(title, f"{hint} Tab completes the name."))
    return as_path(typed) if typed else None


async def ask_file_to_save(
    app: App[Any],
    title: str,
    hint: str,
    suggestion: str,
    inputs: Iterable[Path] = (),
    loss: Callable[[Path], str] = lambda path: "",
) -> Path | None:
    """Raises what `check_output` raises. `loss` gives a sentence on what replacing a file would lose."""
    typed = await app.push_screen_wait(AskPath(title, hint, suggestion))
    if not typed:
        return None
    path = as_path(typed)
    check_output(path, inputs)
    if not path.exists():
        return path
    question = Choose(title, f"{path} exists. {loss(path)}".strip(), {"y": "replace it"})
    return path if await app.push_screen_wait(question) else None

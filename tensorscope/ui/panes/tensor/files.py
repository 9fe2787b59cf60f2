"""Open a script or a tensor file, save the steps, and recover those of an earlier app."""

from pathlib import Path
from typing import Any

from textual.app import App

from tensorscope.core.errors import InputError
from tensorscope.core.filekinds import Kind, TextKind, kind_of, text_kind_of
from tensorscope.core.steps import script
from tensorscope.core.text import units
from tensorscope.core.text.files import read_source, write_text
from tensorscope.render.tensor.replay import recovery_question
from tensorscope.session import Session, StepSource, failure_to_open
from tensorscope.ui.pane import OpenPane


async def open_file(app: App[Any], session: Session) -> None:
    """What is opened joins the steps so far, so undo closes it again."""
    from tensorscope.ui.widgets.dialogs import ask_file_to_open

    path = await ask_file_to_open(app, "Open", "A script, a notebook, a tensor file or folder, or a trace report.")
    if path and text_kind_of(path) is TextKind.TRACE_REPORT:
        app.post_message(OpenPane("train", {"report": str(path)}))
    elif path:
        await _open(app, session, path, None)


async def _open(app: App[Any], session: Session, path: Path, raw_dtype: str | None) -> None:
    from tensorscope.ui.widgets.dialogs import AskText

    source = StepSource.of_file(path, raw_dtype)
    session.enter(source)
    await session.work()
    if source.script or not session.steps or (failure := failure_to_open(session.steps[-1])) is None:
        return
    session.forget_last()
    if raw_dtype or kind_of(path) is not Kind.RAW:
        raise failure
    question = AskText(
        "Open as raw elements", f"{path.name} is in no known format. Which dtype does it hold?", "uint16"
    )
    if raw_dtype := await app.push_screen_wait(question):
        await _open(app, session, path, raw_dtype)


async def save_steps(app: App[Any], session: Session, live: bool) -> None:
    from tensorscope.ui.widgets.dialogs import ask_file_to_save

    about = "A Python script that needs your program's variables." if live else "A Python script that runs by itself."
    inputs = [Path(stamp.path) for step in session.steps for stamp in step.replay.read_files]

    def loss(path: Path) -> str:
        try:
            old = read_source(path) if path.is_file() and text_kind_of(path) is TextKind.SCRIPT else ""
        except InputError:
            old = "# It is too long to read, or in an encoding that we do not write."
        is_lossy = old.strip() and script.loses_comments(old, script.dump(session.entries()))
        return "Its comments and layout will be lost, since only the steps are saved." if is_lossy else ""

    if path := await ask_file_to_save(app, "Save the steps", about, "steps.py", inputs, loss):
        entries = session.entries()
        write_text(path, script.dump(entries), inputs)
        # In a lesson, these were not the user's own steps.
        session.unsaved &= session.put_aside is not None
        app.notify(f"Saved {units.plural(len(entries), 'step')} to {path}.")


async def recover_steps(app: App[Any], session: Session, path: Path) -> None:
    from tensorscope.ui.widgets.dialogs import Choose

    entries = tuple(script.load(read_source(path), str(path)))
    question = recovery_question([entry.code for entry in entries])
    if await app.push_screen_wait(
        Choose(f"Recover {units.plural(len(entries), 'step')}?", question, {"y": "run them"})
    ):
        session.enter_own(StepSource(entries))
        await session.work()

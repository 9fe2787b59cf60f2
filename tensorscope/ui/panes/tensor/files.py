"""Open a script or a tensor file, and save the steps."""

from pathlib import Path
from typing import Any

from textual.app import App

from tensorscope.core.filekinds import Kind, kind_of
from tensorscope.core.steps import script
from tensorscope.core.text import units
from tensorscope.core.text.files import write_text
from tensorscope.session import Session, StepSource, failure_to_open


async def open_file(app: App[Any], session: Session) -> None:
    """What is opened joins the steps so far, so undo closes it again."""
    from tensorscope.ui.widgets.dialogs import ask_file_to_open

    if path := await ask_file_to_open(app, "Open", "A Python script, or a .pt, .safetensors, .npy or .npz file."):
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
    if path := await ask_file_to_save(app, "Save the steps", about, "steps.py"):
        entries = session.entries()
        write_text(path, script.dump(entries))
        session.unsaved = False
        app.notify(f"Saved {units.plural(len(entries), 'step')} to {path}.")

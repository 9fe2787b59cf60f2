"""Run the app on this terminal, and leave nothing behind."""

import gc
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from types import FrameType

from tensorscope.core.bugs import state_folder
from tensorscope.core.errors import InputError
from tensorscope.core.steps import script
from tensorscope.core.text.files import write_text
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.base import Engine
from tensorscope.protocol.startup import Startup
from tensorscope.render.ascii import needs_ascii
from tensorscope.ui.app import TensorscopeApp

_ALLOCATIONS_A_COLLECTION = 20_000


def make_app(startup: Startup, engine: Engine) -> TensorscopeApp:
    return TensorscopeApp(startup, engine, jobs=EngineClient(patience=0.5))


def run_in_terminal(startup: Startup, engine: Engine) -> int:
    app = make_app(replace(startup, ascii_only=startup.ascii_only or needs_ascii(sys.stdout.encoding)), engine)

    def hang_up(number: int, frame: FrameType | None) -> None:
        # There is no terminal left to restore, and writing to it can block.
        try:
            _keep_unsaved_steps(app)
            app.shared.close()
        finally:
            os._exit(128 + number)

    async def collect_again(pilot: object) -> None:
        gc.freeze()
        gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
        gc.enable()

    signal.signal(signal.SIGHUP, hang_up)
    app.run(auto_pilot=collect_again)
    if app.failure:
        raise app.failure
    if path := _keep_unsaved_steps(app):
        print(f"tensorscope: your unsaved steps are in {path}", file=sys.stderr)
    return app.return_code or 0


def _keep_unsaved_steps(app: TensorscopeApp) -> Path | None:
    """A lesson's steps are not the user's own."""
    session = app.shared.session
    if not session.unsaved or session.preparation or not (entries := session.entries()):
        return None
    folder = state_folder()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        write_text(folder / "last-steps.py", script.dump(entries))
    except (OSError, InputError):
        return None
    return folder / "last-steps.py"

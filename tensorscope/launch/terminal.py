"""Run the app on this terminal, and leave nothing behind."""

import gc
import os
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from types import FrameType

from tensorscope.core import script
from tensorscope.core.textfiles import write_text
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
    if app.return_code and (entries := app.shared.session.entries()):
        descriptor, path = tempfile.mkstemp(".py", "tensorscope-steps-")
        os.close(descriptor)
        write_text(Path(path), script.dump(entries))
        print(f"tensorscope: the app failed. Your steps are saved in {path}", file=sys.stderr)
    return app.return_code or 0

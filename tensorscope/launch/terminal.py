"""Run the app on this terminal, and leave nothing behind."""

import os
import signal
import sys
from dataclasses import replace
from types import FrameType

from tensorscope.launch.client import EngineClient
from tensorscope.protocol.base import Engine
from tensorscope.protocol.startup import Startup
from tensorscope.render.ascii import needs_ascii
from tensorscope.ui.app import TensorscopeApp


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

    signal.signal(signal.SIGHUP, hang_up)
    app.run()
    if app.failure:
        raise app.failure
    return app.return_code or 0

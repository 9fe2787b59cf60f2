"""Run the app on this terminal, and leave nothing behind."""

import gc
import os
import signal
import sys
from dataclasses import replace
from types import FrameType

from tensorscope.core.steps.journal import Journal
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.startup import Startup
from tensorscope.render.ascii import needs_ascii
from tensorscope.ui.app import TensorscopeApp

_ALLOCATIONS_A_COLLECTION = 20_000


def make_app(startup: Startup, engine: EngineClient, journal: Journal | None = None) -> TensorscopeApp:
    app = TensorscopeApp(startup, engine, EngineClient(patience=0.5), journal)
    engine.on_notice = app.shared.tell
    return app


def run_in_terminal(startup: Startup, engine: EngineClient) -> int:
    journal, ascii_only = Journal(), startup.ascii_only or needs_ascii(sys.stdout.encoding)
    app = make_app(replace(startup, ascii_only=ascii_only), engine, journal)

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
    if app.shared.session.unsaved and (entries := app.shared.session.own_entries()):
        journal.write(entries)
        print(f"tensorscope: ctrl+p offers your unsaved steps next time. They are in {journal.path}", file=sys.stderr)
    return app.return_code or 0

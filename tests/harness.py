"""Drive the real app and the real engine from tests, in one process so that torch loads once."""

import asyncio
import functools
import io
import json
import pickle
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

from rich.console import Console

from tensorscope.engine.router import Context, answer
from tensorscope.protocol.startup import Startup
from tensorscope.ui import capture
from tensorscope.ui.app import TensorscopeApp

SIZES = [(80, 24), (120, 40)]


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return json.loads(self.out, parse_constant=refuse)


def _over_the_wire(message):
    data = pickle.dumps(message)
    assert b"torch._" not in data and b"numpy._" not in data, "messages must not make the app import torch or NumPy"
    return pickle.loads(data)


class InlineEngine:
    """Answers at once, so it cannot be interrupted. Test that with a real EngineClient."""

    busy = False
    losses = 0

    def __init__(self):
        self.context = Context()

    async def ask(self, request, on_progress=None):
        await asyncio.sleep(0)
        self.context.progress = lambda update: on_progress and on_progress(_over_the_wire(update))
        return _over_the_wire(answer(_over_the_wire(request), self.context))

    def interrupt(self):
        pass

    def close(self):
        pass


class Driver:
    def __init__(self, app, pilot):
        self.app = app
        self.pilot = pilot

    async def press(self, *keys):
        """Named keys are pressed, and other text is typed."""
        await capture.press(self.app, self.pilot, keys)

    async def settle(self):
        await capture.settle(self.app, self.pilot)

    async def click(self, needle, nudge=0):
        """Click the first place where the screen shows `needle`."""
        y, line = next((y, line) for y, line in enumerate(self.text.splitlines()) if needle in line)
        await self.pilot.click(offset=(line.index(needle) + nudge, y))
        await self.settle()

    @property
    def text(self):
        return capture.screen_text(self.app)

    @property
    def svg(self):
        return capture.screen_svg(self.app)


@asynccontextmanager
async def running(size=(80, 24), engine=None, jobs=None, **startup):
    """async with running(pane="dtypes", settings={"value": "0.1"}) as ui: ..."""
    app = TensorscopeApp(Startup(**startup), engine or InlineEngine(), jobs or InlineEngine())
    async with app.run_test(size=size, notifications=True) as pilot:
        driver = Driver(app, pilot)
        await driver.settle()
        yield driver


def synchronous(test):
    """Lets a test be `async def`."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(test(*args, **kwargs))

    return run


def without_chart(text):
    """A memory chart has a column for each operation, and their order differs between versions of torch."""
    return re.sub(r"(?ms)^[^\n]*▾ peak.*?└─[^\n]*┘[^\n]*$", "(chart)", text, count=1)


def printed(renderable, width=120):
    console = Console(file=io.StringIO(), width=width)
    console.print(renderable)
    return console.file.getvalue()

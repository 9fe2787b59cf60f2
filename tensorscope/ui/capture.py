"""Drive the app without a terminal, and take its picture."""

import asyncio
import io
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rich.console import Console
from textual import events
from textual.keys import Keys, _character_to_key
from textual.pilot import Pilot

from tensorscope.ui.app import TensorscopeApp

_KEY_NAMES = {key.value for key in Keys} | {"space"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Rich's own template fetches a web font, which GitHub blocks.
_SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: 21px "DejaVu Sans Mono", Menlo, Consolas, monospace; font-variant-ligatures: none; }}
.{unique_id}-title {{ font: 16px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


@dataclass(frozen=True)
class Shot:
    text: str
    svg: str
    failure: str
    """The first step that failed, or else an error that the screen reports. Empty when there is none."""


async def settle(app: TensorscopeApp, pilot: Pilot[None]) -> None:
    """Wait until the engines and the panes have nothing left to do, or a dialog waits for an answer."""
    quiet = 0
    while quiet < 3 and app.is_running:
        # A pause sends a message to every widget, which is wasted for as long as an engine works.
        if not (app.shared.engine.busy or app.shared.jobs.busy):
            await pilot.pause(0)
        working = len(app.screen_stack) == 1 and any(not worker.is_finished for worker in app.workers)
        # Textual lays a new size out a moment after it is told of it.
        if (
            working
            or app.held_keys
            or not app.takes_keys.is_set()
            or app.screen._compositor.size != app.size
            or app.shared.engine.busy
            or app.shared.jobs.busy
        ):
            quiet = 0
            await asyncio.sleep(0.005)
        else:
            quiet += 1


async def press(app: TensorscopeApp, pilot: Pilot[None], keys: Sequence[str]) -> None:
    """Press each named key, type any other text, and let the app settle after each."""
    for key in keys:
        presses = [key] if key in _KEY_NAMES else list(key)
        # Pilot.press sleeps 40 ms a key. Text needs that only at its end, since the app keeps a burst in order.
        for character in presses[:-1]:
            app.post_message(events.Key(_character_to_key(character), character))
        await pilot.press(*presses[-1:])
        await settle(app, pilot)


def _recording(app: TensorscopeApp) -> Console:
    console = Console(
        width=app.size.width,
        height=app.size.height,
        file=io.StringIO(),
        force_terminal=True,
        color_system="truecolor",
        record=True,
        legacy_windows=False,
    )
    screen = app.screen._compositor.render_update(full=True, screen_stack=app._background_screens, simplify=True)
    console.print(screen)
    return console


def screen_text(app: TensorscopeApp) -> str:
    return "".join(line.rstrip() + "\n" for line in _recording(app).export_text().splitlines())


def screen_svg(app: TensorscopeApp) -> str:
    svg = _recording(app).export_svg(title=app.title, theme=app.ansi_theme, code_format=_SVG, unique_id="ts")
    svg = _NOT_IN_XML.sub("\ufffd", svg)
    # Stretching the glyphs, not the gaps, keeps frames joined in whichever font the viewer has.
    return svg.replace(" textLength=", ' lengthAdjust="spacingAndGlyphs" textLength=')


async def photograph(make_app: Callable[[], TensorscopeApp], size: tuple[int, int], keys: Sequence[str]) -> Shot:
    os.environ.pop("NO_COLOR", None)  # The same command gives the same picture everywhere.
    app = make_app()
    async with app.run_test(size=size, notifications=True) as pilot:
        await settle(app, pilot)
        if app.failure:
            raise app.failure
        await press(app, pilot, keys)
        return Shot(screen_text(app), screen_svg(app), _first_failure(app))


def _first_failure(app: TensorscopeApp) -> str:
    for number, step in enumerate(app.shared.session.steps, 1):
        if step.error:
            return f"step {number} failed: {step.error.type}: {step.error.message}"
    return next((notice.message for notice in app._notifications if notice.severity == "error"), "")

"""What all panes share: bursts of keys, help, the palette, small windows and plain terminals."""

import re

import pytest
from rich.color import Color
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.keys import _character_to_key

from tensorscope.render.ascii import to_ascii
from tensorscope.render.styles import SERIES
from tensorscope.render.tensor.palette import of_origin, text_on
from tensorscope.ui.filters import SixteenColours
from tensorscope.ui.panes import PANES
from tensorscope.ui.theme import named_colours
from tests.harness import running, synchronous


async def burst(ui, *keys):
    """All at once, as a slow link delivers them. Lists stand for typed text."""
    for key in keys:
        for character in key if isinstance(key, list) else [None]:
            ui.app.post_message(events.Key(_character_to_key(character) if character else key, character))
    await ui.settle()


@synchronous
async def test_a_burst_of_keys_acts_like_typing():
    async with running((120, 40)) as ui:
        await burst(ui, list("z = yy"), "backspace", list("[1]"), "left", list(":"), "enter", list("n = 2"), "enter")
        assert [step.code for step in ui.app.shared.session.steps[2:]] == ["z = y[1:]", "n = 2"]
        await burst(ui, "escape", list("g"), list("2, 1"), "enter", list("l"))
        assert "z[2, 2]" in ui.text
        await burst(ui, list("2"), "enter", list("0.75"), "enter", list("+"))
        assert "exactly  0.75390625" in ui.text
        await burst(ui, "f5", list("e"), "down", list("30T"), "escape", list("v"))
        assert "[time]" in ui.text and "× 30T tokens" in ui.text


@pytest.mark.parametrize("pane", ["tensor", "dtypes", "budget", "learn"])
@synchronous
async def test_ascii_covers_the_pane_and_its_help(pane):
    async with running(pane=pane, ascii_only=True) as ui:
        assert ui.text.isascii() and not re.search(r"(?<![a-z])\?", ui.text), "a character has no stand-in"
        await ui.press("f1")
        assert ui.text.isascii() and ui.app.pane.HELP[:30] in ui.text


@synchronous
async def test_ascii_reads_as_what_it_stands_for():
    for text, plain in (("y[0] → 0 + 0×1", "y[0]-->0 + 0*1"), ("2·m·k · 3 × 4", "2*m*k . 3 x 4"), ("↑ ↓", "^/v")):
        assert to_ascii(text) == plain and len(text) == len(plain)
    async with running(pane="learn", ascii_only=True) as ui:
        assert "left/right steps" in ui.text.splitlines()[-1]


@pytest.mark.parametrize("ascii_only", [False, True])
@synchronous
async def test_the_focus_shows_without_colour(ascii_only, monkeypatch):
    if not ascii_only:
        monkeypatch.setenv("NO_COLOR", "1")
    mark = "=" if ascii_only else "═"
    async with running(pane="learn", ascii_only=ascii_only) as ui:
        assert f"{mark} Lessons" in ui.text and f"{mark} Steps" not in ui.text
        await ui.press("right")
        assert f"{mark} Steps" in ui.text and f"{mark} Lessons" not in ui.text


@pytest.mark.parametrize("dark", [True, False])
def test_sixteen_colours_keep_hues_flat_and_meanings_apart(dark):
    def shown(style):
        return SixteenColours(dark, greys_only=False).apply([Segment("x", style)], None)[0].style

    rows = [{shown(text_on(of_origin(hue, shade / 20))).bgcolor.number for shade in range(21)} for hue in range(7)]
    assert all(len(row) == 1 for row in rows) and len(set.union(*rows)) == 7
    theme = named_colours(dark)
    series = [Color.from_triplet(Color.parse(name).get_truecolor(theme)) for name in SERIES]
    assert len({shown(Style(color=colour)).color.number for colour in series}) == len(SERIES)
    assert shown(Style(color="#6c6e72" if dark else "#a0a0a0")).color.name == "color(8)", "a placeholder"


@synchronous
async def test_the_palette_runs_any_action():
    async with running() as ui:
        await ui.press("ctrl+p", "pagedown", "make it contiguous")
        while "Grid and storage: c" not in ui.text:
            await ui.pilot.pause(0.05)
        await ui.press("enter")
        assert ui.app.shared.session.steps[-1].code == "z = y.contiguous()"


@pytest.mark.parametrize("key", ["ctrl+p", "ctrl+o", "f1"])
@synchronous
async def test_a_double_click_and_a_double_escape_close_only_the_dialog(key):
    async with running() as ui:
        await ui.press(key)
        for event in (events.MouseDown, events.MouseUp) * 2:
            ui.app.post_message(event(None, 0, 23, 0, 0, 1, False, False, False, screen_x=0, screen_y=23))
        await burst(ui, "escape", "escape")
        assert ui.app.is_running and ui.app.screen is ui.app.main_screen


@synchronous
async def test_a_small_window_says_so_and_recovers():
    async with running() as ui:
        before = ui.text
        await ui.pilot.resize_terminal(40, 10)
        await ui.settle()
        assert "too small: 40×10" in ui.text
        await ui.pilot.resize_terminal(80, 24)
        await ui.settle()
        assert ui.text == before


@synchronous
async def test_a_short_pane_still_shows_output_and_errors():
    async with running((80, 18)) as ui:
        await ui.press("6 * 7", "enter")
        assert "→ 42" in ui.text and "Storage" in ui.text
        await ui.press("y.view(12)", "enter")
        assert "step 2" in ui.text


@synchronous
async def test_every_tab_can_be_clicked():
    async with running() as ui:
        for name in ("Budget", "Dtypes", "Learn", "Tensor"):
            await ui.click(name)
            assert f" {name}]" in ui.text


@synchronous
async def test_each_tab_shows_the_key_that_opens_it():
    async with running() as ui:
        tabs = re.findall(r"(F\d) ([A-Z]\w+)", ui.text.splitlines()[0])
        assert [name.lower() for _, name in tabs] == list(PANES)
        for key, name in tabs:
            await ui.press(key.lower())
            assert f"[{key} {name}]" in ui.text


@synchronous
async def test_a_change_of_focus_looks_as_after_restyling_everything():
    async with running(pane="budget") as ui:
        for key in ("e", "down", "escape", "f2"):
            await ui.press(key)
            shown = ui.svg
            ui.app.stylesheet.update(ui.app)
            await ui.settle()
            assert ui.svg == shown, key

"""What all panes share: bursts of keys, help, the palette, small windows and plain terminals."""

import re

import pytest
from textual import events
from textual.keys import _character_to_key

from tensorscope.ui.panes import PANES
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
        assert "[time]" in ui.text and "288 days" in ui.text


@pytest.mark.parametrize("pane", ["tensor", "dtypes", "budget", "learn"])
@synchronous
async def test_ascii_covers_the_pane_and_its_help(pane):
    async with running(pane=pane, ascii_only=True) as ui:
        assert ui.text.isascii() and not re.search(r"(?<![a-z])\?", ui.text), "a character has no stand-in"
        await ui.press("f1")
        assert ui.text.isascii() and ui.app.pane.HELP[:30] in ui.text


@synchronous
async def test_the_palette_runs_any_action():
    async with running() as ui:
        await ui.press("ctrl+p", "pagedown", "make it contiguous")
        while "Grid and storage: c" not in ui.text:
            await ui.pilot.pause(0.05)
        await ui.press("enter")
        assert ui.app.shared.session.steps[-1].code == "z = y.contiguous()"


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
            assert f"[{name}]" in ui.text
        assert ui.text.replace("[", " ").replace("]", " ").lower().split()[: len(PANES)] == list(PANES)


def test_a_screenshot_is_the_same_each_time(cli, tmp_path):
    for name in ("a.svg", "b.svg"):
        assert (
            cli(
                "screenshot", tmp_path / name, "--size", "80x24", "-c", "torch.randn(3, 3)", "--keys", "escape", "l"
            ).code
            == 0
        )
    svg = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert svg == (tmp_path / "b.svg").read_text(encoding="utf-8")
    assert "result[0,&#160;1]" in svg and 'url("http' not in svg


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["a.png"], ".svg"),
        (["a.txt", "--size", "big"], "--size"),
        (["a.txt", "--set", "shwo=x"], "show"),
        (["a.txt", "absent.py"], "absent.py"),
    ],
)
def test_a_bad_screenshot_request_names_the_cause(cli, tmp_path, monkeypatch, args, words):
    monkeypatch.chdir(tmp_path)
    done = cli("screenshot", *args)
    assert done.code == 2 and words in done.err
    assert not list(tmp_path.iterdir())

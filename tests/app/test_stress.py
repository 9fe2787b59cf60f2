"""Seeded random keys, clicks, pastes and resizes. Any exception in the app fails the test."""

import random

import pytest
from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key

from tensorscope.core.errors import InputError
from tensorscope.protocol.bench import RunBench
from tensorscope.protocol.train import Train
from tensorscope.ui.panes import PANES
from tests.harness import InlineEngine, running, synchronous

KEYS = [
    *["up", "down", "left", "right", "enter", "tab", "escape"] * 4,
    *["shift+tab", "space", "backspace", "delete", "home", "end", "pageup", "pagedown", "f1", "f8", "f9"],
    *[f"ctrl+{letter}" for letter in "cgjlnoprtuxyz"],
    *"abcdefghijklmnoprstuvwxyzSV0789+-=[]/?.é",
]
PASTES = [
    "z = torch.arange(240).view(2, 3, 4, 10).permute(3, 0, 2, 1)", "x[a==1]", "[/]", "\x1b[2J\x00", "y.view(12)",
    "x.to_sparse()", "torch.zeros(0, 2)", "torch.tensor(1j)", "del x, y", "x += 1",
    "np.arange(99)[::-2]", "1e999999999",
    "-1", "nan", "0x7f", "gpt2", "70B", "3x3x3", "if x:\n  1\n", "漢字" * 60, "9" * 5000,
    "print('a\\n' * 50)",
]  # fmt: skip
SIZES = [(80, 24), (120, 40), (200, 50), (60, 18), (61, 47), (190, 18), (30, 8), (1, 1)]


class NoLongJobs(InlineEngine):
    """In one process nothing could interrupt a benchmark or a training run."""

    async def ask(self, request, on_progress=None):
        if isinstance(request, RunBench | Train):
            raise InputError("not in this test")
        return await super().ask(request, on_progress)


def disturb(app, rng):
    kind = rng.random()
    if kind < 0.72:
        key = rng.choice(KEYS)
        app.post_message(events.Key(*((key, None) if len(key) > 1 else (_character_to_key(key), key))))
    elif kind < 0.82:
        app.post_message(events.Paste(rng.choice(PASTES)))
        app.post_message(events.Key("enter", None))
    elif kind < 0.96:
        x, y = rng.randrange(app.size.width), rng.randrange(1, max(app.size.height, 2))
        for event in rng.choice([(events.MouseDown, events.MouseUp)] * 3 + [(events.MouseScrollDown,)]):
            app.post_message(event(None, x, y, 0, 0, 1, False, False, False, screen_x=x, screen_y=y))
    else:
        size = Size(*rng.choice(SIZES))
        app._driver._size = size
        app.post_message(events.Resize(size, size))


@pytest.mark.parametrize("pane", PANES)
@synchronous
async def test_random_input(pane, tmp_path, monkeypatch, stress_seed):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(f"{pane} {stress_seed}")
    async with running(pane=pane, jobs=NoLongJobs()) as ui:
        # The palette could pick it at random.
        monkeypatch.setattr(ui.app, "action_quit", lambda: None)
        for _ in range(60):
            for _ in range(rng.choice([1, 1, 2, 6])):
                disturb(ui.app, rng)
            await ui.settle()
            assert len(ui.text.splitlines()) == ui.app.size.height
        assert ui.app.is_running

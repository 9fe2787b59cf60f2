"""Seeded random keys, clicks, pastes and resizes. Any exception in the app fails the test."""

import asyncio
import random
from pathlib import Path

import pytest
from textual import events
from textual.geometry import Size
from textual.keys import _character_to_key

from tensorscope.core.errors import InputError
from tensorscope.protocol.bench import RunBench
from tensorscope.protocol.budget import MeasureModel
from tensorscope.protocol.train import Train
from tensorscope.ui.pane import OpenPane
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
    "print('a\\n' * 50)", "x @ y", "x[:, :1] - x[:, 0]", "2x8x8x8", "qwen3-8b",
    "w = torch.zeros(3, requires_grad=True); w.sqrt().sum().backward()",
    ">>> z = x.softmax(0)\n>>> z", "400e3*1024", "2^2^2^2^2", "1/0", "max", "mxfp4", "0.1, 40, nan",
]  # fmt: skip
TESTS = Path(__file__).parents[1]
CODE = (
    "x, w = torch.arange(12.).view(3, 4), torch.ones(4, 40, requires_grad=True)",
    "y = x.t()",
    "h = (x @ w).log().relu()",
    "h.sum().backward()",
)
BENCH_RUN, REPORT = str(TESTS / "bench/cpu-run.json"), str(TESTS / "samples/trace-format-1.json")
# Random keys would seldom get to these by themselves.
STARTS = {
    "tensor": [{"step": "3"}, {"view": "graph"}, {"show": "w.grad", "view": "variables"}, {"step": "2"}],
    "dtypes": [{}, {"dtype": "nvfp4"}, {"view": "sum"}, {"dtype": "mxfp4", "tensor": "w"}],
    "bench": [{"load": BENCH_RUN}, {"compare": str(TESTS / "bench/other-cpu-run.json")}],
    "budget": [{"model": "gpt2", "lora": "8"}, {"model": "70B"}],
    "train": [{"run": "off"}, {"report": REPORT}],
    "learn": [{}, {"lesson": "gradients"}, {"lesson": "views"}],
}
ROUNDS_IN_THE_SUITE, ROUNDS = 12, 48
SIZES = [(80, 24), (120, 40), (200, 50), (60, 18), (61, 47), (190, 18), (30, 8), (1, 1)]


class NoLongJobs(InlineEngine):
    """In one process nothing could interrupt a benchmark, a measurement or a training run."""

    async def ask(self, request, on_progress=None):
        if isinstance(request, RunBench | MeasureModel | Train):
            raise InputError("not in this test")
        return await super().ask(request, on_progress)


def disturb(app, rng):
    kind = rng.random()
    if kind < 0.72:
        # Half are keys that act where the focus is, so that a new binding is tried without being listed here.
        own = sorted(key for key, bound in app.active_bindings.items() if bound.node is not app)
        key = rng.choice(own if own and kind < 0.36 else KEYS)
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
    starts, rounds = STARTS[pane], ROUNDS if stress_seed else ROUNDS_IN_THE_SUITE
    async with running(pane=pane, code=CODE * (pane in ("tensor", "dtypes")), jobs=NoLongJobs()) as ui:
        # The palette could pick it at random.
        monkeypatch.setattr(ui.app, "action_quit", lambda: None)
        for settings in starts:
            while len(ui.app.screen_stack) > 1:
                await ui.press("escape")
            ui.app.post_message(OpenPane(pane, settings))
            await ui.settle()
            for _ in range(rounds // len(starts)):
                for _ in range(rng.choice([1, 2, 2, 6])):
                    disturb(ui.app, rng)
                # Settling polls every widget, which costs more than the keys do.
                await asyncio.sleep(0)
                while ui.app.held_keys and ui.app.is_running:
                    await asyncio.sleep(0.005)
                await ui.settle()
                assert len(ui.text.splitlines()) == ui.app.size.height
        assert ui.app.is_running

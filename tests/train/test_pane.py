import asyncio
import random

from tensorscope.core.train.job import read_job
from tensorscope.engine.router import Context, answer
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.train import Train
from tensorscope.render.train.page import VIEWS, train_page
from tensorscope.render.train.run import TrainRun
from tests.harness import running, synchronous

SMALL = {"dim": "16", "layers": "2", "steps": "5", "device": "cpu"}


@synchronous
async def test_snapshots(assert_snapshot):
    async with running((80, 24), pane="train", settings={"fake": "on", "view": "napkin"}) as ui:
        assert_snapshot("train/80x24.svg", ui.svg)
    async with running((120, 40), pane="train", settings={"fake": "on", "layers": "24", "batch": "512"}) as ui:
        assert_snapshot("train/120x40.svg", ui.svg)


@synchronous
async def test_it_opens_with_a_count_trains_on_enter_and_every_view_has_its_point():
    async with running(pane="train") as ui:
        assert "exact" in ui.text and "counted on fake tensors" in ui.text and "step time" not in ui.text
        await ui.press("enter")
        assert "2 + 3.75 = 5.75" in ui.text and "in 100 steps" in ui.text and "MFU" in ui.text
        for words in ("− first layer", "▾ peak", "layers.* ×8", "step →", "RMS by layer"):
            await ui.press("v")
            assert words in ui.text


@synchronous
async def test_a_choice_runs_again_beside_the_run_before():
    async with running((120, 40), pane="train", settings=SMALL) as ui:
        await ui.click("‹adamw›", nudge=2)
        assert "before: optimizer adamw" in ui.text and "now: optimizer sgd" in ui.text
        assert "0 B a parameter" in ui.text and "was " in ui.text


@synchronous
async def test_typing_predicts_and_enter_measures():
    async with running(pane="train", settings=SMALL | {"steps": "2"}) as ui:
        await ui.press("tab", "down", "end", "0")
        assert "N = 51,360" in ui.text and "exact" not in ui.text and "enter measures" in ui.text
        await ui.press("x")
        assert "dim: cannot read" in ui.text and "N = 51,360" in ui.text
        await ui.press("backspace", "enter")
        assert "exact" in ui.text


@synchronous
async def test_large_models_and_the_users_code_wait_to_be_asked(tmp_path):
    (tmp_path / "net.py").write_text("def build():\n    raise ValueError('[b]no')")
    async with running(pane="train", settings={"model": "llama-3.1-405b"}) as ui:
        assert "405,853,388,800" in ui.text and "enter measures" in ui.text
        await ui.press("r")
        assert "Press f" in ui.text
        await ui.app.open_pane("train", {"model": f"{tmp_path / 'net.py'}:build"})
        await ui.settle()
        assert "ValueError" not in ui.text
        await ui.press("enter")
        assert "raise ValueError('[b]no')" in ui.text


@synchronous
async def test_enter_leaves_the_form_and_f_counts_what_is_too_large():
    async with running(pane="train", settings={"layers": "1", "batch": "100000", "run": "off"}) as ui:
        await ui.press("e", "gpt3", "enter", "r")
        assert "gpt3 (resized) needs" in ui.text and "Press f" in ui.text
        await ui.press("f")
        assert "gpt3 (resized) · fp32 · fake" in ui.text and "exact" in ui.text
        await ui.press("f")
        assert "enter measures it" in ui.text and "fp32 · fake" not in ui.text


def test_only_another_size_counts_as_resized():
    assert [read_job({"model": "gpt2", "dim": dim}).title for dim in ("768", "64")] == ["gpt2", "gpt2 (resized)"]


def test_every_view_fits_any_room():
    chance = random.Random(0)
    jobs = [
        read_job(SMALL | more) for more in ({}, {"lr": "1e6", "optimizer": "sgd"}, {"layers": "50", "init": "naive"})
    ]
    runs = [TrainRun(jobs[0]), *(TrainRun(job, answer(Train(job), Context())) for job in jobs)]
    for _ in range(100):
        view, width, height = chance.choice(VIEWS), chance.randint(1, 200), chance.randint(1, 50)
        lines = train_page(chance.choice(runs), chance.choice([None, *runs]), view, width, height)
        assert lines and (view in ("napkin", "modules") or height < 4 or width < 56 or len(lines) <= height)


@synchronous
async def test_a_run_can_be_stopped_or_replaced():
    async def until(words):
        async with asyncio.timeout(120):
            while words not in ui.text:
                await asyncio.sleep(0.4)

    endless = SMALL | {"steps": "100000", "run": "off"}
    async with running(pane="train", settings=endless, jobs=EngineClient()) as ui:
        await ui.pilot.press("r")
        await until("of 100,000")
        await ui.press("ctrl+c")
        assert "stopped" in ui.text and "exact" in ui.text
        await ui.pilot.press("r")
        await until("of 100,000")
        await ui.app.open_pane("train", {"steps": "4"})
        await until("in 4 steps")

import asyncio
import json

import pytest

from tensorscope.core.budget.plan import read_plan
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tensorscope.launch.client import EngineClient
from tensorscope.launch.process import EngineProcess
from tensorscope.protocol.bench import DescribeDevice, RunBench
from tensorscope.protocol.bench_file import load_run
from tensorscope.ui.panes.bench.to_budget import budget_handover
from tests.bench.samples import A100, CPU, OTHER_CPU, RECORDED, made_up
from tests.harness import SIZES, InlineEngine, running, synchronous

LOADED = {"load": str(RECORDED)}
QUICK = {"device": "cpu", "shape": "16 32", "dtype": "fp64", "seconds": "60"}
pytestmark = pytest.mark.usefixtures("brief")


class Noting(InlineEngine):
    def __init__(self):
        super().__init__()
        self.asked = []

    async def ask(self, request, on_progress=None):
        self.asked.append(type(request))
        return await super().ask(request, on_progress)


@pytest.mark.parametrize("size", SIZES)
@synchronous
async def test_a_recorded_run(size, assert_snapshot):
    async with running(size, pane="bench", settings=LOADED) as ui:
        assert "Recorded run" in ui.text
        assert_snapshot(f"bench/{size[0]}x{size[1]}.svg", ui.svg)


@synchronous
async def test_a_plan_has_its_points_before_the_device_is_known():
    settings = {"view": "roofline", "shape": "4096", "dtype": "bf16", "kernel": "relu"}
    async with running((80, 24), pane="bench", settings=settings) as ui:
        assert all(words in ui.text for words in ("kernels at best", " relu ", "4096³"))
        await ui.press("e", "ctrl+u", "64 256 1024 4096", "escape")
        assert "shape 64 256 1024 4096 " in ui.text
        await ui.press("e", "end", " 8", "escape")
        assert "shape 64 256 1024 409… " in ui.text, "a value that is cut says so"


@synchronous
async def test_nothing_runs_until_asked_and_then_only_on_the_job_engine():
    engine, jobs = Noting(), Noting()
    async with running(engine=engine, jobs=jobs, pane="bench", settings=QUICK) as ui:
        for words in ("r measures 2 rows", "(CPU,", "peak: 66.9 TFLOP/s", "nothing here is measured"):
            assert words in ui.text
        assert set(jobs.asked) == {DescribeDevice}
        await ui.press("r")
        assert "Measured on" in ui.text and "on the CPU" in ui.text and "of the H100's dense fp64 peak" in ui.text
        assert RunBench in jobs.asked and RunBench not in engine.asked
        await ui.press("p")
        assert "earlier plan" in ui.text and "Measured on" in ui.text


@synchronous
async def test_bad_fields_say_why_and_keep_the_results():
    async with running(pane="bench", settings=LOADED) as ui:
        await ui.press("e", "4x4", "enter")
        assert "shape: cannot read '4x4'" in ui.text
        await ui.press("x4", *["tab"] * 6, "tpu", "enter")
        assert "unknown device 'tpu'" in ui.text and "Recorded 20" in ui.text


@synchronous
async def test_the_form_and_the_views_work_as_in_the_other_panes():
    async with running(pane="bench", settings=LOADED) as ui:
        await ui.press("e", "tab", "foo")
        assert "✗ unknown dtype 'foo'; choose from auto, fp64, fp32, tf32, fp16, bf16, fp8 " in ui.text
        assert "esc leave form" in ui.text
        await ui.press("escape", "V")
        assert "[reference]" in ui.text
        await ui.click("roofline")
        assert "[roofline]" in ui.text


@synchronous
async def test_no_run_is_lost_to_a_later_one():
    async with running(pane="bench", settings=QUICK | LOADED) as ui:
        await ui.press("ctrl+z")
        assert "no other run" in ui.text
        await ui.press("r", "r")
        assert "Run 3 of 3" in ui.text
        await ui.press("ctrl+z", "ctrl+z")
        assert "Run 1 of 3" in ui.text and "Recorded run" in ui.text
        await ui.press("ctrl+z")
        assert "Run 3 of 3" in ui.text and "Recorded" not in ui.text


@pytest.mark.parametrize(
    ("pane", "theirs", "other"),
    [
        ("bench", {"shape": "8", "against": "a100", "view": "rates"}, {"shape": "odd", "view": "table"}),
        ("budget", {"tokens-per-second": "1M", "zero": "2", "view": "time"}, {"mfu": "10%", "view": "memory"}),
        ("train", {"dim": "8", "run": "off", "view": "napkin"}, {"dim": "", "run": "off", "view": "loss"}),
    ],
)
@synchronous
async def test_the_current_settings_put_a_pane_back(pane, theirs, other):
    async with running(pane=pane, settings=theirs) as ui:
        before, kept = ui.text, ui.app.pane.current_settings()
        await ui.app.open_pane(pane, other)
        await ui.app.open_pane(pane, kept)
        await ui.settle()
        assert ui.text == before


@synchronous
async def test_settings_are_checked_before_any_is_applied():
    async with running(pane="bench", settings=LOADED) as ui:
        before = ui.text
        for bad in ({"view": "pie"}, {"dtype": "fp33"}, {"against": "h1000"}, {"run": "maybe"}, {"compare": "no"}):
            with pytest.raises(InputError):
                await ui.app.pane.configure({"shape": "8"} | bad)
        await ui.settle()
        assert ui.text == before


@synchronous
async def test_the_selection_moves_in_every_view_and_any_gpu_can_be_the_reference():
    settings = LOADED | {"row": "fp32 512x512x512", "against": "a100"}
    async with running(pane="bench", settings=settings) as ui:
        assert "A100 MFU" in ui.text and "at its peak, 19.5 TFLOP/s" in ui.text and "Bound by compute" in ui.text
        await ui.press("v", "down")
        assert "this CPU, fp32 best" in ui.text and "(512 × 512) in fp32 oneDNN" in ui.text
        await ui.press("end")
        assert "@ a vector" in ui.text and "Bound by memory" in ui.text
        await ui.press("b")
        assert "Select a product" in ui.text
        await ui.press("V", "V")
        assert "271.2" in ui.text and "not measured here" in ui.text


@synchronous
async def test_every_view_makes_its_point_at_any_size():
    async with running((60, 18), pane="bench", settings=LOADED) as ui:
        for size in ((60, 18), (80, 18), (200, 50)):
            await ui.pilot.resize_terminal(*size)
            await ui.settle()
            for words in ("MFU", "memory-bound", "size →", "of load it does", "dense peak"):
                assert words in ui.text
                await ui.press("v")
        await ui.pilot.resize_terminal(3, 2)
        await ui.press(*"vvvvv")


@synchronous
async def test_a_saved_run_is_drawn_under_the_present_one():
    async with running((120, 40), pane="bench", settings=LOADED | {"compare": str(OTHER_CPU)}) as ui:
        assert all(words in ui.text for words in ("Saved CPU: ", "vs saved", "◇ saved run", "saved CPU, fp32 best"))
        await ui.press("c")
        assert "saved" not in ui.text
        await ui.press("c", str(OTHER_CPU), "enter", "v", "v")
        assert "◇ saved fp32" in ui.text


@synchronous
async def test_shapes_that_are_handed_over_are_shown_and_the_run_is_kept():
    async with running(pane="bench", settings=LOADED) as ui:
        await ui.app.open_pane("bench", {"shape": "8x32x48x64", "dtype": "bf16"})
        await ui.settle()
        assert "has not run yet" in ui.text and "8×32×48×64" in ui.text
        await ui.press("ctrl+z")
        assert "Recorded 20" in ui.text


@synchronous
async def test_a_lesson_leaves_the_user_s_runs_alone():
    async with running(pane="bench", settings=QUICK | {"run": "yes", "row": "1"}) as ui:
        pane, before = ui.app.pane, ui.text
        kept = pane.set_aside()
        await ui.settle()
        assert "has not run yet" in ui.text
        await ui.press("r", "r")
        pane.restore(kept)
        await ui.settle()
        assert ui.text == before and pane.unsaved_work() == "1 Bench run"


@synchronous
async def test_results_are_saved_and_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with running(pane="bench", settings=QUICK | {"run": "yes", "row": "2"}) as ui:
        assert "row 2 of 2" in ui.text
        assert ui.app.pane.unsaved_work() == "1 Bench run"
        await ui.press("ctrl+s", "enter")
        assert ui.app.pane.unsaved_work() == ""
        assert json.loads((tmp_path / "bench.json").read_text())["planned"] == 2
        await ui.press("ctrl+o", "none", "enter")
        assert "cannot read none" in ui.text and "Measured on" in ui.text
        await ui.press("ctrl+o", "bench.json", "enter")
        assert "Recorded run" in ui.text


@synchronous
async def test_ctrl_c_keeps_the_rows_so_far():
    settings = {"device": "cpu", "shape": "8..4096", "dtype": "tf32 fp64", "seconds": "600"}
    async with running(jobs=EngineClient(patience=0.5), pane="bench", settings=settings) as ui:
        await ui.pilot.press("r")
        async with asyncio.timeout(60):
            while "fp64 peak" not in ui.text:
                await asyncio.sleep(0.05)
        await ui.press("ctrl+c")
        assert "Stopped after" in ui.text and "fp64" in ui.text and "^c stops" not in ui.text


@synchronous
async def test_b_sends_the_mfu_to_budget():
    run = load_run(RECORDED)
    mfu = budget_handover(run.fastest, run, find_gpu("h100"))[0]["mfu"]
    async with running((120, 40), pane="bench", settings=LOADED) as ui:
        await ui.press("f5", "v", "f4", "b")
        assert "[F5 Budget]" in ui.text and "[overview]" in ui.text and mfu.endswith("%") and mfu in ui.text


def test_an_mfu_goes_to_budget_with_the_gpu_that_it_is_of():
    def handover(machine, rate):
        run = made_up(machine, (1000, 1000, 1000, 2e9 / rate))
        return budget_handover(run.results[0], run, find_gpu("h100"))

    assert handover(A100, 156e12)[0].items() >= {"mfu": "50%", "gpu": "A100 SXM 80GB"}.items()
    assert handover(A100, 330e12)[0]["mfu"] == "100%"
    settings, caution = handover(CPU, 989.4e9)
    assert (settings["mfu"], settings["gpu"]) == ("0.1%", "H100 SXM") and "this CPU" in caution


def test_budget_works_at_the_rate_of_the_row_whatever_its_dtype():
    run = load_run(RECORDED)
    assert len({result.case.rating for result in run.results}) > 1
    for result in run.results:
        plan = read_plan(budget_handover(result, run, find_gpu("h100"))[0])
        assert plan.mfu * plan.peak_rate == pytest.approx(result.flop_per_s, rel=0.01)


@synchronous
async def test_a_killed_engine_keeps_the_rows_and_the_variables_and_can_run_again(tmp_path):
    processes = []
    jobs = EngineClient(patience=0.5, start=lambda: processes.append(EngineProcess()) or processes[-1])
    settings = {"device": "cpu", "shape": "8..4096", "dtype": "fp64", "seconds": "600"}
    async with running(jobs=jobs, pane="bench", settings=settings) as ui:
        await ui.pilot.press("r")
        async with asyncio.timeout(60):
            while "fp64 peak" not in ui.text:
                await asyncio.sleep(0.05)
        processes[0].kill()
        await ui.settle()
        assert "The engine was killed" in ui.text
        await ui.press("ctrl+s", "ctrl+u", str(tmp_path / "rows.json"), "enter")
        assert load_run(tmp_path / "rows.json").results
        await ui.app.open_pane("bench", {"shape": "24", "seconds": "1", "run": "yes"})
        await ui.settle()
        await ui.press("ctrl+s", "ctrl+u", str(tmp_path / "again.json"), "enter")
        assert {result.case.shape.m for result in load_run(tmp_path / "again.json").results} == {24}
        await ui.press("f2", "y.sum().item()", "enter")
        assert "66.0" in ui.text

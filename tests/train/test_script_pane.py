import asyncio
import json
import signal
from functools import partial
from pathlib import Path

import pytest
import torch

from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import report_json
from tensorscope.ui.panes.train.script_process import ScriptProcess
from tests.harness import running, synchronous, without_chart
from tests.trace.conftest import profile  # noqa: F401
from tests.trace.test_fake_run import LARGE
from tests.trace.test_memory import loop
from tests.trace.test_report_file import RELEASED

LESSON = "@format 1\n# A run\n\n## Train\nLook.\n@pane train dim=8 layers=1 steps=2 device=cpu run=on\n"
ENDLESS = """\
import sys, time, torch
kept = torch.ones(1000)
print(("x" * 99 + "\\n") * 50_000)
print("[b]ready", sys.argv[1:])
time.sleep(30)
"""


@pytest.fixture
def report(profile, tmp_path):  # noqa: F811
    found = profile(loop("kept.append(out.detach())"), fake="on")
    path = tmp_path / "run.json"
    path.write_text(report_json(TraceReport(found, "train0.py")))
    return str(path)


@synchronous
async def test_a_report_has_its_chart_lines_and_source(report, assert_snapshot):
    async with running(pane="train", settings={"report": report}) as ui:
        assert_snapshot("train/report-80x24.txt", without_chart(ui.text))
        assert "v next part" in ui.text and "▾" in ui.text and "▸7 " in ui.text and "f fake" not in ui.text
        await ui.press("down")
        assert "▸7 " not in ui.text
        await ui.press("v")
        assert "held by kept" in ui.text
        await ui.press("v")
        assert "(64, 8) @ (8, 32)" in ui.text
        await ui.press("b")
        assert "64x8x32" in ui.app.pane.current_settings()["shape"]


@synchronous
async def test_a_report_that_found_a_nan_opens_on_it(profile, tmp_path):  # noqa: F811
    found = profile("torch.zeros(3, requires_grad=True).sqrt().sum().backward()", nan="on")
    (tmp_path / "run.json").write_text(report_json(TraceReport(found, "train0.py")))
    async with running(pane="train", settings={"report": str(tmp_path / "run.json")}) as ui:
        assert "[nan]" in ui.text and "no finite slope" in ui.text


@synchronous
async def test_the_releases_report_opens_and_can_be_saved(tmp_path):
    async with running(pane="train", settings={"report": str(RELEASED)}) as ui:
        assert "heads.py:3" in ui.text and "The file is not here" in ui.text
        await ui.press("ctrl+s", "ctrl+u", str(tmp_path / "again.json"), "enter")
        saved = json.loads((tmp_path / "again.json").read_text())
        assert saved["total_bytes"] == json.loads(RELEASED.read_text())["total_bytes"]


@synchronous
async def test_a_script_runs_shows_its_output_and_reports_when_stopped(tmp_path, monkeypatch, request):
    async def until(words):
        async with asyncio.timeout(100):
            while words not in ui.text:
                await asyncio.sleep(0.4)

    # As in an app that a shell has started in the background.
    request.addfinalizer(partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN)))
    monkeypatch.chdir(tmp_path)
    Path("my train.py").write_text(ENDLESS)
    async with running(pane="train", settings={"run": "off"}) as ui:
        await ui.press("s", "'my train.py", "enter")
        assert "no closing quotation" in ui.text
        await ui.press("' --steps 2")
        await ui.pilot.press("enter")
        await until("[b]ready ['--steps', '2']")
        await ui.press("ctrl+c")
        assert "stopped early" in ui.text and "✗" not in ui.text and "4,000 B  my train.py:2" in ui.text


@synchronous
async def test_a_script_that_needs_cuda_points_to_a_dry_run_which_f_starts(profile, monkeypatch):  # noqa: F811
    async def run(process, arguments, folder, printed):
        is_fake = "--fake" in arguments
        found = profile(LARGE if is_fake else "torch.cuda.init()", fake="on" if is_fake else "off")
        process.output.append(str(profile.ending))
        return TraceReport(found, "train.py", exit_code=int(not is_fake))

    monkeypatch.setattr(ScriptProcess, "run", run)
    async with running(pane="train", settings={"script": "train.py"}) as ui:
        assert torch.cuda.is_available() or ("[output]" in ui.text and "f in the app" in ui.text)
        await ui.press("f")
        assert "✓ fits: needs 21.5 GB" in ui.text


@synchronous
async def test_a_lesson_leaves_the_users_results_alone(report, tmp_path):
    (lesson := tmp_path / "lesson.txt").write_text(LESSON)
    small = {"dim": "16", "layers": "2", "steps": "5", "device": "cpu"}
    async with running(pane="train", settings=small) as ui:
        steps = ui.text
        await ui.app.open_pane("train", {"report": report})
        await ui.settle()
        script = ui.text
        await ui.app.open_pane("learn", {"lesson": str(lesson)})
        await ui.settle()
        assert "in 2 steps" in ui.text
        await ui.press("ctrl+x", "f6")
        assert ui.text.splitlines()[:-1] == script.splitlines()[:-1]
        await ui.press("s")
        assert ui.text == steps

"""The journal of typed steps, and what quitting, saving and lessons do to the user's work."""

import os
from pathlib import Path

import pytest
import torch

from tensorscope.core.steps import journal, script
from tensorscope.core.steps.journal import Journal
from tensorscope.core.steps.script import ScriptEntry
from tests.bench.conftest import brief  # noqa: F401 - a fixture
from tests.bench.test_pane import QUICK
from tests.harness import running, synchronous

LESSON = (
    "@format 1\n# Another run\nA summary.\n\n## Train\nLook.\n@pane train dim=8 layers=1 steps=2 device=cpu run=on\n"
)


@pytest.fixture(autouse=True)
def own_state(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))


def journal_of(app_number, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: app_number)
        return Journal()


def kept_in(kept):
    return [entry.code for entry in script.load(kept.path.read_text(), "")]


def test_each_app_has_its_own_file_and_old_ones_are_pruned(monkeypatch):
    journals = [journal_of(number, monkeypatch) for number in range(journal.MOST_KEPT + 3)]
    for number, each in enumerate(journals):
        each.write([ScriptEntry(f"x = {number}")])
        os.utime(each.path, (number, number))
    assert [kept_in(kept) for kept in Journal().others()] == [[f"x = {n}"] for n in range(len(journals) - 1, 2, -1)]
    journals[0].write([ScriptEntry("x = 0")])
    assert kept_in(journals[0]) == ["x = 0"]  # An app that was pruned while it ran writes its file again.


@synchronous
async def test_a_step_is_kept_before_it_runs():
    async with running(code=("x = 1",)) as ui:
        ui.app.shared.journal = kept = Journal()
        Path("j").symlink_to(kept.path)
        await ui.press("seen = [*open('j')][-1]", "enter")
        assert "seen = " in ui.app.shared.engine.context.workspace.names["seen"]
        await ui.press("ctrl+z")
        assert kept_in(kept) == ["x = 1"]


@synchronous
async def test_the_palette_offers_kept_steps_back(monkeypatch):
    journal_of(1, monkeypatch).write([ScriptEntry("k = 7001"), ScriptEntry("print([k * 3][0], '[b]')")])
    async with running(pane="budget") as ui:
        ui.app.shared.journal = Journal()
        await ui.press("ctrl+p", "recover")
        assert "2 steps, ending in print([k * 3][0], '[b]')" in ui.text
        await ui.press("enter")
        assert "Recover 2 steps?" in ui.text
        await ui.press("y")
        assert "21003" in ui.text


@synchronous
async def test_a_lesson_leaves_the_kept_steps_as_they_are():
    async with running(code=("x = 1",)) as ui:
        ui.app.shared.journal = kept = Journal()
        await ui.press("mine = 2", "enter", "f7", "enter")
        assert "mine = 2" not in [step.code for step in ui.app.shared.session.steps]
        assert kept_in(kept) == [entry.code for entry in ui.app.shared.session.own_entries()] == ["x = 1", "mine = 2"]


@synchronous
async def test_a_lesson_asks_before_it_loses_an_interrupted_loops_work():
    async with running(code=("w = torch.zeros(())", "for n in range(9): w += 1; raise KeyboardInterrupt")) as ui:
        await ui.press("f7", "enter")
        assert "its work would be lost" in ui.text
        await ui.press("escape")
        assert ui.app.shared.engine.context.workspace.names["w"] == 1


@synchronous
async def test_a_lesson_leaves_the_users_train_results_alone():
    Path("lesson.txt").write_text(LESSON)
    async with running(pane="train", settings={"dim": "16", "layers": "2", "steps": "5", "device": "cpu"}) as ui:
        before = ui.text
        await ui.app.open_pane("learn", {"lesson": "lesson.txt"})
        await ui.settle()
        assert "in 5 steps" in before and "in 2 steps" in ui.text
        await (await ui.app.pane_named("learn")).tour.go(None)
        await ui.press("f6")
        assert ui.text == before


@synchronous
async def test_a_journal_that_cannot_be_written_is_said_once(folder):
    (folder / "state").write_text("in the way")
    async with running() as ui:
        ui.app.shared.journal = Journal()
        await ui.press("a = 1", "enter", "b = 2", "enter")
        assert ui.text.count("cannot keep") == 1
        assert ui.app.shared.session.steps[-1].code == "b = 2"


@pytest.mark.usefixtures("brief")
@synchronous
async def test_quitting_warns_about_unsaved_bench_results():
    async with running(pane="bench", settings=QUICK | {"run": "yes"}) as ui:
        await ui.press("f2", "ctrl+q")
        assert "You have not saved 1 Bench run" in ui.text
        await ui.press("escape")
        assert ui.app.is_running and "not saved" not in ui.text


@synchronous
async def test_saving_warns_of_lost_comments_and_refuses_what_is_precious():
    Path("mine.py").write_text(written := "import torch  # my notes\nrows = open('rows.txt').read()\n")
    Path("rows.txt").write_text("data")
    torch.save({"w": torch.ones(2)}, "model.pt")
    before = Path("model.pt").read_bytes()
    async with running((120, 40), file="mine.py") as ui:
        await ui.press("ctrl+s", "ctrl+u", "mine.py", "enter")
        assert "Its comments and layout will be lost" in ui.text
        await ui.press("escape", "ctrl+s", "ctrl+u", "model.pt", "enter", "ctrl+s", "ctrl+u", "rows.txt", "enter")
        assert "would replace a tensor" in ui.text and "an input of" in ui.text
        await ui.press("ctrl+s", "ctrl+u", "ours.py", "enter", "ctrl+s", "ctrl+u", "ours.py", "enter")
        assert "ours.py exists" in ui.text and "comments" not in ui.text
    assert (Path("mine.py").read_text(), Path("model.pt").read_bytes()) == (written, before)


@pytest.mark.parametrize("words", ["trace --report {} run.py", "bench --save {}", "screenshot {} run.py"])
def test_a_command_checks_its_output_before_it_works(cli, words):
    Path("run.py").write_text("open('ran', 'w')\n")
    torch.save({"w": torch.ones(2)}, "model.txt")
    for target, cause in (("model.txt", "would replace a tensor file"), ("absent/out.txt", "no folder")):
        done = cli(*words.format(target).split())
        assert (done.code, done.out, cause in done.err) == (2, "", True), done.err
    assert not Path("ran").exists() and torch.load("model.txt")["w"].sum() == 2


@synchronous
async def test_help_at_the_prompt_opens_our_help():
    async with running() as ui:
        count = len(ui.app.shared.session.steps)
        await ui.press("help", "enter")
        assert (type(ui.app.screen).__name__, len(ui.app.shared.session.steps)) == ("HelpScreen", count)

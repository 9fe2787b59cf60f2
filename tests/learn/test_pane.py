import tempfile
from pathlib import Path

import pytest
from textual import events

from tensorscope.learn import library
from tests.app.test_frame import burst
from tests.harness import SIZES, running, synchronous
from tests.learn.test_format import SAMPLE


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    """The engine is in this process, and a lesson changes its working folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def at(step, **options):
    return running(pane="learn", settings={"lesson": str(step)}, **options)


def codes(ui):
    return [step.code for step in ui.app.shared.session.steps]


@pytest.mark.parametrize("size", SIZES)
@synchronous
async def test_snapshot(size, assert_snapshot):
    async with at("views:4", size=size) as ui:
        assert ui.app.pane.size.height >= 16
        assert_snapshot(f"learn/{size[0]}x{size[1]}.svg", ui.svg)


@synchronous
async def test_the_list_starts_a_lesson_at_a_step(assert_snapshot):
    async with running(pane="learn") as ui:
        await ui.press(*["down"] * 5, "right", "down")
        assert_snapshot("learn/lessons.txt", ui.text)
        await ui.press("enter")
        assert "views:2 of" in ui.text


@synchronous
async def test_the_steps_can_be_drawn_before_they_have_followed_the_list():
    async with running(pane="learn", size=(80, 24)) as ui:
        await ui.press(*["down"] * 5)
        lessons, steps = ui.app.pane.query("Choices")
        lessons.action_move(-1)
        steps.redraw()
        steps.get_content_height(steps.size, steps.size, 38)
        await ui.press("enter")
        assert "strides:1 of" in ui.text


@synchronous
async def test_a_step_looks_the_same_by_every_way_to_it():
    async with at("strides:4") as ui:
        direct = ui.svg
        await ui.press("pageup", "pagedown")
        assert ui.svg == direct
        await ui.press("ctrl+n", "ctrl+l")
        assert ui.svg == direct
        await ui.press("x.zero_()", "enter", "escape", "right", "f5")
        assert "^g reset step" in ui.text
        await ui.press("ctrl+g")
        assert ui.svg == direct


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ("b a enter", "✓ Right: view."),
        ("a b enter", "✗ Answer: view."),
        ("a pagedown", "✓ Right: view."),
        ("a backspace pagedown", "│ Answer: view."),
    ],
)
@synchronous
async def test_a_prediction_runs_nothing_until_it_is_answered(keys, verdict):
    async with at(f"{SAMPLE}:2") as ui:
        *marks, last = keys.split()
        await ui.press("enter", *marks)
        assert "Predict." in ui.text and len(codes(ui)) == 1
        await ui.press(last)
        assert f"{verdict} Only the shape changed, to (2, 3)." in ui.text
        await ui.press("b = 1", "enter")
        assert codes(ui)[1:] == ["y = x.squeeze()", "b = 1"]


@pytest.mark.parametrize("code", ["x[:, ::2].stride()", "abs(x)", "d = 1", "q = 2", "2 * x"])
@synchronous
async def test_code_typed_during_a_prediction_arrives_whole_and_answers_nothing(code):
    async with at("strides:5") as ui:
        await burst(ui, list(code), "enter")
        assert codes(ui)[-1] == code and "Predict." in ui.text and "^g back to the question" in ui.text
        await ui.press("ctrl+g", "c")
        assert "[c] (4, 2)" in ui.text and "enter answer (c)" in ui.text
        ui.app.post_message(events.Paste(" = 3"))
        await ui.settle()
        await ui.press("enter")
        assert codes(ui)[-1] == "c = 3"


@synchronous
async def test_a_task_says_what_is_missing_without_giving_its_solution_away():
    async with at("strides:6") as ui:
        for code, reason in (
            ("x.t()", "There is no t."),
            ("t = x", "t.stride() is (4, 1)."),
            ("t = x.clone().t()", "shares(t, x) is False."),
            ("t = 3", "The check gives AttributeError"),
        ):
            await ui.press(code, "enter")
            assert f"Not yet. {reason}" in ui.text
        await ui.app.open_pane("learn", {"lesson": "napkin:4"})
        await ui.press("days = gpus / 256", "enter")
        assert "Not yet. days is [1, 4, 16, 64]." in ui.text and "work / one_day" not in ui.text


@synchronous
async def test_the_fields_of_other_panes_come_back(tmp_path):
    panes = ("dtypes dtype=int8 times=3", "budget model=5B", "train dim=8", "bench seconds=1")
    (path := tmp_path / "all.txt").write_text("@format 1\n# T\n" + "".join(f"## S\nText.\n@pane {p}\n" for p in panes))
    mine = {
        "dtypes": {"dtype": "fp16", "value": "0x3c01", "source": "y[1]", "bit": "4", "step": "2", "view": "bits"},
        "budget": {"model": "llama-3-8b", "gpus": "8", "view": "memory"},
    }
    async with running() as ui:
        before = {}
        for name, settings in mine.items():
            await ui.app.open_pane(name, settings)
            await ui.settle()
            before[name] = ui.text
        await ui.app.open_pane("learn", {"lesson": str(path)})
        await ui.press(*["pagedown"] * len(panes))
        assert "[F7 Learn]" in ui.text and ui.app.pane.has_focus_within
        for name, text in before.items():
            await ui.app.open_pane(name, {})
            await ui.settle()
            assert ui.text == text
        assert (await ui.app.pane_named("bench")).current_settings()["seconds"] != "1"


@synchronous
async def test_an_edited_file_is_read_again(tmp_path):
    head = "@format 1\n# T\n## One\nFirst.\n"
    (path := tmp_path / "mine.txt").write_text(head + "## Two\nOld {n}.\n\n    n = 1\n")
    async with at(f"{path}:2") as ui:
        path.write_text(head + "## Two\nNew {n}.\n\n    n = 2\n")
        await ui.press("ctrl+g")
        assert "New 2." in ui.text
        path.write_text(head + "@nonsense\n")
        await ui.press("ctrl+g")
        assert "New 2." in ui.text and "line 5" in ui.text
        path.write_text(head)
        await ui.press("ctrl+g")
        assert "mine:1 of 1" in ui.text


@synchronous
async def test_a_tall_window_previews_the_code_but_no_solution():
    async with running((200, 50), pane="learn") as ui:
        await ui.press("right", "down", "down", "down")
        assert "one_day = rate / 1024" in ui.text and "days = work" not in ui.text and ui.text.count("▸") == 1


@synchronous
async def test_a_task_is_checked_against_the_workspace():
    async with at(f"{SAMPLE}:3") as ui:
        await ui.press("z = y.view(7)", "enter")
        assert "Not yet." in ui.text and "F7 output" in ui.text
        await ui.press("f7")
        assert "is invalid for input" in ui.text
        await ui.press("enter", "z = y[..., None].clone()", "enter")
        assert "Not yet." in ui.text
        await ui.press("z = y.view(2, 3, 1)", "enter")
        assert "✓ Solved. Its strides are (3, 1, 1)." in ui.text and codes(ui)[-1] == "z = y.view(2, 3, 1)"
        await ui.press("pagedown")
        assert "IndexError" in ui.text and codes(ui)[2:] == ["z = y.unsqueeze(-1)", "x.squeeze(5)"]


@synchronous
async def test_without_a_gpu_a_step_says_so_and_the_end_leads_to_the_list():
    async with at(f"{SAMPLE}:5") as ui:
        if ui.app.shared.session.device != "cuda":
            assert "needs a GPU: none here" in ui.text and "0.1 as float16" in ui.text
        await ui.press("pagedown")
        assert "[F7 Learn]" in ui.text and "▸format-1" in ui.text and "pgdn" not in ui.text


@synchronous
async def test_files_stay_in_a_temporary_folder_and_the_users_steps_come_back(tmp_path):
    async with at("data:5", code=("mine = torch.randn(3)",)) as ui:
        assert codes(ui)[-1].startswith("np.save")
        await ui.press("seen = []", "enter", "seen.append(tokens.tofile('more.bin'))", "enter", "ctrl+z")
        assert len(ui.app.screen_stack) == 1, "undo asked before running the lesson's own writes again"
        assert sorted(path.name for path in tmp_path.glob("*/work/*")) == ["tokens.bin", "tokens.npy"]
        await ui.press("ctrl+x")
        assert codes(ui) == ["mine = torch.randn(3)"] and Path.cwd() == tmp_path and not list(tmp_path.iterdir())
        await ui.press("f2")
        assert "mine · float32 (3,)" in ui.text
        await ui.press("f7", "enter")
        assert "data:5 of" in ui.text
    assert not list(tmp_path.iterdir())


@synchronous
async def test_a_burst_of_keys_runs_on_into_the_next_lesson_and_back():
    last = len(library.built_in("strides").steps)
    async with at(f"strides:{last}") as ui:
        for _ in range(4):
            ui.app.main_screen.action_guide("forward")
        await ui.settle()
        assert "views:2 of" in ui.text and "Answer: view." in ui.text and len(codes(ui)) == 3
        await ui.press(*["pageup"] * 3)
        assert "next lesson: views" in ui.text


@synchronous
async def test_the_keys_are_listed_only_during_a_lesson_and_dialogs_keep_theirs():
    async with at("views:1") as ui:
        assert "pgdn next" in ui.text.splitlines()[-1]
        titles = [command.title for command in ui.app.get_system_commands(ui.app.screen)]
        assert any(title.startswith("Leave the lesson") for title in titles)
        await ui.press("f1")
        assert "set this step up again" in ui.text
        await ui.press("pagedown", "escape")
        assert "views:1 of" in ui.text
        await ui.press("ctrl+x", "f1")
        assert "set this step up again" not in ui.text


@synchronous
async def test_a_teachers_text_stays_text_and_a_mistake_shows_its_line(tmp_path):
    (path := tmp_path / "mine.txt").write_text("@format 1\n# [b]T\n## x[i==1]\n[red]a\x1b[2J {nothing}\n")
    async with at(path) as ui:
        assert "x[i==1]" in ui.text and r"[red]a\x1b[2J ?" in ui.text and "mine.txt, line 4" in ui.text


@synchronous
async def test_no_size_is_too_small_to_survive():
    async with at("parameters:7") as ui:
        for size in ((1, 1), (20, 8), (60, 18), (200, 50), (80, 24)):
            await ui.pilot.resize_terminal(*size)
            await ui.settle()
        assert "class Cruncher" in ui.text and "(c) 8,256" in ui.text

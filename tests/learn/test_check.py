import random
import tempfile

import numpy as np
import pytest
import torch

from tensorscope.engine.router import Context, answer
from tensorscope.learn import library
from tensorscope.protocol.learn import Evaluate, Expression
from tensorscope.protocol.session import Reset, RunStep
from tests.learn.test_format import SAMPLE

WRONG = """\
@format 1
# Wrong
## Claims
{nothing} and {x.sum()}
    x = torch.ones(2)
    1 / 0
@claim x.sum() == 3
@claim x == 1
@claim x.add_(1).sum() == 4
@pane tensor show=y
## Settings
text
    x + 1
@fails
@pane budget gpus=many
## A key
text
@pane train lair=3
## Done already
text
@task x.sum() == 2
@reveal
text
## No solution
text
@task x.sum() == 6
@reveal
text
    x = x * 2
## No such choice
text
@choices 1 | 2
@answer {x.sum()}
@reveal
text
## A crash
text
    __import__("os")._exit(3)
"""


def test_every_built_in_lesson_holds_fits_and_leaves_no_file(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    done = cli("learn", "--check", "--json")
    assert [lesson["name"] for lesson in done.json["lessons"]] == list(library.NAMES)
    for lesson in done.json["lessons"]:
        crowded = [note for note in lesson["notes"] if "GPU" not in note["message"]]
        assert (lesson["failures"], crowded) == ([], []), lesson["name"]
        assert lesson["claims"] >= 8
    assert done.code == 0 and not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_the_devices_lesson_holds_on_a_gpu(cli):
    (lesson,) = cli("learn", "devices", "--check", "--json").json["lessons"]
    assert lesson["failures"] == []


@pytest.mark.parametrize("name", library.NAMES)
def test_each_lesson_asks_sets_a_task_and_has_code_that_fits(name):
    steps = library.built_in(name).steps
    assert {"predict", "task"} <= {step.kind for step in steps}
    scenes = [scene for step in steps for gpu in (True, False) for scene in step.scenes(gpu)]
    assert max(len(line) for scene in scenes for each in scene.statements for line in each.code.split("\n")) <= 73


def test_the_check_finds_each_kind_of_mistake(cli, tmp_path):
    (path := tmp_path / "wrong.txt").write_text(WRONG)
    done = cli("learn", path, "--check", "--json")
    found = {failure["line"]: failure["message"] for failure in done.json["lessons"][0]["failures"]}
    expected = {
        4: "NameError", 6: "ZeroDivisionError", 7: "is false", 8: "not True or False", 9: "would change",
        10: "no tensor named", 13: "did not fail", 15: "gpus", 18: "unknown setting", 21: "already done",
        26: "after its solution", 33: "none of the choices", 38: "EngineLost",
    }  # fmt: skip
    assert done.code == 1 and found.keys() == expected.keys()
    assert [line for line, words in expected.items() if words not in found[line]] == []


def test_listing(cli):
    assert [lesson["name"] for lesson in cli("learn", "--list", "--json").json["lessons"]] == list(library.NAMES)
    assert "  3  Put it back  task" in cli("learn", SAMPLE, "--list").out


@pytest.fixture
def evaluate():
    context = Context()
    answer(Reset(), context)
    for number, code in enumerate(["w = torch.ones(2, 3, requires_grad=True)", "x = torch.ones(2, 3)"], 1):
        answer(RunStep(code, number), context)
    return lambda code, spec="": answer(Evaluate((Expression(code, spec),)), context)[0]


@pytest.mark.parametrize(
    ("code", "spec", "text"),
    [
        ("x.shape", "", "(2, 3)"),
        ("x[0].stride()", "", "(1,)"),
        ("x[0] / 3", "", "[0.333, 0.333, 0.333]"),
        ("x.dtype", "", "float32"),
        ("8256", "", "8,256"),
        ("6 * 70e9 * 15e12", "", "6.3e24"),
        ("x.nbytes", "bytes", "24 B"),
        ("x.sum() > 9", "yes", "no"),
        ("w.mean()", ".1%", "100.0%"),
        ("last.effect, shares(x, x.T), shares(x, w), raises(lambda: x.view(5))", "", "(new, True, False, True)"),
        ("near(x[0], [1, 1, 1.0001]), near(x[0], 1), near(1.01, 1)", "", "(True, False, False)"),
    ],
)
def test_how_values_are_written(evaluate, code, spec, text):
    assert evaluate(code, spec).text == text


def test_evaluating_leaves_no_trace(evaluate):
    def generators():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = generators()
    assert not evaluate("torch.rand(1), np.random.rand(), __import__('random').random(), (x := 0)").error
    for code in ("x[0].zero_()", "x.t_()", "w.sum().backward()", "raises(lambda: x.add_(1))"):
        assert "would change the workspace" in evaluate(code).error
    assert generators() == before
    assert evaluate("x.shape == (2, 3) and x.sum() == 6 and w.grad is None").truth

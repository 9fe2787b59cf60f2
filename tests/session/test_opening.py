"""Notebooks, a script's arguments and trace reports, as the command line opens them."""

import cProfile
import json
import pstats
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from tensorscope.cli import app
from tensorscope.core.errors import InputError
from tensorscope.core.steps import notebook, script, statements
from tensorscope.session import StepSource
from tests.harness import running, synchronous

REPORT = {"schema": 1, "total_bytes": 0, "rank": None, "exit_code": 0, "copies": [], "warnings": [], "notes": []}


def write_notebook(*sources, **top):
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True), "outputs": []} for source in sources]
    cells.insert(0, {"cell_type": "markdown", "source": ["# Title"]})
    Path("n.ipynb").write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4} | top))
    return Path("n.ipynb")


@pytest.fixture
def startup_of(cli, monkeypatch):
    def parse(*words):
        opened = []
        monkeypatch.setattr(app, "open_app", lambda startup: opened.append(startup) or 0)
        assert cli(*words).code == 0
        return opened[0]

    return parse


@synchronous
async def test_a_notebooks_code_cells_run_as_steps(user):
    path = write_notebook(
        "%matplotlib inline\n!touch ran\nx = torch.zeros(3, 5)",
        "%%bash\ntouch ran",
        "%%time\ny = x.t()",
        "if True:\n    %env A=1\n%time z = y.contiguous()\ntorch.zeros?",
        "n = (7\n%5)",
        "display(z.stride(), n)",
    )
    assert (await user.open(path)).output == "(3, 1)\n2"
    assert not any(step.error for step in user.session.steps) and not Path("ran").exists()
    assert "left out what only IPython runs: %matplotlib inline, !touch ran" in user.told[0]


def test_a_notebook_is_traced(folder):
    write_notebook("%matplotlib inline\nimport torch\nx = torch.zeros(3, 5)", "y = x.t().contiguous()")
    done = subprocess.run([sys.executable, "-m", "tensorscope", "trace", "--json", "n.ipynb"], capture_output=True)
    (copy,) = json.loads(done.stdout)["copies"]
    assert (copy["code"], copy["bytes"]) == ("y = x.t().contiguous()", 60)
    assert b"%matplotlib inline" in done.stderr


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        ({"cells": 3}, "no list of cells"),
        ({"cells": [{"cell_type": "code", "source": [1]}]}, "cell 1 is neither"),
        ({"cells": [{"cell_type": "raw"}] * (notebook.MOST_CELLS + 1)}, "10,000 cells, which is the limit"),
        ({"metadata": {"kernelspec": {"language": "julia"}}}, "in julia, not Python"),
        ({"worksheets": []}, "before 2015"),
    ],
)
def test_a_notebook_is_refused_with_the_cause(folder, top, cause):
    with pytest.raises(InputError, match=cause):
        StepSource.of_file(write_notebook(**top))


def test_a_huge_notebook_is_refused_unread(folder):
    with write_notebook("#" * 10_000).open("r+b") as file:
        file.truncate(notebook.LARGEST_NOTEBOOK + 1)
    with pytest.raises(InputError, match="over 200 MB"):
        StepSource.of_file(Path("n.ipynb"))


@pytest.mark.parametrize(
    ("code", "limit"), [("x\n" * 20_001, "20,000 lines"), ("#" * 2_000_001, "2 MB")], ids=["lines", "bytes"]
)
def test_a_notebook_with_too_much_code_is_refused(folder, code, limit):
    with pytest.raises(InputError, match=f"over {limit} of code"):
        StepSource.of_file(write_notebook(code))


def test_brackets_that_never_close_are_not_searched_for_ever(folder, monkeypatch):
    parse, parsed = statements.parse, []
    monkeypatch.setattr(statements, "parse", lambda code: parsed.append(code) or parse(code))
    assert len(StepSource.of_file(write_notebook("f(\n" * 1000)).entries) == 1000
    assert len(parsed) < 4000


def test_a_damaged_notebook_gives_steps_or_a_message(folder):
    chance, outcomes = random.Random(0), set()
    whole = write_notebook("%%time\nx = [1,\n 2]", "for a in x:\n    !ls\n    a?", "y = %pwd").read_text()
    pieces = [*'"[]{},:%!? \0é', "\\n", "\\ud800", "\\u0000", "null", "1e999", '"source"', "[" * 3000, ""]
    for _ in range(400):
        at = chance.randrange(len(whole))
        Path("n.ipynb").write_text(whole[:at] + chance.choice(pieces) + whole[at + chance.randrange(3) :])
        try:
            script.dump(StepSource.of_file(Path("n.ipynb")).entries)
            outcomes.add("steps")
        except InputError as error:
            assert "n.ipynb" in str(error)
            outcomes.add("message")
    assert outcomes == {"steps", "message"}


@pytest.mark.parametrize("line", ["a " * 200_000, "a" * 400_000 + " ?", "!x" + " " * 400_000 + "y", "a, " * 100_000])
def test_a_long_line_that_is_not_python_is_read_at_once(folder, line):
    assert notebook.read_notebook(write_notebook(line + "\n)")).cells[0].endswith(")")


@synchronous
async def test_a_script_is_given_its_arguments_again_after_undo(user, startup_of):
    Path("train.py").write_text("import sys\nx = torch.zeros(int(sys.argv[1]))\nseen = sys.argv[:]\n")
    user.session.enter(StepSource.of_startup(startup_of("train.py", "3", "-c", "x += 1", "--", "--lr", "it's")))
    await user.session.work()
    await user.undo()
    assert await user.printed("seen, x.tolist()") == """['train.py', '3', '--lr', "it's"] [0.0, 0.0, 0.0]"""


def test_arguments_that_fit_nothing_are_refused(cli, folder):
    Path("train.py").touch()
    Path("w.npy").write_bytes(b"\x93NUMPY")
    assert "a script's own go after --" in cli("show", "train.py", "--lr", "3").err
    assert "only a script takes arguments" in cli("show", "w.npy", "3").err


@synchronous
async def test_a_step_that_touches_no_tensor_looks_at_none(user):
    async def calls(count):
        save_file({f"layers.{n}.w": torch.ones(1) for n in range(count)}, "many.safetensors")
        await user.open(Path("many.safetensors"))
        await user.enter(*steps)
        with cProfile.Profile() as profile:
            await user.enter(*steps)
        return pstats.Stats(profile).total_calls

    steps = ("import time", "print(time.perf_counter())", "items = [1]", "items.append(2)", "def f(): pass", "f()")
    assert await calls(1000) < 1.05 * await calls(10)


@synchronous
async def test_a_trace_report_opens_in_the_train_pane(folder, startup_of):
    Path("report.json").write_text(json.dumps(REPORT))
    startup = startup_of("report.json")
    assert (startup.file, startup.pane, startup.settings) == (None, "train", {"report": "report.json"})
    async with running() as ui:
        await ui.press("ctrl+o", "report.json", "enter")
        assert type(ui.app.pane).__name__ == "TrainPane"

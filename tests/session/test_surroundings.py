"""The working folder, other threads, a full disk and odd text."""

import os
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tensorscope.core.errors import EngineLost
from tensorscope.engine.tensor.run.capture import holding_back_output
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.launch import process
from tensorscope.launch.client import EngineClient
from tensorscope.protocol.session import Reset
from tests.harness import running, synchronous

TENSORSCOPE = [sys.executable, "-m", "tensorscope"]


def test_the_working_folder_is_for_the_users_imports_alone(folder):
    for name in ("secrets", "profile", "random", "json", "pathlib", "torch", "numpy", "rich"):
        Path(f"{name}.py").write_text("open('ran', 'w')\n")
    Path("helper.py").write_text("WIDTH = 7001\n")
    steps = ["import helper", "torch.optim.SGD([torch.ones(1)])", "np.random.default_rng()", "print(helper.WIDTH)"]
    done = subprocess.run([*TENSORSCOPE, "show", "-c", "\n".join(steps)], capture_output=True, text=True)
    assert (done.returncode, done.stderr, Path("ran").exists()) == (0, "", False)
    assert "7001" in done.stdout


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("import nothing_so_named", "status 1. Its last output was “ModuleNotFoundError: No module named"),
        ("import os; os.abort()", r"crashed \(Abort"),
        ("import os; os.kill(os.getpid(), 9)", "killed from outside"),
    ],
)
@synchronous
async def test_an_engines_death_gives_its_cause(monkeypatch, program, cause):
    monkeypatch.setattr(process, "python_running", lambda *args: [sys.executable, "-c", program])
    with closing(EngineClient()) as engine, pytest.raises(EngineLost, match=cause):
        await engine.ask(Reset())


def test_what_another_thread_prints_waits_for_explore_to_end(monkeypatch, capfd):
    monkeypatch.setattr(os, "isatty", lambda descriptor: True)
    turn, done = threading.Event(), threading.Event()

    def chatter():
        turn.wait()
        print("from the loader", flush=True)
        print("logged", file=sys.__stderr__, flush=True)
        done.set()

    threading.Thread(target=chatter, daemon=True).start()
    workspace = Workspace({"turn": turn, "done": done})
    with holding_back_output():
        assert workspace.run("print('mine', turn.set() or done.wait())", 1).output == "mine True"
        os.write(2, b"from C\n")
        assert capfd.readouterr() == ("", "")
    assert capfd.readouterr().out == "from the loader\nlogged\nfrom C\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_behind_stdout_gives_a_message():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*TENSORSCOPE, "budget"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "tensorscope: cannot write the output: No space left on device\n")


@synchronous
async def test_any_text_gives_valid_svg():
    code = r"print('<b>&]]>\x00\x0b\x1b[31m\ud800\ufffe\uffff end')"
    async with running(code=(code, "'\ufffe\uffff'")) as ui:
        assert "<b>&]]>" in "".join(ElementTree.fromstring(ui.svg.encode()).itertext())

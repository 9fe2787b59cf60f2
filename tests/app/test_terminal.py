"""The installed program in a real pseudo-terminal."""

import signal
import sys
import time

import psutil
import pytest

from tests.app.terminal import Terminal

APP = [sys.executable, "-m", "tensorscope"]
CTRL_C, CTRL_Q, F8, LEFT, BACKSPACE = "\x03", "\x11", "\x1b[19~", "\x1b[D", "\x7f"
F1 = "\x1bOP"
LEAVE_FULL_SCREEN = b"\x1b[?1049l"
PROGRAM = """
import random, signal, torch, tensorscope

def train():
    weight = torch.arange(6.).view(2, 3)
    alias = weight.t()
    state = lambda: (torch.get_rng_state().tolist(), random.getstate(), torch.is_grad_enabled(), signal.getsignal(2))
    before = state()
    {stop}
    print("back", weight.sum().item(), state() == before)

train()
"""


def assert_all_end(processes):
    def living():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 10
    while living() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes and not living()


def test_keys_in_one_burst_before_torch_loads_then_silence_then_a_clean_exit():
    with Terminal(APP) as app:
        app.expect("Tensor")
        app.send(f"n = 19{BACKSPACE}3{LEFT}2\rprint(n * 1001)\rwhile True: pass\r")
        app.expect("123123")
        app.expect("running…")
        app.send(CTRL_C)
        app.expect("Interrupted")
        app.drain(0.7)
        assert not app.read(1)
        engines = psutil.Process(app.child.pid).children(recursive=True)
        app.send(CTRL_Q)
        assert app.wait() == 0
        assert LEAVE_FULL_SCREEN in app.output
        assert_all_end(engines)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_app(number):
    with Terminal([*APP, "-c", "print(7 * 11111)", "-c", "while True: pass"]) as app:
        app.expect("77777")
        processes = [psutil.Process(app.child.pid), *psutil.Process(app.child.pid).children(recursive=True)]
        app.child.kill(number)
        app.drain(0.5)
        assert_all_end(processes)
        assert LEAVE_FULL_SCREEN in app.output or number != signal.SIGTERM


def test_a_terminal_without_unicode_gets_ascii():
    with Terminal(APP, PYTHONIOENCODING="ascii", NO_COLOR="1", TERM="xterm", COLORTERM="") as app:
        app.expect("y[0, 0]-->0 + 0*1")
        app.send("\x10")
        app.drain(0.5)
        assert app.output.isascii()


@pytest.mark.parametrize("stop", ["tensorscope.explore()", "breakpoint()"])
def test_explore_from_a_script_and_from_pdb(tmp_path, stop):
    (tmp_path / "train.py").write_text(PROGRAM.format(stop=stop))
    with Terminal([sys.executable, str(tmp_path / "train.py")]) as app:
        if stop == "breakpoint()":
            app.expect("(Pdb)")
            app.send("tensorscope.explore()\r")
        app.expect("overlaps alias")
        app.send("torch.randn(9); torch.set_grad_enabled(False); alias.zero_()\r")
        app.expect("WriteRefused")
        app.send("while True: pass\r")
        app.expect("running…")
        app.drain(0.3)
        app.send(CTRL_C)
        app.expect("Interrupted")
        app.send(F8)
        app.expect("may now change")
        app.send("alias[1, 0] = 101\r")
        app.expect("101*")
        app.send(CTRL_Q)
        if stop == "breakpoint()":
            while not app.output.rstrip().endswith(b"(Pdb)"):
                assert app.read(30)
            # Continuing installs pdb's own signal handler, so the state is compared first.
            app.send('print("back", weight.sum().item(), state() == before)\rcontinue\r')
        assert app.wait() == 0
        assert b"back 115.0 True" in app.output


@pytest.mark.parametrize("killed", [False, True])
def test_unsaved_steps_outlive_the_app(tmp_path, killed):
    with Terminal(APP, XDG_STATE_HOME=str(tmp_path)) as app:
        app.expect("y reads")
        app.send("kept = y[1:]\r")
        app.expect("kept · ")
        app.child.kill(signal.SIGKILL) if killed else app.send(CTRL_Q)
        app.wait()
    (journal,) = tmp_path.glob("tensorscope/steps/*.py")
    assert killed or journal.name.encode() in app.output
    assert journal.read_text().endswith("kept = y[1:]\n")


def test_explore_follows_a_resize_after_readline_has_exported_the_size():
    program = "import torch, tensorscope; tensorscope.explore(x=torch.eye(3))"
    with Terminal([sys.executable, "-c", program], COLUMNS="100", LINES="30") as app:
        app.expect("Storage S1")
        app.child.setwinsize(10, 40)
        assert app.expect("40×10")


def test_small_updates_add_up_to_a_full_repaint():
    with Terminal([*APP, "-c", "x = torch.arange(4000).view(2, 40, 50).mT"], (120, 40)) as app:
        app.expect("x[0, 0, 0]")
        app.send("\x1b")
        app.expect("transpose")
        for key in "zjjlll]" + "l" * 20 + "kh":
            app.send(key)
            app.drain(0.02)
        app.expect("x[1, 1, 22]")
        app.drain(0.5)
        patched = app.cells
        for words in ("Type Python with", "x[1, 1, 22]"):
            app.send(F1)
            app.expect(words)
        deadline = time.monotonic() + 10
        while app.cells != patched and time.monotonic() < deadline:
            app.read(0.1)
        assert app.cells == patched

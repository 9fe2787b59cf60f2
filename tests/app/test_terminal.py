"""The installed program in a real pseudo-terminal."""

import signal
import sys
import time

import psutil

from tests.app.terminal import Terminal

APP = [sys.executable, "-m", "tensorscope"]
CTRL_C, CTRL_Q, F8, LEFT, BACKSPACE = "\x03", "\x11", "\x1b[19~", "\x1b[D", "\x7f"
F1, CTRL_P = "\x1bOP", "\x10"
LEAVE_FULL_SCREEN = b"\x1b[?1049l"
PROGRAM = """
import random, signal, torch, tensorscope

def train():
    weight = torch.arange(6.).view(2, 3)
    alias = weight.t()
    state = lambda: (torch.get_rng_state().tolist(), random.getstate(), torch.is_grad_enabled(), signal.getsignal(2))
    before = state()
    tensorscope.explore()
    print("back", weight.sum().item(), state() == before)
    breakpoint()
    return weight

train()
"""


def assert_all_end(processes):
    def living():
        return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]

    deadline = time.monotonic() + 10
    while living() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes and not living()


def start_an_endless_step(app):
    app.send("while True: pass\r")
    app.expect("running")


def assert_no_process_outlives(app, number):
    processes = [psutil.Process(app.child.pid), *psutil.Process(app.child.pid).children(recursive=True)]
    app.child.kill(number)
    app.wait()
    assert_all_end(processes)


def test_keys_in_one_burst_before_torch_loads_then_silence_then_a_clean_exit(tmp_path):
    with Terminal(APP, XDG_STATE_HOME=str(tmp_path)) as app:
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
    (journal,) = tmp_path.glob("tensorscope/steps/*.py")
    assert journal.name.encode() in app.output and "n = 123\n" in journal.read_text()


def test_a_killed_app_leaves_its_unsaved_steps_and_no_process(tmp_path):
    with Terminal(APP, XDG_STATE_HOME=str(tmp_path)) as app:
        app.expect("y reads")
        app.send("kept = y[1:]\r")
        app.expect("kept · ")
        start_an_endless_step(app)
        assert_no_process_outlives(app, signal.SIGKILL)
    (journal,) = tmp_path.glob("tensorscope/steps/*.py")
    assert "kept = y[1:]\n" in journal.read_text()


def test_a_terminal_without_unicode_gets_ascii_and_is_restored_after_sigterm():
    with Terminal(APP, PYTHONIOENCODING="ascii", NO_COLOR="1", TERM="xterm", COLORTERM="") as app:
        app.expect("y[0, 0]-->0 + 0*1")
        for key, words in ((CTRL_P, "Search for"), ("\x1b", "y reads")):
            app.send(key)
            app.expect(words)
        app.drain(0.3)
        start_an_endless_step(app)
        assert_no_process_outlives(app, signal.SIGTERM)
        assert app.output.isascii() and LEAVE_FULL_SCREEN in app.output


def test_small_updates_add_up_to_a_full_repaint_and_a_hang_up_ends_all():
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
        app.send("\r")
        start_an_endless_step(app)
        assert_no_process_outlives(app, signal.SIGHUP)


def test_explore_from_a_script_and_from_pdb(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    # readline exports the size, and then the app must not go by it.
    with Terminal([sys.executable, str(tmp_path / "train.py")], COLUMNS="100", LINES="30") as app:

        def quit_to_pdb():
            app.send(CTRL_Q)
            while not app.output.rstrip().endswith(b"(Pdb)"):
                assert app.read(30)

        def change_the_state_and_interrupt():
            app.expect("overlaps alias")
            app.send("torch.randn(9); torch.set_grad_enabled(False); alias.zero_()\r")
            app.expect("WriteRefused")
            app.send("__import__('time').sleep(99)\r")
            app.expect("running")
            app.drain(0.3)
            app.send(CTRL_C)
            app.expect("Interrupted")

        change_the_state_and_interrupt()
        app.send(F8)
        app.expect("may now change")
        app.send("alias[1, 0] = 101\r")
        app.expect("101*")
        quit_to_pdb()
        assert b"back 115.0 True" in app.output

        app.send("print('\\x1b[2J' + 'CLEAR'.lower()); tensorscope.explore()\r")
        while b"clear" not in app.output:  # pyte has no second screen, and so still shows the first visit.
            assert app.read(30)
        change_the_state_and_interrupt()
        app.child.setwinsize(10, 40)
        app.expect("40×10")
        quit_to_pdb()
        # Continuing installs pdb's own signal handler, so the state is compared first.
        app.send('print("back again", state() == before)\rcontinue\r')
        assert app.wait() == 0
        assert b"back again True" in app.output

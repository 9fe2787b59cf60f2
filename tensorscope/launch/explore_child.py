"""For `explore()`: the caller is the engine, and the app is a child process on the caller's terminal."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorscope.core.errors import EngineLost
from tensorscope.launch.process import Peer, python_running


def has_terminal() -> bool:
    """A notebook's kernel may have one behind it, but that is not where its user is looking."""
    return os.isatty(0) and os.isatty(1) and sys.stdout is not None and sys.stdout.isatty()


@contextmanager
def app_on_this_terminal() -> Iterator[socket.socket]:
    # Only the main thread can take a signal; from any other, an interrupt would hit unrelated code.
    host = os.getpid() if threading.current_thread() is threading.main_thread() else 0
    sys.stdout.flush()
    ours, theirs = socket.socketpair()
    with theirs:
        # Textual draws on stderr, which the caller may have sent to a log.
        command = python_running("tensorscope.launch.explore_child", theirs.fileno(), host)
        # Readline, which pdb loads, exports the window's size; the app would then never follow a resize.
        environment = {name: value for name, value in os.environ.items() if name not in ("LINES", "COLUMNS")}
        app = subprocess.Popen(command, pass_fds=[theirs.fileno()], stderr=1, env=environment)
    try:
        with ours:
            yield ours
    finally:
        try:
            app.wait(2)
        except subprocess.TimeoutExpired:
            app.terminate()
            app.wait()


class Host:
    """The caller as a peer. It is interrupted, and never killed."""

    def __init__(self, descriptor: int, pid: int) -> None:
        self.connection = socket.socket(fileno=descriptor)
        self._pid = pid

    def interrupt(self) -> None:
        if self._pid and self._pid == os.getppid():
            os.kill(self._pid, signal.SIGINT)

    def kill(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def obituary(self) -> str:
        return "Your program has ended."


def main(descriptor: int, host: int) -> None:
    from tensorscope.launch.client import EngineClient
    from tensorscope.launch.terminal import run_in_terminal
    from tensorscope.protocol.startup import Startup

    def no_other() -> Peer:
        raise EngineLost("Your program has ended.")

    def quit_with_host(parent: int) -> None:
        idle = threading.Event()
        while os.getppid() == parent:
            idle.wait(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=quit_with_host, args=[os.getppid()], daemon=True).start()
    run_in_terminal(Startup(live=True), EngineClient(Host(descriptor, host), patience=None, start=no_other))

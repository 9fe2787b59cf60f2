"""The process at the other end of the socket. Light to import, so that torch can start loading at once."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Protocol


class Peer(Protocol):
    connection: socket.socket

    def interrupt(self) -> None: ...

    def kill(self) -> None: ...

    def obituary(self) -> str:
        """Why the connection ended."""


def python_running(module: str, *numbers: int) -> list[str]:
    """A command that calls `module.main(*numbers)`. -P keeps a stray torch.py in the user's folder out."""
    root = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({root!r}); from {module} import main; main(*{numbers})"
    return [sys.executable, "-P", "-c", code]


class EngineProcess:
    """Start it from the main thread: on Linux the child dies with the thread that made it."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                python_running("tensorscope.engine.child", theirs.fileno(), os.getpid()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()

    def obituary(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        self.kill()
        code = self._process.returncode
        if code >= 0:
            return f"The engine exited with status {code}."
        if code == -signal.SIGKILL:
            return "The engine was killed, most likely for using too much memory."
        return f"The engine crashed ({signal.strsignal(-code)})."

    def _signal(self, number: int) -> None:
        # The whole group, so that programs which the user's code started go too.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

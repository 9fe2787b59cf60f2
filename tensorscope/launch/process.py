"""The process at the other end of the socket. Light to import, so that torch can start loading at once."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Protocol

_SECONDS_TO_END = 1
_LAST_BYTES = 4096


class Peer(Protocol):
    connection: socket.socket

    def interrupt(self) -> None: ...

    def kill(self) -> None: ...

    def obituary(self) -> str:
        """Why the connection ended."""


def python_running(module: str, *numbers: int) -> list[str]:
    """A command that calls `module.main(*numbers)`. -P keeps a stray torch.py in the user's folder out."""
    root = str(Path(__file__).resolve().parents[2])
    code = f"import sys; sys.path.append({root!r}); from {module} import main; sys.exit(main(*{numbers}))"
    return [sys.executable, "-P", "-c", code]


class EngineProcess:
    """Start it from the main thread: on Linux the child dies with the thread that made it."""

    def __init__(self) -> None:
        self.connection, theirs = socket.socketpair()
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `kill`
        with theirs:
            self._process = subprocess.Popen(
                python_running("tensorscope.engine.child", theirs.fileno(), os.getpid()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._stderr,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def interrupt(self) -> None:
        self._signal(signal.SIGINT)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._process.wait()
        self._stderr.close()

    def obituary(self) -> str:
        try:
            code = self._process.wait(_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            return "The engine closed its connection to the app."
        if code == -signal.SIGKILL:
            return "The engine was killed from outside, as the system does when memory runs out."
        ending = f"exited with status {code}" if code >= 0 else f"crashed ({signal.strsignal(-code)})"
        if code == -signal.SIGBUS:
            ending += ", as it does when another program truncates a large file that is being read"
        return f"The engine {ending}.{self._last_words()}"

    def _last_words(self) -> str:
        self._stderr.seek(max(0, os.fstat(self._stderr.fileno()).st_size - _LAST_BYTES))
        lines = self._stderr.read().decode(errors="replace").strip().splitlines()
        return f" Its last output was “{lines[-1].strip()[:300]}”." if lines else ""

    def _signal(self, number: int) -> None:
        # The whole group, so that programs which the user's code started go too.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

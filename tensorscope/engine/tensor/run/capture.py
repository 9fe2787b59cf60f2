"""Keep a statement away from the terminal, and notice when it touches files. This is no security boundary."""

import io
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

MOST_OUTPUT = 20_000
_FILE_EVENTS = {
    "os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.system", "os.exec", "os.posix_spawn",
    "subprocess.Popen", "socket.connect",
}  # fmt: skip


class NoTerminal(Exception):
    """The statement asked for the keyboard, which belongs to the app."""


class _NoInput(io.TextIOBase):
    def read(self, size: int | None = -1) -> NoReturn:
        raise NoTerminal("there is no keyboard input here; assign the value instead")

    readline = read


def _no_debugger(*args: object, **kwargs: object) -> NoReturn:
    raise NoTerminal("a debugger cannot run here; call tensorscope.explore() from one instead")


class _Output(io.TextIOBase):
    """Writes through to descriptor 1, so that Python's and C's output stay in order."""

    encoding = "utf-8"
    room = 0

    def write(self, text: str) -> int:
        if self.room > 0:
            os.write(1, text[: self.room].encode(errors="backslashreplace"))
            self.room -= len(text)
        return len(text)

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        pass


@dataclass
class CapturedEffects:
    output: str = ""
    touched_files: bool = False


class _Capture:
    def __init__(self) -> None:
        self.output = _Output()
        self.spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the process
        self.current: CapturedEffects | None = None
        sys.addaudithook(self._audit)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if self.current and (event in _FILE_EVENTS or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR))):
            frame = sys._getframe(1)
            # Imports write caches and probe the machine; that is not the user's doing.
            while frame.f_back and not frame.f_code.co_filename.startswith(("<frozen importlib", "<step")):
                frame = frame.f_back
            self.current.touched_files |= not frame.f_code.co_filename.startswith("<frozen")


_the_capture = cache(_Capture)


@contextmanager
def _swapped(owner: object, **replacements: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in replacements}
    vars(owner).update(replacements)
    try:
        yield
    finally:
        vars(owner).update(before)


@contextmanager
def capturing() -> Iterator[CapturedEffects]:
    """Output from Python and from C goes to a spool file, and is in the result once the block has ended."""
    capture, effects = _the_capture(), CapturedEffects()

    def show_warning(message: object, category: type, *where: object) -> None:
        capture.output.write(f"{category.__name__}: {str(message).partition(' (Triggered internally')[0]}\n")

    capture.spool.seek(0)
    capture.spool.truncate()
    capture.output.room = MOST_OUTPUT + 1
    try:
        with ExitStack() as stack:
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(capture.spool.fileno(), descriptor)
            streams = {"stdout": capture.output, "stderr": capture.output, "stdin": _NoInput()}
            stack.enter_context(_swapped(sys, breakpointhook=_no_debugger, **streams))
            stack.enter_context(_swapped(warnings, showwarning=show_warning))
            capture.current = effects
            yield effects
    finally:
        capture.current = None
        capture.spool.seek(0)
        text = capture.spool.read(4 * MOST_OUTPUT + 4).decode(errors="replace")
        # A progress bar writes over its own line.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text[:MOST_OUTPUT].split("\n")]
        effects.output = "\n".join(lines).rstrip("\n") + ("\n… (cut)" if text[MOST_OUTPUT:] else "")

"""Keep a statement away from the terminal, and notice when it touches files. This is no security boundary."""

import io
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NoReturn

import numpy as np
import torch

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


class _Sandbox:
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


_the_sandbox = cache(_Sandbox)


@contextmanager
def _swapped(owner: object, **replacements: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in replacements}
    vars(owner).update(replacements)
    try:
        yield
    finally:
        vars(owner).update(before)


@contextmanager
def sandboxed() -> Iterator[CapturedEffects]:
    box, effects = _the_sandbox(), CapturedEffects()

    def show_warning(message: object, category: type, *where: object) -> None:
        box.output.write(f"{category.__name__}: {str(message).partition(' (Triggered internally')[0]}\n")

    box.spool.seek(0)
    box.spool.truncate()
    box.output.room = MOST_OUTPUT + 1
    try:
        with ExitStack() as stack:
            for descriptor in (1, 2):
                saved = os.dup(descriptor)
                stack.callback(os.close, saved)
                stack.callback(os.dup2, saved, descriptor)
                os.dup2(box.spool.fileno(), descriptor)
            streams = {"stdout": box.output, "stderr": box.output, "stdin": _NoInput()}
            stack.enter_context(_swapped(sys, breakpointhook=_no_debugger, **streams))
            stack.enter_context(_swapped(warnings, showwarning=show_warning))
            box.current = effects
            yield effects
    finally:
        box.current = None
        box.spool.seek(0)
        text = box.spool.read(4 * MOST_OUTPUT + 4).decode(errors="replace")
        # A progress bar writes over its own line.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text[:MOST_OUTPUT].split("\n")]
        effects.output = "\n".join(lines).rstrip("\n") + ("\n… (cut)" if text[MOST_OUTPUT:] else "")


class GlobalState:
    """What a statement can change outside its variables, and a replay has to put back."""

    def __init__(self) -> None:
        self._python, self._numpy, self._torch = random.getstate(), np.random.get_state(), torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call,unused-ignore]
        self._grad, self._dtype = torch.is_grad_enabled(), torch.get_default_dtype()
        self._device = torch.get_default_device()
        self._folder = os.path.realpath(".")

    def restore(self) -> None:
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        if self._cuda:
            torch.cuda.set_rng_state_all(self._cuda)
        torch.set_grad_enabled(self._grad)
        torch.set_default_dtype(self._dtype)
        if torch.get_default_device() != self._device:
            torch.set_default_device(None if self._device.type == "cpu" else self._device)
        with suppress(OSError):
            os.chdir(self._folder)

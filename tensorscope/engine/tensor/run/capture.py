"""Keep a statement away from the terminal, and note which files it touches. This is no security boundary."""

import io
import os
import shutil
import sys
import tempfile
import threading
import warnings
from collections.abc import Container, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import NoReturn, TextIO

from tensorscope.core.filestamps import FileStamp
from tensorscope.engine.files import access
from tensorscope.engine.files.access import Access
from tensorscope.engine.files.watch import Openings, current_openings
from tensorscope.engine.user_code import calling_files, is_import_machinery, is_users_file

MOST_OUTPUT = 20_000
_MOST_FILES = 256
_NOT_FILES = ("/dev/null", "/dev/std", "/proc/", "/sys/")
_SHOW_SOURCE = ("/linecache.py", "/tokenize.py", "/tensorscope/engine/tensor/run/statement_run.py")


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

    def __init__(self) -> None:
        self.room = 0
        self.elsewhere: dict[threading.Thread, int] = {}
        """The descriptor for each thread whose output is not the step's."""

    def write(self, text: str) -> int:
        if self.elsewhere and (descriptor := self.elsewhere.get(threading.current_thread())):
            os.write(descriptor, text.encode(errors="backslashreplace"))
        elif self.room > 0:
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
    """It wrote a file, started a program or made a connection."""
    written: dict[str, None] = field(default_factory=dict)
    read: dict[str, FileStamp] = field(default_factory=dict)
    openings: Openings = field(default_factory=Openings)


class _Capture:
    def __init__(self) -> None:
        self.output = _Output()
        self.spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - lives as long as the process
        self.current: CapturedEffects | None = None
        access.listen(self._note)

    def _note(self, kind: Access, path: str) -> None:
        effects = self.current
        if effects is None or path.startswith(_NOT_FILES) or threading.current_thread() in self.output.elsewhere:
            return
        if kind is Access.READ:
            is_new = path not in effects.read and len(effects.read) < _MOST_FILES
            if is_new and _is_users_doing() and (stamp := FileStamp.of(path)):
                effects.read[path] = stamp
        elif _is_users_doing():
            effects.touched_files = True
            if path and len(effects.written) < _MOST_FILES:
                effects.written[os.path.abspath(path)] = None  # noqa: PTH100 - a link keeps its name


def _is_users_doing() -> bool:
    """Imports write caches and probe the machine, and warnings read source files."""
    for file in calling_files(sys._getframe(1)):
        if is_users_file(file):
            break
        if is_import_machinery(file) or file.endswith(_SHOW_SOURCE):
            return False
    return True


_the_capture = cache(_Capture)


def spool_to_stderr() -> None:
    """For an engine whose stderr is a file. After a crash, the app finds there what the step printed last."""
    os.dup2(2, _the_capture().spool.fileno(), inheritable=False)


@contextmanager
def _swapped(owner: object, **replacements: object) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in replacements}
    vars(owner).update(replacements)
    try:
        yield
    finally:
        vars(owner).update(before)


@contextmanager
def _redirected(descriptors: Iterable[int], target: int) -> Iterator[None]:
    with ExitStack() as stack:
        for descriptor in descriptors:
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(target, descriptor)
        yield


@contextmanager
def _kept_from_steps(stream: TextIO, threads: Container[threading.Thread]) -> Iterator[None]:
    """Logging and progress bars hold on to the stream itself, whose descriptor a step borrows."""
    descriptor, write = os.dup(stream.fileno()), stream.write

    def write_around_steps(text: str) -> int:
        if threading.current_thread() not in threads:
            return write(text)
        os.write(descriptor, text.encode(errors="backslashreplace"))
        return len(text)

    vars(stream)["write"] = write_around_steps
    try:
        yield
    finally:
        del vars(stream)["write"]
        os.close(descriptor)


@contextmanager
def holding_back_output() -> Iterator[None]:
    """For `explore()`: what the program's other threads print waits until the app has left the terminal."""
    output = _the_capture().output
    with tempfile.TemporaryFile(buffering=0) as held:
        others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
        output.elsewhere = dict.fromkeys(others, held.fileno())
        try:
            with _redirected(filter(os.isatty, (1, 2)), held.fileno()), ExitStack() as streams:
                for stream in (sys.__stdout__, sys.__stderr__):
                    if stream and not stream.closed:
                        streams.enter_context(_kept_from_steps(stream, output.elsewhere))
                yield
        finally:
            output.elsewhere = {}
            held.seek(0)
            with os.fdopen(1, "wb", closefd=False) as terminal:
                shutil.copyfileobj(held, terminal)


@contextmanager
def capturing() -> Iterator[CapturedEffects]:
    """Output from Python and from C goes to a spool file, and is in the result once the block has ended."""
    capture, effects = _the_capture(), CapturedEffects()

    def show_warning(message: object, category: type, *where: object) -> None:
        capture.output.write(f"{category.__name__}: {str(message).partition(' (Triggered internally')[0]}\n")

    def empty_spool() -> None:
        capture.spool.seek(0)
        capture.spool.truncate()

    empty_spool()
    capture.output.room = MOST_OUTPUT + 1
    streams = {"stdout": capture.output, "stderr": capture.output, "stdin": _NoInput()}
    outer = current_openings.set(effects.openings)
    try:
        with (
            _swapped(sys, breakpointhook=_no_debugger, **streams),
            _swapped(warnings, showwarning=show_warning),
            _redirected((1, 2), capture.spool.fileno()),
        ):
            capture.current = effects
            yield effects
    finally:
        capture.current = None
        current_openings.reset(outer)
        capture.spool.seek(0)
        text = capture.spool.read(4 * MOST_OUTPUT + 4).decode(errors="replace")
        empty_spool()
        # A progress bar writes over its own line.
        lines = [line.rstrip("\r").rpartition("\r")[2] for line in text[:MOST_OUTPUT].split("\n")]
        effects.output = "\n".join(lines).rstrip("\n") + ("\n… (cut)" if text[MOST_OUTPUT:] else "")

"""Find the line to blame for an operation: the nearest one outside torch, einops and Python itself."""

import linecache
import os
import sys
import sysconfig
import threading
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from types import CodeType, FrameType

import einops
import torch

import tensorscope
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.bytecode import LineAction, action_at

_TORCH, *_OTHER_LIBRARIES = (package.__path__[0] + os.sep for package in (torch, einops, tensorscope))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_NODES_REMEMBERED = 1 << 17


@dataclass(frozen=True, slots=True, order=True)
class Line:
    file: str
    number: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.number).strip()


NOWHERE = Line("<no line outside torch>", 0)


@dataclass(frozen=True, slots=True)
class Site:
    """Where an operation comes from."""

    line: Line
    call: str
    """What asked for the operation: `reshape`, `@`, or in backward the autograd node."""
    backward: bool = False
    code: CodeType | None = None
    action: LineAction | None = None
    """What the blamed line itself is doing."""
    direct: bool = False
    """No Python code of torch's lies between the line and the operation."""

    @property
    def inside_torch(self) -> bool:
        """The call is in torch's own code, as in nn.MultiheadAttention, where the user cannot change it."""
        return self.action is None or self.action.name != self.call


class _Owner(Enum):
    """Whose code a frame runs. Any library but torch, einops and Python's own counts as the user's."""

    USER = auto()
    TORCH = auto()
    OTHER_LIBRARY = auto()


@lru_cache(maxsize=4096)
def _owner(file: str) -> _Owner:
    # The second is a graph that torch.fx has turned into code.
    if file.startswith((_TORCH, "<eval_with_key>")):
        return _Owner.TORCH
    is_standard = file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file
    return _Owner.OTHER_LIBRARY if is_standard or file.startswith((*_OTHER_LIBRARIES, "<frozen ")) else _Owner.USER


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def running_modules() -> Iterator[torch.nn.Module]:
    """Innermost first. They are read from the stack, since a hook would keep a module off its fused kernels."""
    return (frame.f_locals["self"] for frame in _frames() if frame.f_code is torch_private.MODULE_ENTRY)


def in_optimizer_step() -> bool:
    return any(frame.f_code is torch_private.OPTIMIZER_ENTRY for frame in _frames())


def _search(frame: FrameType | None, stop_at: str = "") -> tuple[FrameType | None, FrameType | None]:
    """The frame to blame, and the frame whose call names the operation best."""
    caller = None
    while frame is not None and frame.f_code.co_name != stop_at:
        owner = _owner(frame.f_code.co_filename)
        if owner is _Owner.USER:
            return frame, caller or frame
        # Inside einops, Python or a dispatch mode, the names are no longer those that the user knows.
        caller = (caller or frame) if owner is _Owner.TORCH and frame.f_code.co_name != "__torch_dispatch__" else None
        frame = frame.f_back
    return None, None


_shared_line = lru_cache(maxsize=1 << 16)(Line)


def _line(frame: FrameType | None) -> Line:
    return NOWHERE if frame is None else _shared_line(frame.f_code.co_filename, frame.f_lineno or 0)


def running_line() -> Line:
    return _line(_search(sys._getframe())[0])


class SiteFinder:
    """Blames work in backward on the forward line that caused it, since `loss.backward()` says nothing."""

    def __init__(self, follows_nodes: bool) -> None:
        self._thread = threading.get_ident()
        # Each node's number and line, in a ring of fixed size so that memory does not grow with the steps.
        self._numbers = array("q", [-1]) * (_NODES_REMEMBERED if follows_nodes else 1)
        self._lines = [NOWHERE] * len(self._numbers)
        self._nodes_seen = torch_private.nodes_made()

    def note_new_nodes(self) -> None:
        """Call before each operation, to remember the line of the autograd nodes made since the last one."""
        made, seen = torch_private.nodes_made(), self._nodes_seen
        if made == seen or threading.get_ident() != self._thread:
            return
        self._nodes_seen = made
        # The newest node is this operation's. A write through a view adds more after its own operation.
        previous = self._line_of_node(seen - 1)
        line = _line(_search(sys._getframe(1))[0])
        for number in range(max(seen, made - _NODES_REMEMBERED), made):
            self._numbers[number % _NODES_REMEMBERED] = number
            self._lines[number % _NODES_REMEMBERED] = line if number == made - 1 else previous or line

    def _line_of_node(self, number: int) -> Line | None:
        place = number % len(self._numbers)
        return self._lines[place] if self._numbers[place] == number else None

    def find(self) -> Site:
        node = torch_private.running_node()
        frame, caller = _search(sys._getframe(), stop_at=torch_private.BACKWARD_ENTRY if node else "")
        if frame is not None and caller is not None:
            call = action_at(caller.f_code, caller.f_lasti).name
            action = action_at(frame.f_code, frame.f_lasti)
            return Site(_line(frame), call, node is not None, frame.f_code, action, caller is frame)
        if node is None:
            return Site(NOWHERE, "")
        number, name = node
        if line := self._line_of_node(number):
            return Site(line, name, backward=True)
        # On a GPU, backward runs on a thread of its own, whose stack is empty.
        return Site(_line(_search(sys._current_frames().get(self._thread))[0]), name, backward=True)

"""Find the line to blame for an operation: the nearest one outside torch, einops and Python itself."""

import linecache
import os
import sys
import sysconfig
import threading
from array import array
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FrameType

from tensorscope.engine.observe.bytecode import LineAction, action_at
from tensorscope.engine.trace import internals

_LIBRARIES = ("torch", "einops", "tensorscope")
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
class Blame:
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


@lru_cache(maxsize=4096)
def _owner(file: str, module: str) -> str:
    """The library that a frame belongs to, or nothing when it can be blamed."""
    package = module.partition(".")[0]
    if package in _LIBRARIES:
        return package
    if file.startswith("<eval_with_key>"):
        # A graph that torch.fx has turned into code.
        return "torch"
    standard = file.startswith(_STANDARD_LIBRARY) and "-packages" + os.sep not in file
    return "python" if standard or file.startswith("<frozen ") else ""


def _owner_of(frame: FrameType) -> str:
    return _owner(frame.f_code.co_filename, str(frame.f_globals.get("__name__")))


def _search(frame: FrameType | None, stop_at: str = "") -> tuple[FrameType | None, FrameType | None]:
    """The frame to blame, and the frame whose call names the operation best."""
    caller = None
    while frame is not None and frame.f_code.co_name != stop_at:
        owner = _owner_of(frame)
        if not owner:
            return frame, caller or frame
        # Inside einops, Python or a dispatch mode, the names are no longer those that the user knows.
        caller = (caller or frame) if owner == "torch" and frame.f_code.co_name != "__torch_dispatch__" else None
        frame = frame.f_back
    return None, None


_shared_line = lru_cache(maxsize=1 << 16)(Line)


def _line(frame: FrameType | None) -> Line:
    return NOWHERE if frame is None else _shared_line(frame.f_code.co_filename, frame.f_lineno or 0)


class Blamer:
    """Blames work in backward on the forward line that caused it, since `loss.backward()` says nothing."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        # A ring of fixed size, so that memory does not grow with the number of steps.
        self._numbers = array("q", [-1]) * _NODES_REMEMBERED
        self._lines = [NOWHERE] * _NODES_REMEMBERED
        self._nodes_seen = internals.nodes_made()

    def note_new_nodes(self) -> None:
        made, seen = internals.nodes_made(), self._nodes_seen
        if made == seen or threading.get_ident() != self._thread:
            return
        self._nodes_seen = made
        # The newest node is this operation's. A write through a view adds more after its own operation.
        previous = self._lines[(seen - 1) % _NODES_REMEMBERED]
        line = _line(_search(sys._getframe(1))[0])
        for number in range(max(seen, made - _NODES_REMEMBERED), made):
            self._numbers[number % _NODES_REMEMBERED] = number
            self._lines[number % _NODES_REMEMBERED] = line if number == made - 1 or previous is NOWHERE else previous

    def blame(self) -> Blame:
        node = internals.running_node()
        frame, caller = _search(sys._getframe(), stop_at=internals.BACKWARD_ENTRY if node else "")
        if frame is not None and caller is not None:
            call = action_at(caller.f_code, caller.f_lasti).name
            action = action_at(frame.f_code, frame.f_lasti)
            return Blame(_line(frame), call, node is not None, frame.f_code, action, caller is frame)
        if node is None:
            return Blame(NOWHERE, "")
        number, name = node
        if self._numbers[number % _NODES_REMEMBERED] == number:
            return Blame(self._lines[number % _NODES_REMEMBERED], name, backward=True)
        # On a GPU, backward runs on a thread of its own, whose stack is empty.
        return Blame(_line(_search(sys._current_frames().get(self._thread))[0]), name, backward=True)

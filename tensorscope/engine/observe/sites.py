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
from typing import NamedTuple

import einops
import torch

import tensorscope
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.bytecode import LineAction, action_at
from tensorscope.protocol.memory import SourceLine

_TORCH, _EINOPS, _OURS = (package.__path__[0] + os.sep for package in (torch, einops, tensorscope))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_FORWARDING = (f"{_OURS}engine/observe/", f"{_TORCH}_ops.py", f"{_TORCH}overrides.py")
_TRAINS_MODELS = tuple(
    f"{_OURS}engine/train/{name}.py" for name in ("models", "task", "trainer", "update", "user_model")
)
_NODES_REMEMBERED = 1 << 17
_MOST_CACHED = 1 << 16


class Line(NamedTuple):
    file: str
    number: int

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.number).strip()


NOWHERE = Line("<no line outside torch>", 0)


@dataclass(frozen=True, slots=True, eq=False)
class Blame:
    """Made by `blame_on`, which gives the same object for the same lines, so that it is quick to look up."""

    line: Line
    caller: Line | None = None
    """The user's own line that led there, if `line` is in a library."""


def blamed(blame: Blame) -> tuple[str, int, str, SourceLine | None]:
    """The fields of a `BlamedLine`."""
    return *blame.line, blame.line.code, blame.caller and SourceLine(*blame.caller, blame.caller.code)


@dataclass(slots=True)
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
    """Whose code a frame runs. Only the first two are blamed."""

    USER = auto()
    LIBRARY = auto()
    """An installed package, such as transformers, or one of Train's models."""
    TORCH = auto()
    FORWARDING = auto()
    """It only hands a call on, as a mode does."""
    PYTHON_OR_EINOPS = auto()
    TENSORSCOPE = auto()


_USER, _LIBRARY, _IN_TORCH, _PASSES_ON, _, _TENSORSCOPE = _Owner


class _Owners(dict[str, _Owner]):
    """By file. Every frame of every allocation is looked up here, and a dict is the quickest cache."""

    def __missing__(self, file: str) -> _Owner:
        if len(self) > _MOST_CACHED:
            self.clear()
        return self.setdefault(file, _owner(file))


def _owner(file: str) -> _Owner:
    is_installed = "-packages" + os.sep in file
    if file.startswith(_FORWARDING):
        return _Owner.FORWARDING
    # The second is a graph that torch.fx has turned into code.
    if file.startswith((_TORCH, "<eval_with_key>")):
        return _Owner.TORCH
    if file.startswith(_OURS):
        return _Owner.LIBRARY if file in _TRAINS_MODELS else _Owner.TENSORSCOPE
    if file.startswith((_EINOPS, "<frozen ")) or (file.startswith(_STANDARD_LIBRARY) and not is_installed):
        return _Owner.PYTHON_OR_EINOPS
    return _Owner.LIBRARY if is_installed or "torchinductor_" in file else _Owner.USER


_owners = _Owners()


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def blamable_frames() -> Iterator[FrameType]:
    """Those of the user's code and of libraries, innermost first."""
    return (frame for frame in _frames() if _owners[frame.f_code.co_filename] in (_USER, _LIBRARY))


def is_users_file(file: str) -> bool:
    return _owners[file] is _USER


def running_modules() -> Iterator[torch.nn.Module]:
    """Innermost first. They are read from the stack, since a hook would keep a module off its fused kernels."""
    return (frame.f_locals["self"] for frame in _frames() if frame.f_code is torch_private.MODULE_ENTRY)


def running_optimizer_steps() -> int:
    """More than one when an optimizer wraps another."""
    return sum(frame.f_code is torch_private.OPTIMIZER_ENTRY for frame in _frames())


def running_blame() -> Blame:
    return _blame(_blamed_frame(sys._getframe()))


def _blamed_frame(frame: FrameType | None, stop_at: CodeType | None = None) -> FrameType | None:
    while frame is not None and (code := frame.f_code) is not stop_at:
        owner = _owners[code.co_filename]
        if owner is _USER or owner is _LIBRARY:
            return frame
        frame = frame.f_back
    return None


def _naming_frame(frame: FrameType | None, blamed: FrameType) -> FrameType:
    """The one whose call names the operation best."""
    caller = None
    while frame is not None and frame is not blamed:
        owner = _owners[frame.f_code.co_filename]
        if owner is _IN_TORCH and frame.f_code.co_name != "__torch_dispatch__":
            caller = caller or frame
        elif owner is not _PASSES_ON:
            # Inside einops, Python or a subclass, the names are no longer those that the user knows.
            caller = None
        frame = frame.f_back
    return caller or blamed


@lru_cache(maxsize=_MOST_CACHED)
def blame_on(file: str, number: int | None, caller: Line | None = None) -> Blame:
    return Blame(Line(file, number or 0), caller)


def _blame(frame: FrameType | None) -> Blame:
    if frame is None:
        return blame_on(*NOWHERE)
    file = frame.f_code.co_filename
    above = frame.f_back if _owners[file] is _LIBRARY else None
    # Beyond our own frames there is only the program that started us.
    while above is not None and (owner := _owners[above.f_code.co_filename]) is not _TENSORSCOPE:
        if owner is _USER:
            return blame_on(file, frame.f_lineno, _blame(above).line)
        above = above.f_back
    return blame_on(file, frame.f_lineno)


class SiteFinder:
    """Blames work in backward on the forward line that caused it, since `loss.backward()` says nothing."""

    def __init__(self, follows_nodes: bool) -> None:
        self.thread = threading.get_ident()
        # Each node's number and line, in a ring of fixed size so that memory does not grow with the steps.
        self._numbers = array("q", [-1]) * (_NODES_REMEMBERED if follows_nodes else 1)
        self._blames = [blame_on(*NOWHERE)] * len(self._numbers)
        self.nodes_seen = torch_private.nodes_made()

    def note_new_nodes(self, frame: FrameType) -> Blame:
        """Call before an operation if autograd has made nodes since the last one. Gives the operation's line."""
        made, seen = torch_private.nodes_made(), self.nodes_seen
        self.nodes_seen = made
        blame = self.blame(frame)
        # The newest node is this operation's. A write through a view adds more after its own operation.
        previous = self._blame_of_node(seen - 1) if made - seen > 1 else None
        for number in range(max(seen, made - _NODES_REMEMBERED), made - 1) if made - seen > 1 else ():
            place = number % _NODES_REMEMBERED
            self._numbers[place], self._blames[place] = number, previous or blame
        place = (made - 1) % _NODES_REMEMBERED
        self._numbers[place], self._blames[place] = made - 1, blame
        return blame

    def _blame_of_node(self, number: int) -> Blame | None:
        place = number % len(self._numbers)
        return self._blames[place] if self._numbers[place] == number else None

    def blame(self, start: FrameType | None = None) -> Blame:
        """`start` is a frame of the running operation, from which to search outward."""
        node = torch_private.running_node()
        if node is None:
            return _blame(_blamed_frame(start or sys._getframe()))
        if frame := _blamed_frame(start or sys._getframe(), torch_private.BACKWARD_ENTRY):
            return _blame(frame)
        # On a GPU, backward runs on a thread of its own, whose stack is empty.
        known = self._blame_of_node(torch_private.node_number(node))
        return known or _blame(_blamed_frame(sys._current_frames().get(self.thread)))

    def find(self, start: FrameType) -> Site:
        node = torch_private.running_node()
        frame = _blamed_frame(start, node and torch_private.BACKWARD_ENTRY)
        if frame is None:
            name = "" if node is None else node.name().rpartition("::")[2]
            return Site(self.blame(start).line, name, backward=node is not None)
        caller, action = _naming_frame(start, frame), action_at(frame.f_code, frame.f_lasti)
        call = action.name if caller is frame else action_at(caller.f_code, caller.f_lasti).name
        line = blame_on(frame.f_code.co_filename, frame.f_lineno).line
        return Site(line, call, node is not None, frame.f_code, action, caller is frame)

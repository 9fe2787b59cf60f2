"""Hear of each file that this process is about to read or write. This is no security boundary."""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cache, wraps
from importlib import import_module
from typing import Any

import torch


class Access(Enum):
    READ = auto()
    OVERWRITE = auto()
    """The file is emptied, and then written."""
    EDIT = auto()
    """The file is written, and its old bytes may still be needed."""
    MOVE = auto()
    """A name is made, moved or removed. No file's bytes change."""
    OUTSIDE = auto()
    """A program is started or a connection made. There is no path."""


Listener = Callable[[Access, str], None]
_listeners: list[Listener] = []
_MOVES = {"os.remove": 1, "os.rename": 2, "os.rmdir": 1, "os.mkdir": 1}
"""How many of the audit event's arguments are paths."""
_OUTSIDE = {"os.system", "os.exec", "os.posix_spawn", "subprocess.Popen", "socket.connect"}
_EVENTS = frozenset({"open", "os.truncate", *_MOVES, *_OUTSIDE})


def listen(listener: Listener) -> None:
    """For the rest of the process, since an audit hook cannot be removed. A listener refuses by raising."""
    _install()
    if listener not in _listeners:
        _listeners.append(listener)


@cache
def _install() -> None:
    sys.addaudithook(_audit)
    # These open their file in C++ or Rust, which raises no audit event. safetensors reads through the first.
    _announce_calls(torch.UntypedStorage, "from_file", Access.READ)
    _announce_calls(torch._C, "import_ir_module", Access.READ)
    _announce_calls(torch._C.PyTorchFileWriter, "__init__", Access.OVERWRITE)
    _announce_calls(torch._C.ScriptModule, "save", Access.EDIT)
    _announce_calls(torch._C.ScriptFunction, "save", Access.EDIT)
    with suppress(ImportError):  # It is optional.
        for module in (import_module("safetensors"), *map(sys.modules.get, ("safetensors.torch", "safetensors.numpy"))):
            if hasattr(module, "serialize_file"):
                _announce_calls(module, "serialize_file", Access.EDIT)


def _audit(event: str, args: tuple[Any, ...]) -> None:
    # Even id() raises an event, so the usual way out has to be short.
    if event not in _EVENTS:
        return
    if event == "open":
        _announce(_access_for(args[2]), args[0])
    elif event == "os.truncate":
        _announce(Access.EDIT, args[0])
    elif event in _MOVES:
        for path in args[: _MOVES[event]]:
            _announce(Access.MOVE, path)
    else:
        _announce(Access.OUTSIDE, "")


def _access_for(flags: int) -> Access:
    if not flags & (os.O_WRONLY | os.O_RDWR):
        return Access.READ
    if flags & os.O_EXCL:
        return Access.MOVE
    return Access.OVERWRITE if flags & os.O_TRUNC else Access.EDIT


def _announce(access: Access, path: object) -> None:
    """A descriptor in place of a path was announced when it was opened."""
    if isinstance(path, str | bytes | os.PathLike):
        for listener in _listeners:
            listener(access, os.fsdecode(path))


def _announce_calls(owner: object, name: str, access: Access) -> None:
    """The first path among the function's arguments is the file that it opens."""
    native = getattr(owner, name)

    @wraps(native)
    def announcing(*args: object, **kwargs: object) -> object:
        _announce(access, next((arg for arg in (*args, *kwargs.values()) if isinstance(arg, str | os.PathLike)), None))
        return native(*args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    setattr(owner, name, staticmethod(announcing) if is_static else announcing)

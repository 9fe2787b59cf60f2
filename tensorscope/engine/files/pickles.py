"""Read a pickle as a description of its objects. Nothing that it names is imported or called."""

import pickle
import re
import struct
from dataclasses import dataclass
from typing import IO, Any

from tensorscope.core.text.names import clip
from tensorscope.engine.files.memory import Unreadable

# Safety does not rest on this list. No checkpoint needs these, so the user should hear of a file that calls one.
_ACTS_ON_THE_SYSTEM = re.compile(
    r"(?:posix|nt|os|subprocess|commands|sys|shutil|socket|runpy|importlib|pty|webbrowser|urllib\.request)\.[a-zP].*"
    r"|(?:builtins|__builtin__)\.(?:eval|exec|execfile|compile|open|__import__)|_?io\.open|pathlib.*Path\.\w+"
)


class Pickled:
    """Stands in for whatever a pickle builds. Each name in the pickle becomes a subclass that only takes notes."""

    name = ""
    args: tuple[Any, ...]
    entries: list[tuple[Any, Any]]
    elements: list[Any]
    state: Any = None

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        if _ACTS_ON_THE_SYSTEM.fullmatch(cls.name):
            raise Unreadable(f"is refused: loading it would call {clip(cls.name)}. Nothing in it was run")
        if cls.name.endswith(".getattr") and len(args) == 2 and isinstance(args[1], str):
            return _stand_in(f"{name_of(args[0])}.{args[1]}")
        self = super().__new__(cls)
        self.args, self.entries, self.elements = args, list(kwargs.items()), []
        return self

    def __call__(self, /, *args: Any) -> Any:
        return _stand_in(f"{self.name}()")(*args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries.append((key, value))

    def append(self, element: Any) -> None:
        self.elements.append(element)


@dataclass(frozen=True, slots=True, eq=False)
class StorageRef:
    """Elements that torch.save keeps outside the pickle."""

    type_name: str
    key: str
    numel: int


def name_of(value: object) -> str:
    """The dotted name behind a stand-in or its class, and nothing for plain data."""
    return value.name if isinstance(value, Pickled) or (isinstance(value, type) and issubclass(value, Pickled)) else ""


def _stand_in(name: str) -> type[Pickled]:
    return type("Pickled", (Pickled,), {"name": name})


# The C unpickler fills gigabytes of memory when one damaged byte reads as a large memo index.
class Reader(pickle._Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self._file = file
        self.storages: dict[str, StorageRef] = {}

    def next(self) -> Any:
        """The next pickle in the file."""
        try:
            return self.load()
        except (EOFError, IndexError, struct.error, pickle.UnpicklingError):
            if self._file.read(1):
                raise
            raise Unreadable("is truncated: it ends in the middle of a pickle") from None

    def find_class(self, module: str, name: str) -> type[Pickled]:
        return _stand_in(f"{module}.{name}")

    def persistent_load(self, pid: Any) -> Any:
        if pid[0] == "module":
            return pid[1]
        _, storage_type, key, _device, numel, *window = pid
        if any(window):
            raise Unreadable("holds storage views, which torch stopped writing in 0.4; load and save it again")
        return self.storages.setdefault(key, StorageRef(name_of(storage_type).rpartition(".")[2], key, numel))

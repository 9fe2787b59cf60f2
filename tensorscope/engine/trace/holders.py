"""Find the name that keeps some storages alive, by walking outward from the running code's variables.

No property or other code of the user's runs, and nothing that is walked is kept.
"""

import gc
import inspect
import sys
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from types import FrameType, FunctionType, GetSetDescriptorType, MemberDescriptorType, ModuleType
from typing import Any

import torch

from tensorscope.engine.observe import sites, torch_private
from tensorscope.engine.observe.storages import Storage, dense_parts

_MOST_OBJECTS = 300_000
_MOST_NAMED_KEYS = 32
_SMALL_VIEW = 0.5
_UNSHARED = 3
"""The references to a frame's locals while we count them, unless the code has kept its `locals()`."""
_ATOMS = (str, bytes, int, float, bool, type(None))
_SEQUENCES = (list, tuple, set, frozenset, deque)


@dataclass(frozen=True, slots=True)
class Holder:
    name: str
    count: int
    """How many of the storages it holds."""
    through_graph: bool
    through_view: bool


def find_holder(storages: Iterable[Storage]) -> Holder | None:
    """The name that holds the most of them. The items of a list or of a large dict go by their container's name."""
    wanted = {id(owner) for storage in storages if (owner := storage.owner()) is not None}
    frames = list(sites.blamable_frames())[::-1]
    users = [frame for frame in frames if sites.is_users_file(frame.f_code.co_filename)]
    # Outermost first, so that `model.history` wins over `self.history`.
    own = [*vars(sys.modules["__main__"]).items()]
    own += (each for frame in users for each in (*frame.f_globals.items(), *_locals(frame)))
    # A library's variables can reach most of the heap, so they are walked only if the user's hold nothing.
    libraries = (each for frame in frames if frame not in users for each in _locals(frame))
    return _largest_holder(own, wanted) or _largest_holder(libraries, wanted)


def _largest_holder(variables: Iterable[tuple[str, Any]], wanted: set[int]) -> Holder | None:
    held: Counter[str] = Counter()
    with_graph: Counter[str] = Counter()
    share_read: dict[str, dict[int, float]] = defaultdict(dict)
    """For each name, how much of each of its storages its own tensors read."""
    seen: dict[int, object] = {}
    queue = deque((name, value, False) for name, value in variables)
    with torch_private.without_modes(), torch_private.unwatched():
        while queue and wanted and len(seen) < _MOST_OBJECTS:
            name, value, in_graph = queue.popleft()
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if issubclass(type(value), torch.Tensor):
                for part in dense_parts(value):
                    storage = part.untyped_storage()
                    if (owner := id(storage)) in wanted:
                        wanted.remove(owner)
                        held[name] += 1
                        with_graph[name] += in_graph or value.grad_fn is not None
                        share_read[name][owner] = float(in_graph)
                    if owner in share_read[name]:
                        share_read[name][owner] += part.numel() * part.element_size() / max(1, storage.nbytes())
                if value.grad_fn is not None:
                    queue.append((name, value.grad_fn, True))
            elif in_graph:
                inputs = [node for node, _ in value.next_functions if node is not None]
                leaf = [value.variable] if type(value) is torch_private.GradientSink else []
                queue += ((name, each, True) for each in (*torch_private.saved_by(value), *inputs, *leaf))
            else:
                queue += ((path, item, False) for path, item in _members(name, value) if type(item) not in _ATOMS)
    for name, count in held.most_common(1):
        # The walk ends at the first view of the last storage, so one alone proves nothing.
        sliced = sum(share <= _SMALL_VIEW for share in share_read[name].values())
        return Holder(name, count, 2 * with_graph[name] > count, sliced > max(1, count / 2))
    return None


def _locals(frame: FrameType) -> list[tuple[str, Any]]:
    names = frame.f_locals
    found = list(names.items())
    # Before Python 3.13 this is a copy that the frame keeps, which would keep the tensors in it alive.
    is_copy = type(names) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    if is_copy and sys.getrefcount(names) == _UNSHARED:
        names.clear()
    return found


def _members(name: str, value: Any) -> Iterator[tuple[str, object]]:
    kind = type(value)
    if issubclass(kind, dict):
        for key, item in islice(list(dict.items(value)), _MOST_OBJECTS):
            is_named = type(key) is str and dict.__len__(value) <= _MOST_NAMED_KEYS and not any(map(str.isdigit, key))
            yield from ((f"{name}[{key!r}]" if is_named else name, item), (name, key))
    elif container := next((base for base in _SEQUENCES if issubclass(kind, base)), None):
        yield from ((name, item) for item in list(islice(container.__iter__(value), _MOST_OBJECTS)))
    elif kind is FunctionType:
        if sites.is_users_file(value.__code__.co_filename):
            yield from ((name, item) for item in (*gc.get_referents(*value.__closure__ or ()), value.__defaults__))
    elif _is_worth_opening(value):
        yield from ((f"{name}.{key}", item) for key, item in _attributes(value).items())


def _is_worth_opening(value: Any) -> bool:
    """Modules and classes are opened only if they are the user's."""
    if issubclass(type(value), type):
        value = sys.modules.get(str(vars(value).get("__module__")), sys)
    return not issubclass(type(value), ModuleType) or sites.is_users_file(str(vars(value).get("__file__") or __file__))


def _attributes(value: Any) -> dict[str, Any]:
    """Those in its `__dict__` and its slots."""
    found: dict[str, Any] = {}
    for base in type(value).__mro__:
        for key in ("__dict__", *(vars(base) if "__slots__" in vars(base) else ())):
            if isinstance(descriptor := vars(base).get(key), MemberDescriptorType | GetSetDescriptorType):
                with suppress(AttributeError):  # A slot may be empty.
                    item = descriptor.__get__(value)
                    found |= item if key == "__dict__" else {key: item}
    if issubclass(type(value), torch.nn.Module):
        # Its weights and buffers are meant to stay.
        found = {key: item for key, item in found.items() if key not in ("_parameters", "_buffers")}
        found |= found.pop("_modules", {})
    return found

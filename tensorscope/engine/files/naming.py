"""Give each tensor in a file one dotted name."""

import keyword
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from tensorscope.core.text.names import clip
from tensorscope.engine.arrays import Array
from tensorscope.engine.files.memory import Opening, Unreadable
from tensorscope.engine.files.pickles import Pickled, StorageRef, name_of
from tensorscope.engine.files.rebuild import LeftOut

Named = tuple[str, Array]
MOST_TENSORS = 500_000
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_CONTAINERS = (Pickled, StorageRef, dict, list, tuple, set, frozenset)
# A file called torch.npy must not hide the module at the prompt.
_TAKEN = ("torch", "np", "einops", "nn", "F", "rearrange", "reduce", "repeat", "einsum")
_NEEDED_BUILTINS = ("globals", "len", "print", "range")


def identifier(path: Path) -> str:
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in unicodedata.normalize("NFKC", path.stem))
    name = re.sub("_+", "_", name).strip("_") or "tensor"
    if keyword.iskeyword(name) or name in _TAKEN:
        return f"{name}_"
    return name if name.isidentifier() else f"t_{name}"


def variable_names(keys: Collection[str]) -> dict[str, str]:
    """New names for the top-level keys that would hide something at the prompt, or be hidden there."""
    renamed: dict[str, str] = {}
    for key in keys:
        if key in (*_TAKEN, *_NEEDED_BUILTINS, "_") or key.startswith("__"):
            name = f"{key.strip('_') or 'tensor'}_"
            while name in keys or name in renamed.values():
                name += "_"
            renamed[key] = name
    return renamed


def without_collisions(found: Iterable[Named]) -> dict[str, Array]:
    """{"a.b": x, "a": {"b": y}} has two tensors called a.b; the later one becomes a.b_2."""
    pairs = list(found)
    taken = {name for name, _ in pairs}
    tensors: dict[str, Array] = {}
    numbers: dict[str, int] = {}
    for wanted, tensor in pairs:
        name = wanted
        while name in tensors or (name != wanted and name in taken):
            numbers[wanted] = numbers.get(wanted, 1) + 1
            name = f"{wanted}_{numbers[wanted]}"
        tensors[name] = tensor
    return tensors


def named_tensors(
    saved: object, stem: str, build: Callable[[Pickled | StorageRef], Array | None], opening: Opening
) -> Iterator[Named]:
    found: list[Named] = []
    # Objects being visited, which breaks cycles, and those without tensors, which are not worth a second visit.
    closed: dict[int, object] = {}

    def name_at(path: tuple[str, ...]) -> str:
        """A name at the prompt cannot start with a position."""
        return ".".join(path if path and path[0] and not path[0].isdecimal() else (stem, *path))

    def visit(value: object, path: tuple[str, ...]) -> None:
        if not isinstance(value, _CONTAINERS) or id(value) in closed:
            return
        try:
            tensor = build(value) if isinstance(value, Pickled | StorageRef) else None
        except LeftOut as why:
            opening.leave_out(name_at(path), str(why))
            return
        if tensor is not None:
            found.append((name_at(path), tensor))
            if len(found) > MOST_TENSORS:
                raise Unreadable(f"names over {MOST_TENSORS:,} tensors, which is the limit")
            return
        before = len(found)
        closed[id(value)] = value
        for key, child in _children(value):
            visit(child, path if key is None else (*path, key))
        if len(found) > before:
            del closed[id(value)]

    visit(saved, ())
    if isinstance(saved, dict):
        named = [*(name for name, _ in found), *(name for names in opening.left_out.values() for name in names)]
        roots = {name.partition(".")[0] for name in named}
        keys = (key for key in saved if isinstance(key, str) and key.isidentifier())
        opening.other_values += [clip(key) for key in keys if key not in roots]
    return iter(found)


def _children(value: object) -> Iterator[tuple[str | None, Any]]:
    """A child without a key adds nothing to the name."""
    if isinstance(value, dict):
        yield from _keyed(value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from _keyed(enumerate(value))
    elif isinstance(value, Pickled):
        yield from _keyed(value.entries)
        yield None, value.elements
        yield from _arguments(value)
        # The state of an object with slots is a pair of dicts.
        has_slots = isinstance(value.state, tuple) and len(value.state) == 2 and isinstance(value.state[1], dict)
        for state in value.state if has_slots else [value.state]:
            if isinstance(state, dict):
                yield from ((None if key in _MODULE_PARTS else key, child) for key, child in _keyed(state.items()))
            else:
                yield None, state


def _arguments(value: Pickled) -> Iterator[tuple[str | None, Any]]:
    if value.name.endswith("OrderedDict") and value.args:
        # Python 2 wrote it as a list of pairs.
        yield from _keyed(value.args[0])
    elif "_rebuild_from_type" in name_of(value):
        # A subclass such as DTensor keeps its elements in its attributes.
        yield None, value.args[3]
    else:
        yield None, value.args[0] if len(value.args) == 1 else value.args


def _keyed(pairs: Iterable[tuple[Any, Any]]) -> Iterator[tuple[str, Any]]:
    for position, (key, child) in enumerate(pairs):
        parts = key if isinstance(key, tuple) else (key,)
        readable = all(part is None or isinstance(part, str | int | float) for part in parts)
        yield ".".join(map(str, parts)) if readable else str(position), child
        if not readable:
            yield f"{position}.key", key

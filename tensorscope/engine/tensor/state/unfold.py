"""Find the tensors inside modules, optimizers, containers and other objects, without running their code."""

import dataclasses
import keyword
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import (
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorscope.engine.arrays import Array, is_leaf
from tensorscope.engine.observe import torch_private

_DEEPEST = 16
_MOST_ITEMS = 200_000
_MOST_LIST_ITEMS = 2_000
_DEEPEST_OBJECTS = 3
_MOST_FRUITLESS_LOOKS = 500
_LEAVES = (bool, int, float, complex, str, bytes, type(None), type, ModuleType, FunctionType, MethodType, FrameType)
_CONTAINERS = (torch.nn.Module, torch.optim.Optimizer, dict, list, tuple, SimpleNamespace)


class Branch(SimpleNamespace, Mapping[str, Any]):
    """Part of a file. It is a flat state dict too: `model.layers[0].weight` is `model["layers.0.weight"]`."""

    def __getitem__(self, key: str | int) -> Any:
        members, (first, _, rest) = vars(self), str(key).partition(".")
        if str(key) not in members and isinstance(members.get(first), Branch):
            with suppress(KeyError):
                return members[first][rest]
        return members[str(key)]

    def __iter__(self) -> Iterator[str]:
        for key, member in vars(self).items():
            yield from (f"{key}.{inner}" for inner in member) if isinstance(member, Branch) else [key]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<{', '.join(vars(self))}>"


def branches(tensors: Mapping[str, Array]) -> dict[str, object]:
    """Variables for a file's dotted names."""
    root: dict[str, Any] = {}
    for name, tensor in tensors.items():
        members, parts = root, name.split(".")
        # Beside a tensor `w`, the name `w.scale` has to stay in one piece.
        depth = next((n for n in range(1, len(parts)) if ".".join(parts[:n]) in tensors), min(len(parts), _DEEPEST))
        for part in parts[: depth - 1]:
            members = vars(members.setdefault(part, Branch()))
        members[".".join(parts[depth - 1 :])] = tensor
    return root


class Found(NamedTuple):
    name: str
    code: str
    value: Array
    nested: bool


def _is_word(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)


def unfold(name: str, value: object) -> Iterator[Found]:
    code = name if _is_word(name) else f"globals()[{name!r}]"
    return islice(_Search().walk(name, code, value, False, ()), _MOST_ITEMS)


class _Search:
    """Any object may lead to half the program, so the search inside such objects is bounded."""

    def __init__(self) -> None:
        self._done: set[int] = set()
        """Containers without a tensor, and objects. They could otherwise be walked an exponential number of times."""
        self._looks_left = _MOST_FRUITLESS_LOOKS

    def walk(
        self, name: str, code: str, value: object, nested: bool, path: tuple[int, ...], objects: int = 0
    ) -> Iterator[Found]:
        """`objects` is how many plain objects lie on the path."""
        if isinstance(value, _LEAVES) or id(value) in path or id(value) in self._done or len(path) > _DEEPEST:
            return
        if isinstance(value, torch.Tensor | np.ndarray):
            self._looks_left = _MOST_FRUITLESS_LOOKS
            yield Found(name, code, value, nested)
        elif not isinstance(value, _CONTAINERS) and not dataclasses.is_dataclass(value):
            self._done.add(id(value))
            objects += 1
        found = None
        for key, access, member in members(value) if objects <= _DEEPEST_OBJECTS else ():
            if objects:
                self._looks_left -= 1
                if self._looks_left < 0:
                    break
            inside, reaching = nested or not isinstance(value, Branch), access.replace("\0", code)
            for found in self.walk(f"{name}.{key}", reaching, member, inside, (*path, id(value)), objects):
                yield found
        if found is None and isinstance(value, dict | list | tuple) and path:
            self._done.add(id(value))


def _attributes(value: object) -> dict[str, object]:
    """Those that are stored in it. Properties and `__getattr__` are not asked."""
    found: dict[str, object] = {}
    for kind in type(value).__mro__[:-1]:
        for key, slot in vars(kind).items():
            if isinstance(slot, MemberDescriptorType) or (key == "__dict__" and isinstance(slot, GetSetDescriptorType)):
                with suppress(AttributeError):  # A slot that was never filled.
                    found |= slot.__get__(value) if key == "__dict__" else {key: slot.__get__(value)}
    return found


def members(value: object) -> Iterator[tuple[object, str, object]]:
    """Each member's key, the code that reaches it with a null in place of its owner, and its value."""
    if isinstance(value, torch.Tensor):
        if (is_leaf(value) or value.retains_grad) and value.grad is not None:
            yield "grad", "\0.grad", value.grad
    elif isinstance(value, torch.nn.Module):
        plain = {key: item for key, item in vars(value).items() if _may_hold_tensors(key, item)}
        numbered = isinstance(value, torch.nn.Sequential | torch.nn.ModuleList)
        for place, (key, item) in enumerate((torch_private.module_members(value) | plain).items()):
            by_name = f"\0.{key}" if _is_word(key) else f"getattr(\0, {key!r})"
            yield key, f"\0[{key}]" if numbered and key == str(place) else by_name, item
    elif isinstance(value, torch.optim.Optimizer):
        yield from _optimizer_state(value)
    elif isinstance(value, dict):
        for key, item in islice(dict.items(value), _MOST_ITEMS):
            if isinstance(key, str | int):
                yield key, f"\0[{key!r}]", item
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value[:_MOST_LIST_ITEMS]):
            yield number, f"\0[{number}]", item
    elif isinstance(value, SimpleNamespace):
        for key, item in vars(value).items():
            yield key, f"\0.{key}" if _is_word(key) else f"\0[{key if key.isdigit() else repr(key)}]", item
    elif not isinstance(value, (*_LEAVES, np.ndarray)):
        yield from ((key, f"\0.{key}", item) for key, item in _attributes(value).items() if _is_word(key))


def _may_hold_tensors(key: str, attribute: object) -> bool:
    """For a module's attribute. The private ones are torch's own bookkeeping, such as hooks."""
    return isinstance(attribute, torch.Tensor) or not (key.startswith("_") or isinstance(attribute, _LEAVES))


def is_optimizers_handle(code: str) -> bool:
    """Whether the code reaches a parameter, or its gradient, by way of an optimizer."""
    return bool(re.search(r"\.param_groups\[\d+\]\['params'\]\[\d+\](\.grad)?$", code))


def _optimizer_state(optimizer: torch.optim.Optimizer) -> Iterator[tuple[object, str, object]]:
    number = 0
    for group_number, group in enumerate(getattr(optimizer, "param_groups", ())):
        for place, parameter in enumerate(group["params"]):
            code = f"\0.param_groups[{group_number}]['params'][{place}]"
            yield f"params.{number}", code, parameter
            yield f"state.{number}", f"\0.state[{code}]", optimizer.state.get(parameter)
            number += 1

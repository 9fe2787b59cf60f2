"""Find the tensors inside modules, optimizers and containers, without running their code."""

import dataclasses
import keyword
from collections.abc import Iterator, Mapping
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorscope.engine import internals
from tensorscope.engine.arrays import Array

_DEEPEST = 16
_MOST_ITEMS = 200_000
_MOST_LIST_ITEMS = 2_000
_LEAVES = (bool, int, float, complex, str, bytes, type(None), type)


class Branch(SimpleNamespace):
    """Part of a file. `model.layers[0].weight` reaches the tensor named model.layers.0.weight."""

    def __getitem__(self, key: str | int) -> Any:
        return vars(self)[str(key)]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __repr__(self) -> str:
        return f"<{', '.join(self)}>"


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
    return islice(_walk(name, code, value, False, (), set()), _MOST_ITEMS)


def _walk(
    name: str, code: str, value: object, nested: bool, path: tuple[int, ...], barren: set[int]
) -> Iterator[Found]:
    if isinstance(value, _LEAVES) or id(value) in path or id(value) in barren or len(path) > _DEEPEST:
        return
    if isinstance(value, torch.Tensor | np.ndarray):
        yield Found(name, code, value, nested)
    found = None
    for key, access, member in members(value):
        inside = nested or not isinstance(value, Branch)
        for found in _walk(f"{name}.{key}", access.replace("\0", code), member, inside, (*path, id(value)), barren):
            yield found
    # Shared containers without a tensor could otherwise be walked an exponential number of times.
    if found is None and isinstance(value, dict | list | tuple) and path:
        barren.add(id(value))


def members(value: object) -> Iterator[tuple[object, str, object]]:
    """Each member's key, the code that reaches it with a null in place of its owner, and its value."""
    if isinstance(value, torch.Tensor):
        if (value.is_leaf or value.retains_grad) and value.grad is not None:
            yield "grad", "\0.grad", value.grad
    elif isinstance(value, torch.nn.Module):
        plain = {key: item for key, item in vars(value).items() if isinstance(item, torch.Tensor)}
        for key, item in (internals.module_members(value) | plain).items():
            yield key, f"\0.{key}" if _is_word(key) else f"getattr(\0, {key!r})", item
    elif isinstance(value, torch.optim.Optimizer):
        yield from _optimizer_state(value)
    elif isinstance(value, dict):
        for key, item in islice(dict.items(value), _MOST_ITEMS):
            if isinstance(key, str | int):
                yield key, f"\0[{key!r}]", item
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value[:_MOST_LIST_ITEMS]):
            yield number, f"\0[{number}]", item
    elif isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
        for key, item in getattr(value, "__dict__", {}).items():
            yield key, f"\0.{key}" if _is_word(key) else f"\0[{key if key.isdigit() else repr(key)}]", item


def _optimizer_state(optimizer: torch.optim.Optimizer) -> Iterator[tuple[object, str, object]]:
    number = 0
    for group_number, group in enumerate(getattr(optimizer, "param_groups", ())):
        for place, parameter in enumerate(group["params"]):
            code = f"\0.param_groups[{group_number}]['params'][{place}]"
            yield f"params.{number}", code, parameter
            yield f"state.{number}", f"\0.state[{code}]", optimizer.state.get(parameter)
            number += 1

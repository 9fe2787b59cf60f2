"""Small questions about tensors and arrays, which every part of the engine asks."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from tensorscope.core.layout.strides import Layout

Array = torch.Tensor | np.ndarray[Any, Any]


def dtype_name(array: Array) -> str:
    return array.dtype.name if isinstance(array, np.ndarray) else str(array.dtype).removeprefix("torch.")


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tuple(tensor.shape), tuple(tensor.stride()), int(tensor.storage_offset()))


def is_leaf(tensor: torch.Tensor) -> bool:
    try:
        return tensor.is_leaf
    except RuntimeError:  # A view whose base was written to in a way that autograd cannot follow.
        return False


def tensors_in(value: object) -> list[torch.Tensor]:
    """Those in an operation's arguments or result."""
    if isinstance(value, torch.Tensor):
        return [value]
    found: list[torch.Tensor] = []
    if isinstance(value, (list, tuple)):
        for item in value:
            if isinstance(item, torch.Tensor):
                found.append(item)
            elif isinstance(item, (list, tuple)):
                found += tensors_in(item)
    return found


def tensors_within(value: object) -> Iterator[torch.Tensor]:
    """Those in a model's inputs or outputs."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from tensors_within(item)
    elif hasattr(value, "__dataclass_fields__"):
        yield from tensors_within(getattr(value, "__dict__", {}))


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    """The same structure, with each tensor that `tensors_within` finds changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([map_tensors(change, item) for item in value])
    if hasattr(value, "__dataclass_fields__") and hasattr(value, "__dict__"):
        value = copy.copy(value)
        vars(value).update(map_tensors(change, vars(value)))
    return value

"""What a step may not do: anything lasting in a preview, and writes to the caller of `explore()`."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorscope.engine.aten import facts, tensors_in, written
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.torch_private import Op
from tensorscope.engine.tensor.preview.evaluator import MOST_ELEMENTS, NotPure, TooLarge
from tensorscope.engine.tensor.run.recorder import Guard
from tensorscope.engine.tensor.state.snapshot import examine
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorage, StepStorages
from tensorscope.engine.tensor.state.variables import Variables

_MOST_FLOPS = 1 << 29
# These change a tensor, or hand out its memory, where the dispatcher cannot see it.
_UNSEEN_WRITES = {
    "__set__", "__delete__", "__array__", "__dlpack__", "numpy", "apply_", "map_", "detach_", "requires_grad_",
    "retain_grad", "register_hook", "share_memory_",
}  # fmt: skip
_REFUSALS = {
    "backward": ("backward would fill the .grad of", "Use torch.autograd.grad"),
    **dict.fromkeys(("__set__", "__delete__"), ("this would set .data or .grad of", "Work on a copy of it")),
    **dict.fromkeys(("numpy", "__array__", "__dlpack__"), ("NumPy could then write to", "Give it a .clone()")),
}


def _bases(storages: StepStorages, tensors: Iterable[torch.Tensor]) -> list[StepStorage | None]:
    found = (examine(tensor, storages, BEFORE_ANY_STEP).storage for tensor in tensors)
    return [storage and storage.base for storage in found]


def _bases_written(
    storages: StepStorages, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[StepStorage | None]:
    known = facts(op)
    return _bases(storages, tensors_in(args[:1]) if known.relayouts else written(known, args, kwargs))


class WriteRefused(Exception):
    pass


class CallersTensors(Guard):
    """Memory that no step made is the caller's."""

    def __init__(self, storages: StepStorages, variables: Variables, allowed: bool) -> None:
        self._storages = storages
        self._variables = variables
        self._allowed = allowed
        self.touched = False

    def overrides(self, name: str) -> Mapping[str, Any]:
        """The caller's own backward pass may still be to come."""
        return {"retain_graph": True} if name in ("grad", "backward") else {}

    def check_call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        name = getattr(function, "__name__", "")
        with torch_private.unwatched():
            if name == "backward":
                self._check(name, _bases(self._storages, _leaves_behind(args[:1])))
            elif name in _UNSEEN_WRITES:
                self._check(name, _bases(self._storages, tensors_in(args[:1])))

    def check_operation(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._check(facts(op).name, _bases_written(self._storages, op, args, kwargs))

    def _check(self, name: str, bases: list[StepStorage | None]) -> None:
        callers = [base for base in bases if base is None or base.created_in_step == BEFORE_ANY_STEP]
        if callers and not self._allowed:
            victim = next((each.name for each in self._variables.groups.get(callers[0], ())), "a tensor")
            deed, way = _REFUSALS.get(name, (f"{name} would change", "Work on a copy of it"))
            raise WriteRefused(f"{deed} {victim}, which is your program's. {way}, or allow writes with F8.")
        self.touched |= bool(callers)


def _leaves_behind(outputs: Sequence[Any]) -> Iterable[torch.Tensor]:
    """The tensors whose `.grad` a backward pass would fill."""
    tensors = list(tensors_in(outputs))
    yield from (tensor for tensor in tensors if tensor.is_leaf)
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield from tensors_in(getattr(node, "variable", None))
            waiting += [earlier for earlier, _ in node.next_functions]


def read_only_arrays(value: Any, depth: int = 0) -> Any:
    """NumPy has no dispatcher to refuse a write, so the caller's arrays are handed out as read-only views."""
    if isinstance(value, np.ndarray) and value.flags.writeable:
        view = value.view()
        view.flags.writeable = False
        return view
    if type(value) in (dict, list, tuple) and depth < 4 and len(value) <= 100_000:
        items = list(value.values() if isinstance(value, dict) else value)
        guarded = [read_only_arrays(item, depth + 1) for item in items]
        if any(new is not old for new, old in zip(guarded, items, strict=True)):
            return dict(zip(value, guarded, strict=True)) if isinstance(value, dict) else type(value)(guarded)
    return value


class SmallAndReadOnly(Guard):
    """Stops an operation before it writes to anything old, wakes a device or allocates much."""

    def __init__(self, storages: StepStorages, step: int) -> None:
        self._storages = storages
        self._step = step

    def check_call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        named = [kwargs.get("device"), *(args[1:2] if getattr(function, "__name__", "") == "to" else ())]
        if any(isinstance(name, str | int | torch.device) and str(name) not in ("cpu", "meta") for name in named):
            raise NotPure

    def check_operation(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        tensors = list(tensors_in([*args, *kwargs.values()]))
        on_device = any(t.device.type not in ("cpu", "meta") for t in tensors) or "cuda" in str(kwargs.get("device"))
        writes_to_old = any(
            not base or base.created_in_step != self._step for base in _bases_written(self._storages, op, args, kwargs)
        )
        if writes_to_old or (on_device and torch.Tag.nondeterministic_seeded in op.tags):
            raise NotPure
        free = op.is_view or facts(op).name == "_unsafe_view" or str(kwargs.get("device")) == "meta"
        if not free and not (tensors and tensors[0].is_meta) and _work(op, tensors, args, kwargs) > MOST_ELEMENTS:
            raise TooLarge


def _work(op: Op, tensors: Sequence[torch.Tensor], args: Sequence[Any], kwargs: Mapping[str, Any]) -> float:
    """An upper bound on the elements that one of the listed operations reads or makes."""
    name, given = facts(op).name, dict(zip(facts(op).arguments, args, strict=False), **kwargs)
    counts = [tensor.numel() for tensor in tensors]
    if name in ("mm", "bmm", "addmm") and tensors[-1].dim() and tensors[-2].dim():
        left, columns = tensors[-2], tensors[-1].shape[-1]
        slow = 100 if left.itemsize < 4 or not left.is_floating_point() else 1
        flops = left.numel() * columns * slow
        return max(*counts, left.shape[:-1].numel() * columns, flops * MOST_ELEMENTS / _MOST_FLOPS)
    if name in ("index", "index_select", "diag_embed"):
        return min(math.prod(counts), counts[0] * max(counts)) if name != "diag_embed" else counts[0] ** 2
    if name == "arange":
        return float(abs((given["end"] - given.get("start", 0)) / (given.get("step") or 1)))
    if name in ("eye", "randperm", "linspace"):
        return float(given.get("steps") or given["n"] * given.get("m", given["n"] if name == "eye" else 1))
    if "size" in given or "repeats" in given:
        return float(
            math.prod(given.get("size") or given.get("repeats") or ()) * (sum(counts) if "repeats" in given else 1)
        )
    if torch.Tag.pointwise in op.tags or name in ("where", "masked_fill"):
        rank = max((tensor.dim() for tensor in tensors), default=0)
        return math.prod(max(t.shape[-back] for t in tensors if t.dim() >= back) for back in range(1, rank + 1))
    return sum(counts)

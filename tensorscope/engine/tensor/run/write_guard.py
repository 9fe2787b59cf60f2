"""Keep steps from changing the tensors of the program that called `explore()`."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import torch

from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.subscriber import Call, Guard
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorage, StepStorages
from tensorscope.engine.tensor.state.variables import Variables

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


def base_storages(storages: StepStorages, tensors: Iterable[torch.Tensor]) -> list[StepStorage | None]:
    """Those that a write to the tensors would change. None stands for a tensor whose memory cannot be told."""
    found = (cast(list[StepStorage], storages.within(tensor)) for tensor in tensors)
    return [base for parts in found for base in [part.base for part in parts] or [None]]  # type: ignore[list-item]


class WriteRefused(Exception):
    pass


class CallersTensors(Guard):
    """Memory that no step made is the caller's."""

    def __init__(self, storages: StepStorages, variables: Variables, allowed: bool, first_own_node: int) -> None:
        """`first_own_node` is the number of the first autograd node that a step can have made."""
        self._first_own_node = first_own_node
        self._storages = storages
        self._variables = variables
        self._allowed = allowed
        self.touched = False

    def calling(self, call: Call) -> None:
        with torch_private.unwatched():
            if call.name in ("grad", "backward") and self._reaches_callers_graph(call.args[:1]):
                # The caller's own backward pass may still be to come.
                call.kwargs["retain_graph"] = True
            if call.name == "backward":
                self._check(call.name, _leaves_behind(call.args[:1]))
            elif call.name in _UNSEEN_WRITES:
                self._check(call.name, tensors_in(call.args[:1]))

    def before(self, event: OpEvent) -> None:
        self._check(event.info.name, event.changed)

    def _reaches_callers_graph(self, outputs: Sequence[Any]) -> bool:
        own = range(self._first_own_node, torch_private.nodes_made())
        inner_nodes = (node for node in _nodes_behind(outputs) if not hasattr(node, "variable"))
        return any(torch_private.node_number(node) not in own for node in inner_nodes)

    def _check(self, name: str, tensors: Iterable[torch.Tensor]) -> None:
        bases = base_storages(self._storages, tensors)
        callers = [base for base in bases if base is None or base.created_in_step == BEFORE_ANY_STEP]
        if callers and not self._allowed:
            victim = next((each.name for each in self._variables.groups.get(callers[0], ())), "a tensor")
            deed, way = _REFUSALS.get(name, (f"{name} would change", "Work on a copy of it"))
            raise WriteRefused(f"{deed} {victim}, which is your program's. {way}, or allow writes with F8.")
        self.touched |= bool(callers)


def _nodes_behind(outputs: Sequence[Any]) -> set[Any]:
    """The autograd nodes that a backward pass would run."""
    waiting: list[Any] = [tensor.grad_fn for tensor in tensors_in(outputs)]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return seen


def _leaves_behind(outputs: Sequence[Any]) -> list[torch.Tensor]:
    """The tensors whose `.grad` a backward pass would fill."""
    leaves = [tensor for tensor in tensors_in(outputs) if tensor.is_leaf]
    return leaves + tensors_in([getattr(node, "variable", None) for node in _nodes_behind(outputs)])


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

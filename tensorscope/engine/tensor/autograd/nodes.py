"""Read autograd's nodes, without running a hook or changing what backward will do."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import torch

from tensorscope.engine.arrays import is_leaf
from tensorscope.engine.observe import torch_private
from tensorscope.protocol.autograd import SavedState

Node = Any
MOST_NODES = 20_000
_RAW = "_raw_saved_"
_NAMES = {"CopySlices": "write to a part", "CopyBackwards": "copy_", "ToCopy": "to", "UnsafeView": "view"}


class Slot(NamedTuple):
    """One tensor that a node has saved."""

    name: str
    state: SavedState
    """KEPT, OVERWRITTEN, FREED or PACKED."""
    tensor: torch.Tensor | None = None


def leaf_of(node: Node) -> torch.Tensor | None:
    return node.variable if isinstance(node, torch_private.GradientSink) else None


def grad_fn(tensor: torch.Tensor) -> Node | None:
    try:
        return tensor.grad_fn
    except RuntimeError:  # A view whose base was written to in a way that autograd cannot follow.
        return None


def op_name(node: Node) -> str:
    """`layer_norm` for NativeLayerNormBackward0."""
    return _op_name(node.name())


@cache
def _op_name(name: str) -> str:
    bare = re.sub(r"Backward\d*$", "", name.rpartition("::")[2]).removeprefix("Native")
    if bare.startswith("ScaledDotProduct"):
        return "attention"
    return _NAMES.get(bare) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", bare).lower()


def inputs_of(node: Node) -> list[Node]:
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def walk(roots: Iterable[Node], most: int = MOST_NODES) -> list[Node]:
    """Each node once, depth first. A list of `most` nodes may be cut short."""
    waiting, seen = [root for root in roots if root is not None][::-1], dict[Node, None]()
    while waiting and len(seen) < most:
        if (node := waiting.pop()) not in seen:
            seen[node] = None
            waiting += reversed(inputs_of(node))
    return list(seen)


@cache
def _slot_names(node_type: type) -> list[str]:
    return [name.removeprefix(_RAW) for name in dir(node_type) if name.startswith(_RAW)]


def slots(node: Node) -> Iterator[Slot]:
    for name in _slot_names(type(node)):  # type: ignore[arg-type]
        try:
            raw = getattr(node, _RAW + name)
        except RuntimeError:  # A list of tensors that backward has freed.
            yield Slot(name, SavedState.FREED)
            continue
        parts = [each for each in (raw if isinstance(raw, tuple) else (raw,)) if each is not None]
        tensors = [data for each in parts if isinstance(data := each.data, torch.Tensor)]
        if any(each.unpack_hook is not None for each in parts):
            yield from [Slot(name, SavedState.PACKED, each) for each in tensors] or [Slot(name, SavedState.PACKED)]
        elif refusal(node, name) is None:
            yield from (Slot(name, SavedState.KEPT, each) for each in tensors)
        elif tensors:
            newest = max(tensors, key=version)
            yield from (Slot(name, SavedState.OVERWRITTEN if t is newest else SavedState.KEPT, t) for t in tensors)
        else:
            yield Slot(name, SavedState.FREED)


def refusal(node: Node, slot: str) -> str | None:
    """What torch says when backward asks for this saved tensor, if it refuses."""
    try:
        getattr(node, "saved_tensors" if slot == "tensors" and hasattr(node, "_forward_cls") else f"_saved_{slot}")
    except RuntimeError as error:
        return str(error)
    return None


def version(tensor: torch.Tensor) -> int:
    """How many times it, or a view of it, has been written to."""
    return 0 if tensor.is_inference() else tensor._version


def is_parameter(tensor: torch.Tensor) -> bool:
    """Or a view of one, frozen or not."""
    base = tensor if tensor._base is None else tensor._base
    return isinstance(base, torch.nn.Parameter) or (is_leaf(base) and base.requires_grad)


def will_run(node: Node) -> bool:
    """Whether the running backward pass needs the gradient that goes to this node."""
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # It is a leaf whose gradient `torch.autograd.grad` returns.
        return True

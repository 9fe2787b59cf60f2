"""Describe a tensor's graph: its nodes, what each has saved, and the memory that this keeps alive."""

from collections.abc import Iterable, Sequence

import torch

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.nodes import MOST_NODES, Node, Slot
from tensorscope.protocol.autograd import Graph, GraphRow, SavedState, SavedTensor

MOST_ROWS = 200
_INPUTS = {"self", "other", "mat1", "mat2", "vec", "tensor", "tensors", "batch1", "batch2"}


def kept_storages(found: Iterable[Node], storages: StorageTable) -> set[Storage]:
    """Those that the nodes have saved, parameters apart."""
    saved: set[Storage] = set()
    parameters: set[Storage] = set()
    for node in found:
        if (leaf := nodes.leaf_of(node)) is not None:
            parameters.update(storages.within(leaf))
        for tensor in torch_private.saved_by(node):
            if not _is_python_number(tensor):
                (parameters if nodes.is_parameter(tensor) else saved).update(storages.within(tensor))
    return saved - parameters


def _is_python_number(tensor: torch.Tensor) -> bool:
    """torch saves the 2 of `x * 2` as a tensor, which nothing else tells from one of the user's."""
    is_plain = tensor.dim() == 0 and not tensor.requires_grad and tensor.is_cpu
    return is_plain and tensor.dtype in (torch.int64, torch.float64, torch.complex128)


def describe(name: str, found: Sequence[Node], names: TensorNames) -> Graph:
    """`found` is what `nodes.walk` gave for one tensor."""
    kept = kept_storages(found, names.storages)
    uncounted = set(kept)
    rows: list[GraphRow] = []
    seen: set[Node] = set()
    waiting: list[tuple[Node, int | None]] = [(found[0], None)]
    while waiting and len(rows) < MOST_ROWS:
        node, parent = waiting.pop()
        number, label = torch_private.node_number(node), names.of_node(node) if rows else name
        if (leaf := nodes.leaf_of(node)) is not None:
            rows.append(GraphRow(number, parent, "", label, shape=_shape(leaf), is_repeat=node in seen))
        elif node in seen:
            rows.append(GraphRow(number, parent, nodes.op_name(node), label, is_repeat=True))
        else:
            slots = (slot for slot in nodes.slots(node) if slot.tensor is None or not _is_python_number(slot.tensor))
            saved = tuple(_saved(slot, kept, uncounted, names) for slot in slots)
            rows.append(GraphRow(number, parent, nodes.op_name(node), label, saved))
            # The input with the longest past is drawn last, so that the short branches stay near.
            waiting += [(each, len(rows) - 1) for each in _longest_first(nodes.inputs_of(node))]
        seen.add(node)
    operations = sum(nodes.leaf_of(node) is None for node in found)
    return Graph(name, tuple(rows), operations, sum(each.nbytes for each in kept), len(found) < MOST_NODES)


def _longest_first(inputs: list[Node]) -> list[Node]:
    return sorted(inputs, key=lambda node: len(nodes.walk([node], most=32)))[::-1]


def _shape(tensor: torch.Tensor) -> tuple[int, ...] | None:
    return None if tensor.is_nested else tuple(map(int, tensor.shape))


def _saved(slot: Slot, kept: set[Storage], uncounted: set[Storage], names: TensorNames) -> SavedTensor:
    """Takes what it counts out of `uncounted`."""
    role = "input" if slot.name in _INPUTS else slot.name.rstrip("0123456789")
    if slot.tensor is None:
        return SavedTensor(role, slot.state)
    storages = set(names.storages.within(slot.tensor))
    nbytes, state = sum(each.nbytes for each in storages & uncounted), slot.state
    if state is SavedState.KEPT and not storages & uncounted:
        state = SavedState.COUNTED if storages & kept else SavedState.PARAMETER
    uncounted -= storages
    return SavedTensor(names.of_memory(slot.tensor) or role, state, _shape(slot.tensor), nbytes)


def graph_of(name: str, value: object, names: TensorNames) -> Graph | None:
    """None for anything that has no graph."""
    found = nodes.walk([nodes.grad_fn(value)]) if isinstance(value, torch.Tensor) else []
    return describe(name, found, names) if found else None

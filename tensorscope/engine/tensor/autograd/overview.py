"""Autograd's view of all the variables at once: their roles, and what each keeps alive."""

from collections.abc import Iterator

import torch

from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.graph import kept_storages
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.nodes import MOST_NODES, Node
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.autograd import AutogradRole
from tensorscope.protocol.tensor import LAST_RESULT

_MOST_NODES_IN_ALL = 25 * MOST_NODES


def _graphs(variables: Variables) -> Iterator[tuple[str, Node]]:
    every = [*variables, *variables.under([LAST_RESULT])]
    for root in dict.fromkeys(each.root for each in every if each.snapshot.bare_facts.grad_fn):
        for name, value in variables.values_under(root).items():
            if isinstance(value, torch.Tensor) and (node := nodes.grad_fn(value)) is not None:
                yield name, node


def role_of(variable: Variable, names: TensorNames) -> AutogradRole | None:
    facts, history = variable.snapshot.bare_facts, names.history
    if variable.nested and variable.code.endswith(".grad"):
        return AutogradRole.GRADIENT
    if facts.requires_grad and not facts.grad_fn:
        return AutogradRole.LEAF
    if history.saved_storages is None:
        found = nodes.walk(node for _, node in _graphs(names.variables))
        history.saved_storages = kept_storages(found, names.storages)
    return AutogradRole.SAVED if variable.snapshot.storage in history.saved_storages else None


def bytes_kept(names: TensorNames) -> dict[str, int | None]:
    """For each variable that has a graph. None where the graph is too large to walk."""
    kept: dict[str, int | None] = {}
    nodes_left = _MOST_NODES_IN_ALL
    for name, node in _graphs(names.variables):
        most = min(nodes_left, MOST_NODES)
        found = nodes.walk([node], most)
        nodes_left -= len(found)
        kept[name] = sum(each.nbytes for each in kept_storages(found, names.storages)) if len(found) < most else None
    return kept

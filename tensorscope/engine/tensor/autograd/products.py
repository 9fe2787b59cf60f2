"""Say which gradient each matmul of a backward pass makes."""

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.nodes import Node
from tensorscope.protocol.autograd import GradientProduct

_MOST_LISTED = 200
# A matmul's node runs one product for each input that needs a gradient, in this order of its inputs.
_ORDER = {"mm": (1, 0), "bmm": (1, 0), "addmm": (1, 2), "baddbmm": (1, 2), "mv": (1,), "addmv": (2,)}
_IN_ONE_OPERATION = {"convolution", "attention"}
_ONLY_REARRANGE = {
    "t",
    "transpose",
    "permute",
    "view",
    "reshape_alias",
    "expand",
    "unsqueeze",
    "squeeze",
    "clone",
    "to",
}


class GradientProducts:
    """Of one pass."""

    def __init__(self, names: TensorNames) -> None:
        self.listed: list[GradientProduct] = []
        self.flops = 0
        self.forward_flops: int | None = 0
        self._names = names
        self._node_number = -1
        self._waiting: list[Node] = []
        """The inputs of the running node whose gradients are still to come."""

    def add(self, event: OpEvent, node: Node, is_recomputed: bool) -> None:
        if not (flops := event.flops):
            return
        op, number = nodes.op_name(node), torch_private.node_number(node)
        self.flops += flops
        if is_recomputed or op not in _ORDER:
            self.forward_flops = None
        targets = [] if is_recomputed else self._targets(node, op, number, flops)
        if targets and len(self.listed) < _MOST_LISTED:
            known = list(dict.fromkeys(map(self._as_the_user_knows_it, targets)))
            name = op if op in _IN_ONE_OPERATION else event.info.name
            numbers = tuple(map(torch_private.node_number, known))
            self.listed.append(GradientProduct(name, tuple(map(self._name, known)), numbers, flops))

    def _targets(self, node: Node, op: str, number: int, flops: int) -> list[Node]:
        if op in _IN_ONE_OPERATION:
            return list(filter(nodes.will_run, nodes.inputs_of(node)))
        if number != self._node_number:
            inputs = (node.next_functions[place][0] for place in _ORDER.get(op, ()))
            self._waiting = [each for each in inputs if each is not None and nodes.will_run(each)]
            self._node_number = number
            # Either gradient of a product has the FLOPs of the product itself.
            self.forward_flops = None if self.forward_flops is None else self.forward_flops + flops
        return [self._waiting.pop(0)] if self._waiting else []

    def _as_the_user_knows_it(self, node: Node) -> Node:
        """A layer multiplies by its weight's transpose, and the user knows only the weight."""
        while not self._names.of_node(node) and nodes.op_name(node) in _ONLY_REARRANGE and nodes.inputs_of(node):
            node = nodes.inputs_of(node)[0]
        return node

    def _name(self, node: Node) -> str:
        unnamed = f"{nodes.op_name(node)}'s result" if nodes.leaf_of(node) is None else "a leaf"
        return self._names.of_node(node) or unnamed

    def release(self) -> None:
        self._waiting = []

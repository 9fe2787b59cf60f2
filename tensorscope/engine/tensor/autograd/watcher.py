"""Note during a step what is needed to show its backward pass, and to explain a later error."""

from dataclasses import dataclass, replace

import torch

from tensorscope.core.kinds import Phase
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe import sites, torch_private
from tensorscope.engine.observe.effects import FROM_OUTSIDE, MAKE_ROOM, OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.subscriber import Call, Subscriber
from tensorscope.engine.tensor.autograd import graph, nodes
from tensorscope.engine.tensor.autograd.history import Cut, CutKind, Place, Write
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.products import GradientProducts
from tensorscope.protocol.autograd import BackwardPass, SavedState

MOST_OPERATIONS = 10_000
"""After these, nothing more is noted, so that a loop stays quick."""
STARTS_BACKWARD = ("backward", "grad")
_MOST_PASSES = 3
_MOST_WRITES_A_STORAGE = 8
_MOST_FRAMES = 3
_READS_VALUES = ("item", "tolist", "__float__", "tensor", "numpy")
_DETACHES = ("detach", "tensor", "")


@dataclass(frozen=True)
class FreedGraph:
    """A backward pass is about to reach a node whose saved tensors are gone."""

    node: str
    freed_at: Place | None
    carried_by: str | None
    """The tensor that joins the old graph to a new one. None if detaching would not help, and "" if it has no name."""


class AutogradWatcher(Subscriber):
    call_names = frozenset((*STARTS_BACKWARD, *_READS_VALUES))

    def __init__(self, step: int, names: TensorNames) -> None:
        self.freed_graph: FreedGraph | None = None
        """Of the latest pass, if it was examined."""
        self._step = step
        self._names = names
        self._history = names.history
        self._operations_left = MOST_OPERATIONS
        self._nodes_seen = self._first_node = torch_private.nodes_made()
        self._passes = 0
        self._first_pass: BackwardPass | None = None
        self._products = GradientProducts(names)
        self._left_torch: Cut | None = None
        names.history.begin_step(step)

    @property
    def ran_one_pass(self) -> bool:
        return self._passes == 1

    @property
    def made_nodes(self) -> bool:
        return torch_private.nodes_made() != self._first_node

    def backward_pass(self) -> BackwardPass | None:
        """Call once the step has ended."""
        found = self._products
        found.release()
        return self._first_pass and replace(
            self._first_pass, products=tuple(found.listed), flops=found.flops, forward_flops=found.forward_flops
        )

    def calling(self, call: Call) -> None:
        if call.name in STARTS_BACKWARD and not torch_private.in_backward():
            self._passes += 1
            self.freed_graph = None
            if self._passes <= _MOST_PASSES:
                with torch_private.unwatched(), torch_private.without_modes():
                    self._examine_pass(call)
        elif call.name in _READS_VALUES and self._operations_left > 0:
            with torch_private.unwatched():
                given = tensors_in(call.args[:1])
                if call.name == "numpy":
                    storages = (each for tensor in given for each in self._names.storages.within(tensor))
                    self._left_torch = next(filter(None, map(self._history.cuts.get, storages)), self._left_torch)
                elif any(tensor.requires_grad for tensor in given):
                    place = Place(self._step, sites.running_blame().line)
                    self._left_torch = Cut(CutKind.LEFT_TORCH, call.name.strip("_"), place)

    def _examine_pass(self, call: Call) -> None:
        """Before it runs, since it frees what the graph has saved."""
        roots = tensors_in(call.args[:1])
        if not (found := nodes.walk(map(nodes.grad_fn, roots))):
            return
        for frame, _ in zip(sites.blamable_frames(), range(_MOST_FRAMES), strict=False):
            self._names.learn_from(frame)
        self.freed_graph = self._find_freed(found)
        retained = bool(call.kwargs.get("retain_graph") or call.kwargs.get("create_graph"))
        if self._passes == 1:
            described = graph.describe(self._history.name_of(found[0]), found, self._names)
            self._first_pass = BackwardPass(described, retained)
        if not retained and not self.freed_graph:
            numbers = frozenset(torch_private.node_number(node) for node in found if nodes.leaf_of(node) is None)
            self._history.passes.append((Place(self._step, sites.running_blame().line), numbers))

    def _find_freed(self, found: list[nodes.Node]) -> FreedGraph | None:
        freed = [node for node in found if any(slot.state is SavedState.FREED for slot in nodes.slots(node))]
        if not freed:
            return None
        # Backward runs the newest node first.
        first = max(freed, key=torch_private.node_number)
        earlier = (each for each in reversed(self._history.passes) if torch_private.node_number(first) in each[1])
        place, numbers = next(earlier, (None, frozenset[int]()))
        old = [node for node in found if torch_private.node_number(node) in numbers]
        new = (node for node in found if torch_private.node_number(node) not in numbers)
        # Detaching would leave nothing to learn, unless the new part reaches a leaf by itself.
        if not old or all(nodes.leaf_of(each) is None for node in new for each in nodes.inputs_of(node)):
            return FreedGraph(self._history.in_words(first), place, None)
        leading_to_it = (node for node in old if self._history.name_of(node) and first in nodes.walk([node]))
        return FreedGraph(self._history.in_words(first), place, next(map(self._history.name_of, leading_to_it), ""))

    def watches(self, info: OpInfo) -> bool:
        return self._operations_left > 0 or (info.is_heavy and self._passes <= 1)

    def after(self, event: OpEvent) -> None:
        if self._operations_left <= 0:
            self._note_product(event)
            return
        self._operations_left -= 1
        if self._operations_left == 0:
            self.ask_again()
        with torch_private.unwatched():
            if torch_private.in_backward():
                self._note_product(event)
                return
            if (made := torch_private.nodes_made()) != self._nodes_seen:
                self._nodes_seen = made
                if torch.is_grad_enabled():  # Otherwise this is the inside of a custom function.
                    self._history.note_line(made - 1, event.site.line)
            if event.info.writes:
                self._note_write(event)
            else:
                self._note_cut(event)

    def _note_product(self, event: OpEvent) -> None:
        if self._passes == 1 and event.info.is_heavy and (node := torch_private.running_node()) is not None:
            with torch_private.unwatched():
                self._products.add(event, node, event.phase is Phase.RECOMPUTE)

    def _note_write(self, event: OpEvent) -> None:
        write = Write(Place(self._step, event.site.line), event.phase is Phase.UPDATE)
        for tensor in event.written:
            for storage in self._names.storages.within(tensor):
                writes = self._history.writes.setdefault(storage, {})
                # torch counts the write only after the operation has returned.
                writes[nodes.version(tensor)] = write
                if len(writes) > _MOST_WRITES_A_STORAGE:
                    del writes[next(iter(writes))]

    def _note_cut(self, event: OpEvent) -> None:
        """Mark results that have no graph, though they come from a tensor that requires a gradient."""
        info, cuts, within = event.info, self._history.cuts, self._names.storages.within
        if info.name in MAKE_ROOM or info.name.endswith("_like"):
            return
        inputs, cut = event.inputs, None
        if info.name in FROM_OUTSIDE:
            cut = self._left_torch
        elif any(tensor.requires_grad for tensor in inputs):
            kind = _why_no_graph(event)
            cut = kind and Cut(kind, event.site.call or info.name, Place(self._step, event.site.line))
        elif cuts and info.effect is not OpEffect.VIEW:
            cut = next((cuts[each] for tensor in inputs for each in within(tensor) if each in cuts), None)
        if cut:
            cuts.update((storage, cut) for tensor in event.outputs for storage in within(tensor))


def _why_no_graph(event: OpEvent) -> CutKind | None:
    if event.info.effect is OpEffect.VIEW:
        # Autograd detaches what it saves, and that is none of the user's doing.
        return CutKind.DETACHED if event.info.name == "detach" and event.site.call in _DETACHES else None
    if not torch.is_grad_enabled():
        return CutKind.NO_GRAD
    outputs = event.outputs
    return None if any(each.is_floating_point() or each.is_complex() for each in outputs) else CutKind.WHOLE_NUMBERS

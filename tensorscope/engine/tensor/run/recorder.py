"""Record the operations that torch really runs during one step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch

from tensorscope.core.kinds import Effect
from tensorscope.engine.arrays import Array, tensors_in
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.bytecode import ASSIGNMENT
from tensorscope.engine.observe.effects import FROM_OUTSIDE, OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.subscriber import Call, Subscriber
from tensorscope.engine.tensor.run import axis_names, stride_causes
from tensorscope.engine.tensor.run.cost import CostTally
from tensorscope.engine.tensor.sources.tape import Entry, Tape
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import StrideCause, TensorSnapshot, examine
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorage, StepStorages

MOST_OPERATIONS = 256
"""So many are listed. Once the tape is full as well, operations are only counted, so that a loop stays quick."""
_MOST_WRITES = 4096
_META = torch.device("meta")
_BOOKKEEPING = {"detach", "detach_", "alias"}
_LEAVE_TORCH = {"tolist", "numpy", "__array__", "__dlpack__"}
_NOTABLE_CALLS = {*_LEAVE_TORCH, "tensor", "as_tensor", "backward"}
_EFFECTS = {
    OpEffect.VIEW: Effect.VIEW,
    OpEffect.COPY: Effect.COPY,
    OpEffect.WRITE: Effect.IN_PLACE,
    OpEffect.RELAYOUT: Effect.IN_PLACE,
    OpEffect.NEW: Effect.NEW,
}


@dataclass
class Operation:
    """One result of one operation."""

    name: str
    effect: Effect
    inputs: list[TensorSnapshot]
    result: TensorSnapshot
    targets: list[TensorSnapshot]
    """The tensors whose elements it overwrote."""
    nbytes: int
    flops: int
    asked_for: bool
    """The user called `clone()` itself."""
    einops_inputs: list[TensorSnapshot]
    """What the einops call was given, for an operation inside one: a tensor, or the items of a list."""
    entry: Entry | None
    """The whole call, unless it is a view."""


class StepRecorder(Subscriber):
    call_names = frozenset(_NOTABLE_CALLS)

    def __init__(self, storages: StepStorages, step: int, known: Sequence[TensorSnapshot]) -> None:
        """`known` are the variables that the statement mentions, with their axis names and stride causes."""
        self.step = step
        self.operations: list[Operation] = []
        self.left_out = 0
        self.allocated_bytes = self.copied_bytes = 0
        self.meta_bytes = 0
        """What would have been allocated on a real device."""
        self.cost = CostTally()
        self.tape = Tape(storages, step)
        self.ran_backward = False
        self.writes: dict[object, TensorSnapshot] = {}
        self.changed_tensors: set[int] = set()
        """The `id` of each tensor from before the step that a recorded operation wrote to, or laid out anew."""
        self.failure: tuple[BaseException, Call] | None = None
        self._storages = storages
        self._known = {snapshot.place: snapshot for snapshot in known}
        self._before: dict[int, TensorSnapshot] = {}
        """The running operation's inputs by their `id`."""
        self._only_counting = False
        self._writes_seen: set[object] = set()
        self._einops: axis_names.EinopsCall | None = None
        self._einops_inputs: list[TensorSnapshot] = []

    def release(self) -> None:
        """Let go of the frames and the arguments that hold tensors."""
        self._einops = self.failure = None

    def recall(self, value: Array, created_in_step: int = BEFORE_ANY_STEP) -> TensorSnapshot:
        """Examine a tensor, and add what this step knows of its past."""
        found = examine(value, self._storages, created_in_step)
        past = self._known.get(found.place) if found.layout else None
        return replace(found, axes=past.axes, stride_causes=past.stride_causes) if past else found

    def call_failed(self, call: Call, error: Exception) -> None:
        self.failure = error, call

    def calling(self, call: Call) -> None:
        """Notes what the dispatcher does not show: backward as a whole, and values that leave torch."""
        if call.name == "backward":
            self.ran_backward = True
        elif (
            not self._only_counting
            and call.args
            and (call.name in _LEAVE_TORCH or isinstance(call.args[0], list | tuple))
        ):
            with torch_private.unwatched():
                for tensor in tensors_in(call.args[:1]):
                    self.tape.escape(self.recall(tensor), f"was handed to Python or NumPy by {call.name.strip('_')}()")

    def watches(self, info: OpInfo) -> bool:
        """A view costs nothing, so a long step leaves the later ones uncounted."""
        return not self._only_counting or info.effect is not OpEffect.VIEW

    def before(self, event: OpEvent) -> None:
        if self._only_counting:
            return
        with torch_private.unwatched():
            self._note_changes(event.changed)
            inputs = [] if event.info.name in FROM_OUTSIDE else event.inputs
            self._before = {id(tensor): self.recall(tensor).freeze() for tensor in inputs}

    def _note_changes(self, tensors: Sequence[torch.Tensor]) -> None:
        """Before the operation, since a write to a sparse tensor may give it other storages."""
        for tensor in tensors:
            storages = cast(list[StepStorage], self._storages.within(tensor))
            if any(storage.base.created_in_step != self.step for storage in storages):
                self.changed_tensors.add(id(tensor))

    def resized(self, storage: Storage, old_nbytes: int) -> None:
        self._charge(storage, max(0, storage.nbytes - old_nbytes))

    def after(self, event: OpEvent) -> None:
        info = event.info
        flops = 0 if info.effect is OpEffect.VIEW else self.cost.add(event)
        if event.copy:
            self.copied_bytes += event.copy.nbytes
        if not self._only_counting:
            with torch_private.unwatched():
                if self._examine(event, flops):
                    return
        self.left_out += 1
        for storage in event.allocated:
            self._charge(storage, storage.nbytes)
        if info.writes:
            self._note_new_writes(event.written)

    def _examine(self, event: OpEvent, flops: int) -> bool:
        """Put the operation on the tape. The answer says whether there was still room to list it too."""
        made = {id(tensor): self.recall(tensor).freeze() for tensor in (*event.outputs, *event.written)}
        if event.info.name in FROM_OUTSIDE:
            self._storages.find_bases()
        if flops:
            self.cost.note_products(event)
        entry = self.tape.add(event, self._before, made)
        if self.tape.is_full:
            self._only_counting = True
            self.ask_again()
        if is_listed := len(self.operations) < MOST_OPERATIONS:
            self._list(event, [made[id(tensor)] for tensor in event.outputs or event.written], entry, flops)
        return is_listed

    def _charge(self, storage: Storage, nbytes: int) -> None:
        if storage.owner().device == _META:
            self.meta_bytes += nbytes
        else:
            self.allocated_bytes += nbytes

    def _note_new_writes(self, targets: Sequence[torch.Tensor]) -> None:
        """A loop writes to the same tensors again and again, and examining them once is enough."""
        for tensor in targets:
            for storage in cast(list[StepStorage], self._storages.within(tensor)):
                storage.last_written = self.step
                if storage.created_in_step != self.step and len(self._writes_seen) < _MOST_WRITES:
                    is_strided = tensor.layout == torch.strided and not tensor.is_nested
                    key = (storage, tensor.shape, tensor.stride(), tensor.storage_offset()) if is_strided else storage
                    if key not in self._writes_seen:
                        self._writes_seen.add(key)
                        with torch_private.unwatched():
                            target = self.recall(tensor)
                        self.writes[target.place] = target

    def _list(self, event: OpEvent, results: list[TensorSnapshot], entry: Entry | None, flops: int) -> None:
        info, results = event.info, results[:MOST_OPERATIONS]
        inputs = [self._before[id(tensor)] for tensor in event.inputs] if self._before else []
        if info.name in FROM_OUTSIDE and (action := event.site.action) and action.name == ASSIGNMENT:
            return  # The number in `x[0] = 1`.
        for storage in cast(Sequence[StepStorage], event.allocated):
            self._charge(storage, storage.nbytes if storage.base is storage else 0)
        if not self._note_origins(event):
            self._note_new_writes(event.written)
        if info.name in _BOOKKEEPING:
            return
        call = self._enter_einops_call(event, inputs)
        targets = [self.recall(tensor) for tensor in event.written]
        asked_for = info.name == "clone" and event.site.call == "clone"
        for made in results:
            made = self._with_lineage(made, inputs[0] if inputs else None, event, call)
            self._known[made.place] = made
            # A custom operation may give back an input without declaring it.
            is_alias = made.storage is not None and made.storage not in event.allocated and not event.written
            effect = Effect.VIEW if event.effect is OpEffect.NEW and is_alias else _EFFECTS[event.effect]
            if effect is Effect.IN_PLACE and made.storage in event.allocated:
                effect = Effect.NEW  # It updates an argument, such as a cache, and gives a new tensor too.
            nbytes = made.bare_facts.storage_bytes if effect in (Effect.NEW, Effect.COPY) else 0
            if event.copy and event.written:
                nbytes = event.copy.nbytes // len(results)
            einops_inputs = self._einops_inputs if call else []
            self.operations.append(
                Operation(info.name, effect, inputs, made, targets, nbytes, flops, asked_for, einops_inputs, entry)
            )
            flops = 0

    def _enter_einops_call(self, event: OpEvent, inputs: list[TensorSnapshot]) -> axis_names.EinopsCall | None:
        """The running einops call, if there is one. Its first operation's input gets the pattern's names."""
        self._einops = call = axis_names.running_einops_call(self._einops)
        if call and inputs and call.stages is None:
            self._einops_inputs = inputs
            if given := call.name_input(event.info.name, inputs[0]):
                inputs[0] = self._known[inputs[0].place] = replace(inputs[0], axes=given)
        return call

    def _with_lineage(
        self, made: TensorSnapshot, parent: TensorSnapshot | None, event: OpEvent, call: axis_names.EinopsCall | None
    ) -> TensorSnapshot:
        """With the axis names and the stride causes that follow from how it was made."""
        if made.layout is None:
            return made
        if call:
            axes = call.name_stage(event.info.name, made.layout.rank)
        else:
            axes = axis_names.inherited(made, parent, event.info) if parent else ()
        causes = stride_causes.inherited(made.layout, parent, StrideCause(self.step, event.info.name))
        return replace(made, axes=axes, stride_causes=causes)

    def _note_origins(self, event: OpEvent) -> bool:
        """Note where the elements came from, when an operation moves them into storages that this step has made."""
        name = event.info.name
        if event.copy is None and name != "copy_":
            return False
        given, filled = (event.copy.sources, event.copy.results) if event.copy else (event.args[1:2], event.args[:1])
        sources = [self.recall(tensor) for tensor in given if isinstance(tensor, torch.Tensor)]
        copies = [self.recall(tensor) for tensor in filled]
        storages = [copy.storage for copy in copies if copy.storage and copy.storage.created_in_step == self.step]
        if len(storages) < len(copies) or not sources or not all(source.layout for source in sources):
            return False
        if name in ("copy_", "_foreach_copy_"):
            # A plain write counts only where it goes on with filling a copy, as circular padding does.
            if event.copy is None and (storages[0].origin is None or sources[0].storage is not storages[0]):
                return False
            found = list(map(origins.of_write, sources, copies))
        else:
            found = origins.of_operation(event, sources, copies)
        for storage, copy, origin in zip(storages, copies, found, strict=True):
            storage.origin = origin
            if copy.layout and copy.layout.numel == copy.bare_facts.slots:
                storage.last_written = BEFORE_ANY_STEP
        return True

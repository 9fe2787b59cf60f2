"""Watch the operations that torch really runs during one step."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tensorscope.engine.arrays import Array
from tensorscope.engine.aten import OpFacts, facts, tensors_in, written
from tensorscope.engine.diagnose import Call
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.flops import flops_of
from tensorscope.engine.observe.torch_private import Op
from tensorscope.engine.tensor.run import lineage
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import StrideCause, TensorSnapshot, examine
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorages
from tensorscope.protocol.tensor import Effect

MOST_OPERATIONS = 256
"""Past this many, operations are only counted, so that a training loop stays quick."""
_MOST_WRITES = 4096
_BOOKKEEPING = {"detach", "detach_", "alias"}
_FRESH = {"lift_fresh", "lift_fresh_copy"}


class Guard:
    """May refuse a torch call or an operation, by raising."""

    def check_call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        pass

    def check_operation(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        pass

    def overrides(self, name: str) -> Mapping[str, Any]:
        """Keyword arguments that a call of this name gets, whatever it was given."""
        return {}


@dataclass
class Operation:
    name: str
    effect: Effect
    inputs: list[TensorSnapshot]
    result: TensorSnapshot
    targets: list[TensorSnapshot]
    nbytes: int
    flops: int
    asked_for: bool
    """The user called `clone()` itself."""


class StepRecorder(torch_private.DispatchMode):
    def __init__(self, storages: StepStorages, step: int, guard: Guard, known: Sequence[TensorSnapshot]) -> None:
        """`known` are the variables that the statement mentions, with their axis names and culprits."""
        super().__init__()
        self.step = step
        self.operations: list[Operation] = []
        self.left_out = 0
        self.allocated = self.copied = self.flops = 0
        self.on_meta = 0
        """Bytes that would have been allocated on a real device."""
        self.writes: dict[object, TensorSnapshot] = {}
        self.used_random = False
        self.failed: tuple[BaseException, Call] | None = None
        self._storages = storages
        self._guard = guard
        self._known = {snapshot.place: snapshot for snapshot in known}
        self._einops: lineage.EinopsCall | None = None
        self._calling = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with _CallWatcher(self), self:
                yield
        finally:
            self._einops = None  # Its frame holds tensors.

    def recall(self, value: Array, created_in_step: int = BEFORE_ANY_STEP) -> TensorSnapshot:
        """Examine a tensor, and add what this step knows of its past."""
        found = examine(value, self._storages, created_in_step)
        past = self._known.get(found.place) if found.layout else None
        return replace(found, axes=past.axes, stride_causes=past.stride_causes) if past else found

    def call(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self._guard.check_call(function, args, kwargs)
        self._calling = name = getattr(function, "__name__", "")
        try:
            return function(*args, **{**kwargs, **self._guard.overrides(name)})
        except Exception as error:
            # Only here are the shapes the user's own: a matmul folds them before any operation runs.
            self.failed = error, Call(name, [*args, *kwargs.values()])
            raise

    def __torch_dispatch__(
        self, func: Op, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        op = facts(func)
        if op.composite and torch.is_inference_mode_enabled():
            with self:
                result = func.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        with torch_private.unwatched():
            self._guard.check_operation(func, args, kwargs)
            self.used_random |= torch.Tag.nondeterministic_seeded in func.tags
            detailed = len(self.operations) < MOST_OPERATIONS
            created_in_step = self.step if op.name in _FRESH else BEFORE_ANY_STEP
            given = tensors_in([*args, *kwargs.values()]) if detailed else ()
            inputs = [self.recall(tensor, created_in_step).freeze() for tensor in given]
            if op.name in _FRESH:
                self._storages.find_bases()
        result = func(*args, **kwargs)
        with torch_private.unwatched():
            targets = [self.recall(tensor) for tensor in written(op, args, kwargs)]
            for target in targets:
                self._note_write(target)
            flops = 0 if any(t.is_nested for t in tensors_in(args)) else flops_of(func, args, kwargs, result)
            self.flops += flops
            if detailed:
                self._record(func, args, kwargs, inputs, targets, result, flops)
            else:
                self._count(func, op, result)
        return result

    def _remember(self, snapshot: TensorSnapshot) -> TensorSnapshot:
        self._known[snapshot.place] = snapshot
        return snapshot

    def _note_write(self, target: TensorSnapshot) -> None:
        if target.storage:
            target.storage.last_written = self.step
            if len(self.writes) < _MOST_WRITES:
                self.writes[target.place] = target

    def _count(self, func: Op, op: OpFacts, result: object) -> None:
        self.left_out += 1
        if not (func.is_view or op.writes or op.relayouts or op.name == "_unsafe_view"):
            for tensor in tensors_in(result):
                if tensor.layout == torch.strided and not tensor.is_nested and torch_private.has_plain_storage(tensor):
                    self._charge(tensor, self._storages.of(tensor, self.step).nbytes, op.moves)

    def _charge(self, tensor: torch.Tensor, nbytes: int, copied: bool) -> None:
        if tensor.is_meta:
            self.on_meta += nbytes
        else:
            self.allocated += nbytes
        self.copied += nbytes if copied else 0

    def _record(
        self,
        func: Op,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: list[TensorSnapshot],
        targets: list[TensorSnapshot],
        result: object,
        flops: int,
    ) -> None:
        op = facts(func)
        self._einops = call = lineage.running_einops_call(self._einops)
        if call and inputs and inputs[0].layout and (given := call.name_input(inputs[0].layout.rank)):
            inputs[0] = self._remember(replace(inputs[0], axes=given))
        # The values of a sparse tensor are memory that nothing has shown so far, and are as old as it is.
        uncovers = func.is_view and bool(inputs) and inputs[0].storage is None
        older = uncovers and all(earlier.result.storage or earlier.effect != "new" for earlier in self.operations)
        for tensor in list(tensors_in(result))[:MOST_OPERATIONS] or written(op, args, kwargs):
            made = examine(tensor, self._storages, BEFORE_ANY_STEP if older else self.step).freeze()
            shared = made.storage is not None and (older or any(made.storage is source.storage for source in inputs))
            is_new = op.name in _FRESH or not shared
            wraps_a_number = op.name in _FRESH and self._calling == "__setitem__"
            if wraps_a_number or (op.name in _BOOKKEEPING and not is_new):
                continue
            pointwise = torch.Tag.pointwise in func.tags or bool(op.writes)
            made = lineage.inherit(made, inputs[0] if inputs else None, StrideCause(self.step, op.name), pointwise)
            if call and made.layout:
                made = replace(made, axes=call.name_stage(op.name, made.layout.rank))
            effect = self._follow(func, args, kwargs, inputs, made, is_new)
            nbytes = made.bare_facts.storage_bytes if effect in ("new", "copy") else 0
            self._charge(tensor, nbytes, effect == "copy")
            asked_for = self._calling == "clone"
            self.operations.append(
                Operation(op.name, effect, inputs, self._remember(made), targets, nbytes, flops, asked_for)
            )
            flops = 0

    def _follow(
        self,
        func: Op,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        inputs: list[TensorSnapshot],
        made: TensorSnapshot,
        is_new: bool,
    ) -> Effect:
        """Decide what the operation did, and note where a copy's elements came from."""
        op, storage = facts(func), made.storage
        if op.name == "copy_" and storage and storage.created_in_step == self.step and self._fills(made, inputs[1:]):
            storage.copied_by(origins.same_indices(inputs[1], made))
            storage.last_written = BEFORE_ANY_STEP
        if op.writes and not (is_new and "running_mean" in op.writes):
            return "in-place"
        if op.relayouts or not is_new:
            return "in-place" if op.relayouts else "view"
        sources = inputs[: len(list(tensors_in(args[:1])))]
        if not (op.moves and storage and sources and all(source.layout for source in sources)):
            return "new"
        storage.copied_by(origins.of_operation(func, args, kwargs, sources, made))
        return "copy"

    @staticmethod
    def _fills(target: TensorSnapshot, sources: Sequence[TensorSnapshot]) -> bool:
        layout, facts = target.layout, target.bare_facts
        if not (layout and sources and sources[0].layout and sources[0].storage is not target.storage):
            return False
        return sources[0].layout.shape == layout.shape and layout.numel == layout.slots_read() == facts.slots


class _CallWatcher(TorchFunctionMode):
    def __init__(self, recorder: StepRecorder) -> None:
        self._recorder = recorder

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return self._recorder.call(func, args, kwargs or {})

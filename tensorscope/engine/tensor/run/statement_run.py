"""Run one statement under watch, and work out what it did."""

import ast
import reprlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tensorscope.engine.arrays import Array
from tensorscope.engine.aten import tensors_in
from tensorscope.engine.devices import is_out_of_memory
from tensorscope.engine.diagnose import diagnose, receiver_of, sentences
from tensorscope.engine.tensor.run import lineage, numpy_steps, stages
from tensorscope.engine.tensor.run.capture import MOST_OUTPUT, CapturedEffects, NoTerminal, sandboxed
from tensorscope.engine.tensor.run.recorder import Guard, StepRecorder
from tensorscope.engine.tensor.run.statement import Statement, where_it_failed
from tensorscope.engine.tensor.run.write_guard import WriteRefused
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorages
from tensorscope.engine.tensor.state.unfold import unfold
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.tensor import Effect, Stage, Step, StepError

_MOST_GIVEN = 256
_REPR = reprlib.Repr()
_REPR.maxlist = _REPR.maxtuple = _REPR.maxdict = _REPR.maxset = 100
_REPR.maxstring = _REPR.maxother = _REPR.maxlong = MOST_OUTPUT


def leading_tensor(value: object) -> Array | None:
    """The value, or the first part of a result such as `chunk`'s."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return first if isinstance(first, torch.Tensor | np.ndarray) else None


@dataclass
class StepRecord:
    """What is kept of a step, so that browsing it runs nothing."""

    step: Step
    result: TensorSnapshot | None = None
    stages: list[TensorSnapshot] = field(default_factory=list)


class StatementRun:
    """What a step and a preview have in common."""

    def __init__(
        self,
        statement: Statement,
        number: int,
        names: dict[str, Any],
        variables: Variables,
        storages: StepStorages,
        guard: Guard,
    ) -> None:
        self.statement = statement
        self.number = number
        self.given: list[Variable] = variables.under(statement.mentions)
        if len(self.given) > _MOST_GIVEN:
            # `model.head.weight` mentions the whole model, but needs one of its thousands of tensors.
            self.given = [variable for variable in self.given if variable.code in statement.code] or self.given
        self.recorder = StepRecorder(storages, number, guard, [variable.snapshot for variable in self.given])
        self.value: object = None
        self.error: StepError | None = None
        self.cut_short = False
        self.operand: tuple[str, TensorSnapshot] | None = None
        """The tensor whose view failed, in the user's own words."""
        self._effects = CapturedEffects()
        self._seconds = 0.0
        self._script = names.get("__file__")
        # Kept until the step is judged, because it may rebind the very names that it copied from.
        moves = numpy_steps.moved_names(statement.value)
        self._mentioned = {name: names[name] for name in statement.mentions if name in names} if moves else {}

    def run(self, action: Callable[[], object], passes: tuple[type[Exception], ...] = ()) -> None:
        """Every failure but those in `passes` becomes the step's error."""
        started = time.perf_counter()
        with sandboxed() as self._effects:
            try:
                with self.recorder.watching():
                    self.value = action()
                if self.value is not None and not isinstance(self.value, torch.Tensor | np.ndarray):
                    print(self._shown(self.value))
            except passes:
                raise
            except BaseException as error:
                self.error = self._explain(error)
            finally:
                self.recorder.failed = None
        self._seconds = time.perf_counter() - started

    def _shown(self, value: object) -> str:
        """Printing a tensor whose storage was freed would crash the process."""
        if type(value).__name__ == "Quitter":
            return "ctrl+q quits."
        for found in unfold("it", value):
            snapshot = self.recorder.recall(found.value, self.number)
            if snapshot.layout and snapshot.byte_span.stop > snapshot.bare_facts.storage_bytes:
                return f"<{type(value).__name__} with a freed tensor>"
        return _REPR.repr(value)

    def _explain(self, error: BaseException) -> StepError:
        self.cut_short = isinstance(error, KeyboardInterrupt | SystemExit | NoTerminal | WriteRefused | MemoryError)
        if isinstance(error, KeyboardInterrupt):
            return StepError("KeyboardInterrupt", "Interrupted. What it had done so far stays.")
        if isinstance(error, SystemExit):
            return StepError("SystemExit", "A step cannot end the app; ctrl+q quits.")
        failed, call = self.recorder.failed or (None, None)
        call = call if failed is error or failed is error.__context__ else None
        ref = next(map(self.recorder.recall, tensors_in(call.args[:1] if call else ())), None)
        found = diagnose(error, call, partial(lineage.explain, snapshot=ref, step=self.number) if ref else sentences)
        if ref and found.blocking_dims:
            self.operand = receiver_of(error), ref.freeze()
        if is_out_of_memory(error):
            found = replace(found, explanation="That is more memory than is free. With device='meta' it needs none.")
        return replace(found, where=where_it_failed(error, self.statement, self._script))

    def examine_result(self, result: Array) -> TensorSnapshot:
        # A tensor reached without running anything was there before, even if no variable showed it.
        runs = any(
            isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.UnaryOp | ast.Subscript)
            for node in self.statement.nodes
        )
        snapshot = self.recorder.recall(result, self.number if runs else BEFORE_ANY_STEP)
        declared = self.statement.declared_axes(snapshot.layout.rank) if snapshot.layout else ()
        return replace(snapshot, axes=declared) if declared else snapshot

    def effect(self, result: Array, snapshot: TensorSnapshot) -> Effect:
        picked_out = isinstance(self.statement.value, ast.Subscript)
        for variable in self.given:
            same_object = variable.identity == id(result) and variable.snapshot.storage is snapshot.storage
            if same_object and not (variable.nested and picked_out):
                return "same"
        storage = snapshot.storage
        if storage is None:
            return "new"
        if storage.base.created_in_step != self.number:
            return "view"
        computed = any(op.effect == "new" and op.name != "lift_fresh" for op in self.recorder.operations)
        if storage.origin is None and self._mentioned and self.statement.value and not computed:
            sources = {variable.name: variable.snapshot for variable in self.given}
            numpy_steps.note_copy(self.statement.value, sources, snapshot, self._mentioned)
        return "copy" if origins.is_copy(storage.base, self.number) else "new"

    def release(self) -> None:
        """Let go of the values that the step may have unbound."""
        self._mentioned = {}

    def record(self, effect: Effect, name: str | None, result: TensorSnapshot | None) -> StepRecord:
        recorder = self.recorder
        if result and recorder.operations and recorder.operations[-1].result.place == result.place:
            recorder.operations[-1].result = replace(recorder.operations[-1].result, axes=result.axes)
        staged = stages.stages_of(recorder.operations, self.given, self.number)
        if self.operand:
            words, operand = self.operand
            if operand.storage and not operand.storage.label:
                operand.storage.label = "T0"
            staged.append((Stage(words, None, operand.facts), operand))
            name = next((v.name for v in self.given if v.code == words and v.snapshot.place == operand.place), None)
        unseen = result.bare_facts.storage_bytes if result and effect in ("new", "copy") else 0
        # A model that is first built on the meta device would otherwise count twice.
        on_meta = recorder.on_meta if result and result.bare_facts.device == "meta" else 0
        step = Step(
            self.statement.code,
            "error" if self.error else effect,
            name,
            result.facts if result else None,
            stages=tuple(stage for stage, _ in staged),
            stages_left_out=recorder.left_out,
            operand=len(staged) - 1 if self.operand else None,
            allocated=max(recorder.allocated + on_meta, unseen),
            copied=max(recorder.copied, unseen if effect == "copy" else 0),
            flops=recorder.flops,
            fixes=stages.ways_around_copy(recorder.operations, self.given) if effect == "copy" else (),
            error=self.error,
            output=self._effects.output,
            seconds=self._seconds,
            touched_files=self._effects.touched_files or self.statement.saves_files,
            replayable=not self.cut_short,
        )
        return StepRecord(step, result.freeze() if result else None, [snapshot for _, snapshot in staged])

"""Run one statement under watch, and work out what it did."""

import ast
import reprlib
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from tensorscope.core.kinds import Effect, WarningKind
from tensorscope.engine.arrays import Array, tensors_in
from tensorscope.engine.devices import is_out_of_memory
from tensorscope.engine.diagnose import as_receiver, copying_fix, diagnose, failed_operand, sentences, sizes_asked_for
from tensorscope.engine.observe.effects import FROM_OUTSIDE
from tensorscope.engine.observe.lost_writes import LostWrites
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Call, Subscriber
from tensorscope.engine.tensor.run import fixes, numpy_steps, stages, stride_causes
from tensorscope.engine.tensor.run.capture import MOST_OUTPUT, CapturedEffects, NoTerminal, capturing
from tensorscope.engine.tensor.run.record import StepRecord
from tensorscope.engine.tensor.run.recorder import StepRecorder
from tensorscope.engine.tensor.run.statement import Statement, where_it_failed
from tensorscope.engine.tensor.run.write_guard import WriteRefused
from tensorscope.engine.tensor.sources.derivation import Derivation, inputs_of
from tensorscope.engine.tensor.sources.tape import MOST_ENTRIES
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import BEFORE_ANY_STEP, StepStorage, StepStorages
from tensorscope.engine.tensor.state.unfold import unfold
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.tensor import Hazard, Stage, Step, StepError

__all__ = ["PREVIEW_FILE", "StatementRun", "StepRecord", "leading_tensor"]

PREVIEW_FILE = "<preview>"
_MOST_GIVEN = 256
_REPR = reprlib.Repr()
_REPR.maxlist = _REPR.maxtuple = _REPR.maxdict = _REPR.maxset = 100
_REPR.maxstring = _REPR.maxother = _REPR.maxlong = MOST_OUTPUT


def leading_tensor(value: object) -> Array | None:
    """The value, or the first part of a result such as `chunk`'s."""
    first = value[0] if isinstance(value, list | tuple) and value else value
    return first if isinstance(first, torch.Tensor | np.ndarray) else None


class StatementRun:
    """What a step and a preview have in common."""

    def __init__(
        self,
        statement: Statement,
        number: int,
        names: dict[str, Any],
        variables: Variables,
        storages: StepStorages,
        *subscribers: Subscriber,
    ) -> None:
        self.statement = statement
        self.number = number
        self.given: list[Variable] = variables.under(statement.mentions)
        if len(self.given) > _MOST_GIVEN:
            # `model.head.weight` mentions the whole model, but needs one of its thousands of tensors.
            self.given = [variable for variable in self.given if variable.code in statement.code] or self.given
        self.recorder = StepRecorder(storages, number, [variable.snapshot for variable in self.given])
        self._lost_write_messages: dict[str, None] = {}
        messages = self._lost_write_messages
        self._lost_writes = LostWrites(storages, lambda line, told: messages.setdefault(told), statement.filename)
        self._observer = Observer(self.recorder, self._lost_writes, *subscribers, storages=storages)
        storages.running_step = number
        self.value: object = None
        self.error: StepError | None = None
        self.cut_short = False
        self.operand: tuple[str, TensorSnapshot] | None = None
        """The tensor whose view failed, in the user's own words."""
        self.effects = CapturedEffects()
        self.seconds = 0.0
        self.explain_further: Callable[[StepError, BaseException, Call | None], StepError] | None = None
        self._names = names
        self._variables = variables
        self._result_identity = 0
        # Kept until the step is judged, because it may rebind the very names that it copied from.
        moves = numpy_steps.moved_names(statement.value)
        self._mentioned = {name: names[name] for name in statement.mentions if name in names} if moves else {}

    def execute(self, action: Callable[[], object], passes: tuple[type[Exception], ...] = ()) -> None:
        """Every failure but those in `passes` becomes the step's error."""
        started = time.perf_counter()
        with capturing() as self.effects:
            try:
                with self._observer:
                    self.value = action()
                if self.value is not None and not isinstance(self.value, torch.Tensor | np.ndarray):
                    print(self._shown(self.value))
            except passes:
                raise
            except BaseException as error:
                self.error = self._explain(error)
            finally:
                self.recorder.release()
            for bug in self._observer.bugs:
                print(bug)
        self.seconds = time.perf_counter() - started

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
        failed, call = self.recorder.failure or (None, None)
        call = call if failed is error or failed is error.__context__ else None
        operand = next(map(self.recorder.recall, tensors_in(call.args[:1] if call else ())), None)
        describe = partial(stride_causes.explain, snapshot=operand, step=self.number) if operand else sentences
        found = diagnose(error, call, describe)
        if call and operand and found.blocking_dims:
            found = self._with_fixes(found, error, call, operand)
        if self.explain_further and not found.explanation:
            found = self.explain_further(found, error, call)
        if is_out_of_memory(error):
            found = replace(found, explanation="That is more memory than is free. With device='meta' it needs none.")
        return replace(found, where=where_it_failed(error, self.statement, self._names.get("__file__")))

    def _with_fixes(self, found: StepError, error: BaseException, call: Call, operand: TensorSnapshot) -> StepError:
        """For a failed view. Its operand can be typed again only if it uses no local name, and changed nothing."""
        expression, frame = failed_operand(error) or (None, None)
        self.operand = as_receiver(expression) if expression else "tensor", operand.freeze()
        at_top_level = frame and (frame.f_code.co_filename, frame.f_code.co_name) == (
            self.statement.filename,
            "<module>",
        )
        if expression and at_top_level and not self.recorder.changed_tensors:
            return replace(found, fixes=fixes.for_failed_view(expression, operand, sizes_asked_for(call)))
        if frame is None and self.statement.filename == PREVIEW_FILE:
            return found
        return replace(found, explanation=f"{found.explanation} {copying_fix(error, sizes_asked_for(call))}")

    def examine_result(self, result: Array) -> TensorSnapshot:
        """With the axis names that the statement gives it."""
        # A tensor reached without running anything was there before, even if no variable showed it.
        runs = any(
            isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.UnaryOp | ast.Subscript)
            for node in self.statement.nodes
        )
        self._result_identity = id(result)
        snapshot = self.recorder.recall(result, self.number if runs else BEFORE_ANY_STEP)
        if snapshot.layout is None:
            return snapshot
        rank, operands = snapshot.layout.rank, {variable.code: variable.snapshot.facts for variable in self.given}
        by_pattern = self.statement.pattern_axes(rank, operands)
        # The recorder has seen the real operand, and so knows more of an ellipsis than the text does.
        if any("…" in name for name in by_pattern) and any(op.einops_inputs for op in self.recorder.operations[-1:]):
            by_pattern = snapshot.axes or by_pattern
        return replace(snapshot, axes=self.statement.annotated_axes(rank) or by_pattern or snapshot.axes)

    def effect(self, result: Array, snapshot: TensorSnapshot) -> Effect:
        """How the result relates to what was there before the step."""
        picked_out = isinstance(self.statement.value, ast.Subscript)
        for variable in self.given:
            same_object = variable.identity == id(result) and variable.snapshot.storage is snapshot.storage
            if same_object and not (variable.nested and picked_out):
                return Effect.SAME
        storage = snapshot.storage
        if storage is None:
            return Effect.NEW
        if storage.base.created_in_step != self.number:
            return Effect.VIEW
        computed = any(op.effect is Effect.NEW and op.name not in FROM_OUTSIDE for op in self.recorder.operations)
        if storage.origin is None and self._mentioned and self.statement.value and not computed:
            sources = {variable.name: variable.snapshot for variable in self.given}
            numpy_steps.note_copy(self.statement.value, sources, snapshot, self._mentioned)
        return Effect.COPY if origins.is_copy(storage.base, self.number) else Effect.NEW

    def lost_writes(self, only_shown: StepStorage | None) -> list[Hazard]:
        """`only_shown` is the result's storage, if nothing but `_` holds it."""
        self._lost_writes.settle(only_shown)
        return [Hazard(WarningKind.LOST_WRITE, message) for message in self._lost_write_messages]

    def release(self) -> None:
        """Let go of the values that the step may have unbound."""
        self._mentioned = {}

    def record(self, effect: Effect, name: str | None, result: TensorSnapshot | None) -> StepRecord:
        """Put together what the app is told of the step, and what the engine keeps for browsing it."""
        recorder = self.recorder
        if result and recorder.operations and recorder.operations[-1].result.place == result.place:
            recorder.operations[-1].result = replace(recorder.operations[-1].result, axes=result.axes)
        staged = stages.stages_of(recorder.operations, self.given, self.number)
        if self.operand:
            words, operand = self.operand
            if operand.storage and not operand.storage.label:
                operand.storage.label = "T0"
            staged.append(stages.Staged(Stage(words, None, operand.facts), operand))
            name = next((v.name for v in self.given if v.code == words and v.snapshot.place == operand.place), None)
        # NumPy allocates and copies where the observer cannot see it.
        unseen = result.bare_facts.storage_bytes if result and effect in (Effect.NEW, Effect.COPY) else 0
        # A model that is first built on the meta device would otherwise count twice.
        on_meta = recorder.meta_bytes if result and result.bare_facts.device == "meta" else 0
        can_avoid_copy = effect is Effect.COPY and not recorder.changed_tensors
        step = Step(
            self.statement.code,
            Effect.ERROR if self.error else effect,
            name,
            result.facts if result else None,
            stages=tuple(each.stage for each in staged),
            stages_left_out=recorder.left_out,
            operand=len(staged) - 1 if self.operand else None,
            allocated=max(recorder.allocated_bytes + on_meta, unseen),
            copied=recorder.copied_bytes or (unseen if effect is Effect.COPY else 0),
            flops=sum(recorder.cost.flops.values()),
            uncounted=tuple(sorted(recorder.cost.uncounted)),
            moved=recorder.cost.moved_bytes,
            verdict=recorder.cost.verdict,
            products=tuple(recorder.cost.products),
            fixes=fixes.around_copy(self.statement, recorder.operations, self._names) if can_avoid_copy else (),
            error=self.error,
            output=self.effects.output,
        )
        record = StepRecord(
            step, self.number, None, [each.snapshot for each in staged], [each.operation for each in staged]
        )
        if result:
            record.result = result.freeze()
            record.derivation = self._derivation(record.result, effect)
            record.operators = self._operators([each.name for each in record.derivation.inputs])
        return record

    def _derivation(self, result: TensorSnapshot, effect: Effect) -> Derivation:
        tape, obstacle = self.recorder.tape, ""
        arrays = [variable for variable in self.given if variable.snapshot.bare_facts.numpy]
        only_moves = effect in (Effect.SAME, Effect.VIEW, Effect.COPY)
        if self._observer.bugs:
            obstacle = "A bug of ours kept some operations from being recorded."
        elif tape.is_full:
            obstacle = f"The step ran more than {MOST_ENTRIES:,} operations."
        elif not only_moves and any(not each.nested or each.code in self.statement.code for each in arrays):
            obstacle = "NumPy's arithmetic and writes cannot be seen."

        def others(storage: StepStorage) -> list[Variable]:
            return [each for each in self._variables.groups.get(storage, ()) if each.root not in self.statement.binds]

        operand = tape.operand(result, self._result_identity)
        # `x.numpy()` hands the values to NumPy, and yet all that follows is a view or a copy with a known origin.
        escapes = () if only_moves and result.bare_facts.numpy else tape.escapes
        return Derivation(operand, inputs_of(operand, tape, self.given, others), tape.entries, escapes, obstacle)

    def _operators(self, names: list[str]) -> tuple[str, ...]:
        """Those between the names, if the statement's value is nothing but them and operators."""
        value = self.statement.value
        is_short = isinstance(value, ast.BinOp | ast.Compare) and len(self.statement.nodes) < 50
        words = ast.unparse(value).split() if value and is_short else []
        return tuple(words[1::2]) if words[::2] == names else ()

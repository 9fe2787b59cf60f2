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
from tensorscope.engine.tensor import lineage, numpy_steps, origins, stages
from tensorscope.engine.tensor.guards import WriteRefused
from tensorscope.engine.tensor.memory import BEFORE_ANY_STEP, Memories
from tensorscope.engine.tensor.recorder import Guard, Recorder
from tensorscope.engine.tensor.sandbox import MOST_OUTPUT, Aftermath, NoTerminal, sandboxed
from tensorscope.engine.tensor.specimen import Specimen
from tensorscope.engine.tensor.statement import Statement, where_it_failed
from tensorscope.engine.tensor.unfold import unfold
from tensorscope.engine.tensor.variables import Variable, Variables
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
class Record:
    """What is kept of a step, so that browsing it runs nothing."""

    step: Step
    result: Specimen | None = None
    stages: list[Specimen] = field(default_factory=list)


class Trial:
    """What a step and a preview have in common."""

    def __init__(
        self,
        statement: Statement,
        number: int,
        names: dict[str, Any],
        variables: Variables,
        memories: Memories,
        guard: Guard,
    ) -> None:
        self.statement = statement
        self.number = number
        self.given: list[Variable] = variables.under(statement.mentions)
        if len(self.given) > _MOST_GIVEN:
            # `model.head.weight` mentions the whole model, but needs one of its thousands of tensors.
            self.given = [variable for variable in self.given if variable.code in statement.code] or self.given
        self.recorder = Recorder(memories, number, guard, [variable.specimen for variable in self.given])
        self.value: object = None
        self.error: StepError | None = None
        self.cut_short = False
        self.operand: tuple[str, Specimen] | None = None
        """The tensor whose view failed, in the user's own words."""
        self._aftermath = Aftermath()
        self._seconds = 0.0
        self._script = names.get("__file__")
        # Kept until the step is judged, because it may rebind the very names that it copied from.
        moves = numpy_steps.moved_names(statement.value)
        self._mentioned = {name: names[name] for name in statement.mentions if name in names} if moves else {}

    def run(self, action: Callable[[], object], passes: tuple[type[Exception], ...] = ()) -> None:
        """Every failure but those in `passes` becomes the step's error."""
        started = time.perf_counter()
        with sandboxed() as self._aftermath:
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
            specimen = self.recorder.recall(found.value, self.number)
            if specimen.layout and specimen.byte_span.stop > specimen.bare_facts.storage_bytes:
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
        subject = next(map(self.recorder.recall, tensors_in(call.args[:1] if call else ())), None)
        found = diagnose(
            error, call, partial(lineage.explain, specimen=subject, step=self.number) if subject else sentences
        )
        if subject and found.blocking_dims:
            self.operand = receiver_of(error), subject.freeze()
        if is_out_of_memory(error):
            found = replace(found, explanation="That is more memory than is free. With device='meta' it needs none.")
        return replace(found, where=where_it_failed(error, self.statement, self._script))

    def examine_result(self, result: Array) -> Specimen:
        # A tensor reached without running anything was there before, even if no variable showed it.
        runs = any(
            isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.UnaryOp | ast.Subscript)
            for node in self.statement.nodes
        )
        specimen = self.recorder.recall(result, self.number if runs else BEFORE_ANY_STEP)
        declared = self.statement.declared_axes(specimen.layout.rank) if specimen.layout else ()
        return replace(specimen, axes=declared) if declared else specimen

    def effect(self, result: Array, specimen: Specimen) -> Effect:
        picked_out = isinstance(self.statement.value, ast.Subscript)
        for variable in self.given:
            same_object = variable.identity == id(result) and variable.specimen.memory is specimen.memory
            if same_object and not (variable.nested and picked_out):
                return "same"
        memory = specimen.memory
        if memory is None:
            return "new"
        if memory.home.born != self.number:
            return "view"
        computed = any(op.effect == "new" and op.name != "lift_fresh" for op in self.recorder.operations)
        if memory.origin is None and self._mentioned and self.statement.value and not computed:
            sources = {variable.name: variable.specimen for variable in self.given}
            numpy_steps.note_copy(self.statement.value, sources, specimen, self._mentioned)
        return "copy" if origins.is_copy(memory.home, self.number) else "new"

    def release(self) -> None:
        """Let go of the values that the step may have unbound."""
        self._mentioned = {}

    def record(self, effect: Effect, name: str | None, result: Specimen | None) -> Record:
        recorder = self.recorder
        if result and recorder.operations and recorder.operations[-1].result.place == result.place:
            recorder.operations[-1].result = replace(recorder.operations[-1].result, axes=result.axes)
        staged = stages.stages_of(recorder.operations, self.given, self.number)
        if self.operand:
            words, operand = self.operand
            if operand.memory and not operand.memory.label:
                operand.memory.label = "T0"
            staged.append((Stage(words, None, operand.facts), operand))
            name = next((v.name for v in self.given if v.code == words and v.specimen.place == operand.place), None)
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
            output=self._aftermath.output,
            seconds=self._seconds,
            touched_files=self._aftermath.touched_files or self.statement.saves_files,
            replayable=not self.cut_short,
        )
        return Record(step, result.freeze() if result else None, [specimen for _, specimen in staged])

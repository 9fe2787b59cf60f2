"""What a `TensorRef` stands for: a tensor, and the tensors that are drawn beside it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorscope.core.kinds import Effect
from tensorscope.engine.tensor.run.record import StepRecord
from tensorscope.engine.tensor.sources.derivation import Derivation
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.variables import Variable
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import LAST_RESULT, Colouring, TensorRef


@dataclass(frozen=True)
class Subject:
    name: str
    snapshot: TensorSnapshot
    step: int | None = None
    """The step whose values it has. None for a variable as it is now."""
    derivation: Derivation | None = None
    companions: Sequence[tuple[str, TensorSnapshot]] = ()
    """Tensors of its shape that are no inputs, as a weight is to its gradient."""
    operators: tuple[str, ...] = ()
    colouring: Colouring = Colouring.VALUE

    @property
    def beside(self) -> Sequence[tuple[str, TensorSnapshot]]:
        inputs = self.derivation.inputs if self.derivation else ()
        return [*((name, operand.as_it_was()) for name, operand in inputs), *self.companions]


def find(workspace: Workspace, ref: TensorRef) -> Subject | None:
    if ref.beside is not None:
        main = find(workspace, replace(ref, beside=None))
        beside = main.beside[ref.beside : ref.beside + 1] if main else ()
        return Subject(*beside[0], ref.step) if beside else None
    if ref.name is not None:
        variable = workspace.variables.get(ref.name)
        return _as_it_is_now(workspace, variable) if variable else None
    record = workspace.previewed if ref.step is None else workspace.records.get(ref.step)
    if record is None:
        return None
    if ref.stage is not None and ref.stage < len(record.stages):
        name, colouring = record.step.stages[ref.stage].name, record.colouring_of_stage(ref.stage)
        return Subject(
            name, record.stages[ref.stage], ref.step, record.derivation_of_stage(ref.stage), (), (), colouring
        )
    if record.result:
        return _made_by(record, Subject(record.step.name or LAST_RESULT, record.result, ref.step))
    return Subject(*record.shown[0], ref.step, companions=record.shown[1:]) if record.shown else None


def _made_by(record: StepRecord, subject: Subject) -> Subject:
    derivation = None if _only_names_it(record) else record.derivation
    return replace(subject, derivation=derivation, operators=record.operators, colouring=record.colouring)


def _only_names_it(record: StepRecord) -> bool:
    """As the statement `x` does."""
    inputs = record.derivation.inputs if record.derivation else ()
    return record.step.effect is Effect.SAME and [each.name for each in inputs] == [record.step.name]


def _as_it_is_now(workspace: Workspace, variable: Variable) -> Subject:
    """With the inputs of the step that made it, unless it has been written to since."""
    subject, storage = Subject(variable.name, variable.snapshot), variable.snapshot.storage
    if variable.name.endswith(".grad") and (leaf := workspace.variables.get(variable.name.removesuffix(".grad"))):
        return replace(subject, companions=[(leaf.name, leaf.snapshot)])
    if gradient := workspace.variables.get(f"{variable.name}.grad"):
        return replace(subject, companions=[(gradient.name, gradient.snapshot)])
    for number in range(workspace.latest, max(storage.base.created_in_step, 1) - 1, -1) if storage else ():
        record = workspace.records.get(number)
        if record and record.step.name == variable.name and record.result and not _only_names_it(record):
            assert storage is not None
            is_current = record.result.place == variable.snapshot.place and storage.last_written <= number
            return _made_by(record, subject) if is_current else replace(subject, colouring=record.colouring)
    return subject

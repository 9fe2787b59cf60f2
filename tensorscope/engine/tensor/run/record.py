"""What is kept of a step, so that browsing it runs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tensorscope.core.kinds import Effect
from tensorscope.engine.tensor.run.recorder import Operation
from tensorscope.engine.tensor.sources.derivation import Derivation, Input
from tensorscope.engine.tensor.sources.tape import Operand
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.protocol.tensor import Colouring, Step

_ONLY_PLACE_VALUES = {"copy_", "fill_", "index_put_", "zero_"}


@dataclass
class StepRecord:
    step: Step
    number: int
    result: TensorSnapshot | None = None
    stages: list[TensorSnapshot] = field(default_factory=list)
    operations: list[Operation | None] = field(default_factory=list)
    """For each stage, the operation that made it. None for a variable that went in."""
    derivation: Derivation | None = None
    operators: tuple[str, ...] = ()
    """What the statement writes between its inputs, when it is as plain as `a @ b`."""
    shown: list[tuple[str, TensorSnapshot]] = field(default_factory=list)
    """What to draw for a step without a result: after backward, a gradient and its leaf."""

    @property
    def colouring(self) -> Colouring:
        return self.colouring_of_stage(len(self.stages) - 1)

    def colouring_of_stage(self, stage: int) -> Colouring:
        """By origin for as long as elements have only been moved about, and by value once any was computed."""
        done = [operation for operation in self.operations[: stage + 1] if operation]
        if not done:
            is_moved = self.step.effect is not Effect.NEW or self.result is None or self.result.bare_facts.numpy
            return Colouring.ORIGIN if is_moved else Colouring.VALUE
        return Colouring.VALUE if _computes(done) else Colouring.ORIGIN

    def derivation_of_stage(self, stage: int) -> Derivation | None:
        """Its inputs are the operation's own operands, named after the stages that they are."""
        if (operation := self.operations[stage]) is None:
            return None
        names = {
            snapshot.place: each.name for snapshot, each in zip(self.stages[:stage], self.step.stages, strict=False)
        }
        entries = [operation.entry] if operation.entry else []
        operands = (
            list(operation.entry.operands)
            if operation.entry
            else [Operand(s, self.number) for s in operation.inputs[:1]]
        )
        inputs = {
            each.snapshot.place: Input(names.get(each.snapshot.place, "operand"), replace(each, root=0))
            for each in operands
            if each.snapshot.layout
        }
        return Derivation(Operand(self.stages[stage], self.number), list(inputs.values()), entries)


def _computes(operations: Sequence[Operation]) -> bool:
    """`torch.arange(12).view(3, 4)` does not, but `torch.eye(3)` by itself does: its values are all that it has."""
    making = (each for each in operations if each.inputs and (each.effect is Effect.NEW or each.targets))
    return operations[-1].effect is Effect.NEW or any(each.name not in _ONLY_PLACE_VALUES for each in making)

"""Turn recorded operations into the stages that a step opens into."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorscope.core.layout.views import blockers, resolve_shape
from tensorscope.engine.tensor.run import stride_causes
from tensorscope.engine.tensor.run.recorder import Operation
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.variables import Variable
from tensorscope.protocol.tensor import Stage

_USUAL_NAMES = {"_unsafe_view": "view", "_reshape_alias": "view", "lift_fresh": "tensor", "_to_copy": "to"}


class Staged(NamedTuple):
    stage: Stage
    snapshot: TensorSnapshot
    operation: Operation | None = None


def stages_of(operations: Sequence[Operation], given: Sequence[Variable], step: int) -> list[Staged]:
    """Each operation, after the variables that go into it. Storages without a variable are labelled T1, T2 …."""
    names = {variable.snapshot.place: variable.name for variable in reversed(given)}
    temporaries = 0
    listed: set[object] = set()
    stages = []
    for number, op in enumerate(operations):
        entering = [source for source in op.inputs if source.place in names and source.place not in listed]
        for snapshot in (*entering, op.result):
            if snapshot.storage and not snapshot.storage.label:
                temporaries += 1
                snapshot.storage.label = f"T{temporaries}"
        for source in entering:
            if source.place not in listed:
                listed.add(source.place)
                stages.append(Staged(Stage(names[source.place], None, source.facts), source))
        listed.add(op.result.place)
        shape = reshaped_to(operations, number)
        source = op.inputs[0] if shape else op.result
        why = stride_causes.explain(blockers(source.layout, shape), source, step) if source.layout and shape else ""
        name = _USUAL_NAMES.get(op.name, op.name)
        stages.append(Staged(Stage(name, op.effect, op.result.facts, op.nbytes, op.flops, why), op.result, op))
    return stages


def reshaped_to(operations: Sequence[Operation], number: int) -> tuple[int, ...] | None:
    """A reshape that cannot be a view runs as a clone and then `_unsafe_view`."""
    match operations[number : number + 2]:
        case [Operation("clone") as clone, Operation("_unsafe_view") as view] if not clone.asked_for:
            shape, layout = view.result.bare_facts.shape, clone.inputs[0].layout
            return resolve_shape(shape, layout.numel) if shape and layout else None
    return None

"""What works in torch without a word, and is rarely what was meant."""

from collections.abc import Iterator, Sequence

from tensorscope.core.kinds import WarningKind
from tensorscope.core.text import units
from tensorscope.engine.tensor.run.recorder import Operation
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.tensor import Hazard

_PINNED_BYTES = 100_000
_PINNED_RATIO = 10


def overlapping_writes(operations: Sequence[Operation], changed: Sequence[Variable]) -> Iterator[Hazard]:
    """`changed` are the variables that the statement both mentions and changed."""
    for op in operations:
        for target in op.targets:
            if message := _overlap(op, target, changed):
                yield Hazard(WarningKind.OVERLAPPING_WRITE, message)
                return


def _overlap(op: Operation, target: TensorSnapshot, changed: Sequence[Variable]) -> str:
    layout = target.layout
    if layout is None or not layout.numel:
        return ""
    if layout.overlaps_itself():
        sharing = f"{layout.numel:,} elements that share {units.plural(layout.slots_read(), 'slot')}"
        return f"{op.name} wrote to {sharing}, so a slot was written more than once. Clone first."
    if any(source.place != target.place and source.overlaps(target) for source in op.inputs):
        return f"{op.name} read memory that it was also writing, so the result depends on the order. Clone the source."
    for variable in changed:
        whole = variable.snapshot
        if whole.storage is target.storage and whole.layout and len(whole.layout.readers(layout.offset, 2)) > 1:
            return f"Several elements of {variable.name} share the slot that was written, so they all changed."
    return ""


def pinned_storages(bound: Sequence[Variable], dropped: Sequence[Variable], variables: Variables) -> Iterator[Hazard]:
    """A small view that was just made, or that has just become all that is left of a large storage."""
    views = [variable for variable in bound if not variable.nested and _pins(variable)]
    for variable in dropped:
        if variable.base and variable.base.nbytes >= _PINNED_BYTES and not _pins(variable):
            left = variables.sharing(variable.snapshot)
            views += left[:1] if left and _pins(*left) else []
    for view in views[:1]:
        facts = view.snapshot.facts
        copy = "copy" if facts.numpy else "clone"
        yield Hazard(
            WarningKind.PINNED_STORAGE,
            f"{view.name} uses {units.size(facts.bytes_used)}, but keeps all {units.size(facts.storage_bytes)} of "
            f"{facts.storage} alive, and saving it may write all of that. {view.code}.{copy}() would let go.",
        )


def _pins(*views: Variable) -> bool:
    facts = views[0].snapshot.bare_facts
    if facts.layout is None or facts.storage_bytes < _PINNED_BYTES:
        return False
    return sum(view.snapshot.bare_facts.bytes_used for view in views) * _PINNED_RATIO <= facts.storage_bytes

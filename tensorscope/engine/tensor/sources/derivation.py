"""How one tensor was made: the operations, the inputs by their names, and the sources of an element among them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tensorscope.core.layout.strides import Index
from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed, Picks, Span, distinct, locate
from tensorscope.engine.tensor.sources.rules.base import Read, all_of
from tensorscope.engine.tensor.sources.tape import Entry, Escape, Operand, Tape
from tensorscope.engine.tensor.sources.walk import Needed, Walk, counted_as, one_by_one
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import Ints, StepStorage
from tensorscope.engine.tensor.state.variables import Variable


class Input(NamedTuple):
    name: str
    operand: Operand
    """The whole tensor, as it was before the step."""


class Reading(NamedTuple):
    """What was read of one input, in its own slots."""

    slots: Ints | range
    repeats: int = 1


class Followed(NamedTuple):
    readings: list[Reading]
    """One for each input."""
    work: int


@dataclass(frozen=True)
class Derivation:
    result: Operand
    inputs: Sequence[Input]
    entries: Sequence[Entry] = ()
    escapes: Sequence[Escape] = ()
    obstacle: str = ""
    """Why no element of it can be followed."""

    def follow(self, picks: Picks, by_any_name: bool = False) -> Followed:
        """Raises NotFollowed. With `by_any_name`, a slot counts for every input over it, and not just the one read."""
        if self.obstacle:
            raise NotFollowed(self.obstacle)
        walk = Walk(self.entries)
        found = walk.run(Read(self.result, picks))
        self._refuse_escapes()
        readings: list[list[Reading]] = [[] for _ in self.inputs]
        for needed in found:
            needed = needed if self._inputs_over(needed.operand) else _through_numpy_copy(needed)
            readers = self._inputs_over(needed.operand) if by_any_name else self.readers(needed.operand)
            for number, slots in _shared_out(needed, {number: self.inputs[number].operand for number in readers}):
                readings[number].append(Reading(slots, needed.repeats))
        return Followed([_merged(each) for each in readings], walk.work)

    def _inputs_over(self, operand: Operand) -> list[int]:
        return [number for number, each in enumerate(self.inputs) if each.operand.base is operand.base]

    def readers(self, operand: Operand) -> list[int]:
        """The inputs that an operand stands for: the one that it is a view of, or else all in its storage."""
        over = self._inputs_over(operand)
        by_root = [number for number in over if operand.root and self.inputs[number].operand.root == operand.root]
        same = [number for number in over if self.inputs[number].operand.snapshot.place == operand.snapshot.place]
        return by_root or same or over

    def _refuse_escapes(self) -> None:
        """Values of the inputs that left torch may have come back as plain numbers, or as the bounds of a slice."""
        for escape in self.escapes:
            if escape.operand.snapshot.layout is None or Walk(self.entries[: escape.position]).run(
                all_of(escape.operand)
            ):
                raise NotFollowed(f"A value {escape.how}, and torch cannot see what became of it.")

    def element_using(self, number: int, slot: int, near: Index) -> Index | None:
        """An element of the result that was made from this slot of an input, with the indices of `near` if it can."""
        spans = [Span(0, size) for size in self.result.shape]

        def uses(dim: int, span: Span) -> bool:
            return slot in self.follow((*spans[:dim], span, *spans[dim + 1 :])).readings[number].slots

        if slot not in self.follow(tuple(spans)).readings[number].slots:
            return None
        for dim, size in enumerate(self.result.shape):
            start, length = (near[dim], 1) if uses(dim, Span(near[dim], 1)) else (0, size)
            while length > 1:
                half = length // 2
                start, length = (start, half) if uses(dim, Span(start, half)) else (start + half, length - half)
            spans[dim] = Span(start, 1)
        return tuple(int(span.start) for span in spans)


def one_element(index: Index) -> Indices:
    return tuple(np.array([i]) for i in index)


def _through_numpy_copy(needed: Needed) -> Needed:
    """NumPy's copies are not on the tape, but their origins are known."""
    snapshot = needed.operand.snapshot
    if snapshot.storage is None or snapshot.storage.created_in_step != needed.operand.step:
        return needed
    followed = origins.follow_back(snapshot, one_by_one(needed.slots))
    if followed is None or (followed[1] < 0).any():
        raise NotFollowed("It was made where torch's operations cannot be seen, as in NumPy or a compiled kernel.")
    storage, slots = followed
    facts = replace(snapshot.bare_facts, itemsize=storage.itemsize)
    return Needed(Operand(TensorSnapshot(facts, storage), needed.operand.step), distinct(slots))


def _shared_out(needed: Needed, inputs: dict[int, Operand]) -> Iterator[tuple[int, Ints | range]]:
    """The needed slots that lie in each input. Every one must lie in some input."""
    source = needed.operand.snapshot
    is_named = np.zeros(1, dtype=bool)
    for number, operand in inputs.items():
        layout, snapshot = operand.layout, operand.snapshot
        counts_alike = (source.start_in_base, source.itemsize) == (snapshot.start_in_base, snapshot.itemsize)
        if isinstance(needed.slots, range) and counts_alike and needed.slots == layout.span and layout.is_gapless:
            is_named = is_named | True
            yield number, needed.slots
        else:
            theirs = counted_as(one_by_one(needed.slots), source, snapshot)
            inside = locate(layout, theirs.ravel())[1].reshape(theirs.shape)
            is_named = is_named | inside.any(axis=1)
            yield number, distinct(theirs[inside])
    if not is_named.all():
        raise NotFollowed("It reads memory that no variable holds, or that was filled where torch cannot see it.")


def _merged(readings: Sequence[Reading]) -> Reading:
    if len(readings) == 1:
        return readings[0]
    if everything := next((reading for reading in readings if isinstance(reading.slots, range)), None):
        return Reading(everything.slots)
    return Reading(distinct(np.concatenate([np.zeros(0, dtype=np.int64), *(reading.slots for reading in readings)])))


def older_operands(result: Operand, entries: Sequence[Entry]) -> list[Operand]:
    """Those in memory from before the step that some element of the result may depend on, in the order of their use."""
    reached, found = {result.base}, [result]
    for entry in reversed(entries):
        if any(output.base in reached for output in entry.outputs):
            found[:0] = operands = list(entry.operands)
            reached.update(operand.base for operand in operands)
    return [each for each in found if each.base and each.base.created_in_step != result.step]


def inputs_of(
    result: Operand, tape: Tape, given: Sequence[Variable], others: Callable[[StepStorage], Sequence[Variable]]
) -> list[Input]:
    """The variables that went into a result. `given` are those in the statement, and `others` gives the rest."""
    mentioned: dict[object, list[Variable]] = {}
    for variable in given:
        mentioned.setdefault(variable.base, []).append(variable)
    used: dict[Variable, None] = {}
    for operand in older_operands(result, tape.entries):
        assert operand.base is not None
        near = mentioned.get(operand.base) or others(operand.base)
        same = [variable for variable in near if variable.identity == operand.root]
        # A tied weight has several names in one model, and the first will do.
        by_root = {variable.root: variable for variable in reversed(same)} if operand.base in mentioned else {}
        overlapping = (variable for variable in near if variable.snapshot.overlaps(operand.snapshot))
        used.update(dict.fromkeys(by_root.values() or same[:1] or overlapping))
    if not used and (tape.is_full or not tape.entries or any(e.info.op.namespace != "aten" for e in tape.entries)):
        used = dict.fromkeys(given)
    place = {variable: number for number, variable in enumerate(given)}
    ordered = sorted(used, key=lambda variable: (variable.nested, place.get(variable, len(place))))
    return [Input(each.name, tape.at_start(each.snapshot, each.identity)) for each in ordered if each.snapshot.layout]

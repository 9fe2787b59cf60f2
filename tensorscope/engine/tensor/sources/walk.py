"""Go backwards through a step's operations, from some elements of a result to the memory that was there before."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorscope.engine.tensor.sources import rules
from tensorscope.engine.tensor.sources.picks import NotFollowed, distinct, locate, slots_read, within_limit
from tensorscope.engine.tensor.sources.rules.arithmetic import elementwise
from tensorscope.engine.tensor.sources.rules.base import Read
from tensorscope.engine.tensor.sources.tape import Entry, Operand
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import Ints, StepStorage

_MOST_WORK = 1 << 25


class Needed(NamedTuple):
    """Slots whose values the followed elements depend on, counted as `operand` counts them."""

    operand: Operand
    slots: Ints | range
    repeats: int = 1
    """How many results of a broadcast read each of them."""


def one_by_one(slots: Ints | range) -> Ints:
    if isinstance(slots, range):
        within_limit(len(slots))
        return np.arange(slots.start, slots.stop)
    return slots


def counted_as(slots: Ints, old: TensorSnapshot, new: TensorSnapshot) -> Ints:
    """The same bytes as slots of another tensor, which may have another dtype or a borrowed storage.

    There is a row for each given slot, since it may cover several.
    """
    shift = old.start_in_base - new.start_in_base
    if not shift and old.itemsize == new.itemsize:
        return slots[:, None]
    pieces = np.arange(0, old.itemsize, math.gcd(old.itemsize, new.itemsize, shift))
    return (slots[:, None] * old.itemsize + shift + pieces) // new.itemsize


def overwrites_its_input(entry: Entry) -> bool:
    """Then its result depends on the order in which torch happened to go through the elements."""
    targets = [output.snapshot for output in entry.outputs] if entry.info.writes else []
    return any(
        (target.layout and target.layout.overlaps_itself())
        or any(each.snapshot.place != target.place and each.snapshot.overlaps(target) for each in entry.operands)
        for target in targets
    )


class Walk:
    """`run` gives what came from before the entries."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._needed: dict[StepStorage | None, list[Needed]] = {}
        self.work = 0
        """How many elements were handled."""

    def run(self, start: Read) -> list[Needed]:
        self._add(start)
        for entry in reversed(self._entries):
            # All its outputs are settled first, since an in-place operation reads the memory that it writes.
            reads = [read for number in range(len(entry.outputs)) for read in self._undo(entry, number)]
            is_elementwise = bool(reads) and rules.rule_for(entry) is elementwise
            for read in reads:
                size = max(read.operand.layout.without_repeats().numel, 1)
                self._add(read, entry.outputs[0].layout.numel // size if is_elementwise else 1)
        return [each for group in self._needed.values() for each in group]

    def _add(self, read: Read, repeats: int = 1) -> None:
        slots = slots_read(read.operand.layout, read.picks)
        self._count(1 if isinstance(slots, range) else len(slots))
        if len(slots):
            self._needed.setdefault(read.operand.base, []).append(Needed(read.operand, slots, repeats))

    def _count(self, work: int) -> None:
        self.work += work
        if self.work > _MOST_WORK:
            raise NotFollowed(f"It takes more than {_MOST_WORK:,} elements in all.")

    def _undo(self, entry: Entry, number: int) -> Iterator[Read]:
        """Replace the needed slots that one output filled by what the entry read to fill them."""
        output = entry.outputs[number]
        if output.base not in self._needed:
            return
        filled, left = [], []
        for needed in self._needed.pop(output.base):
            slots = one_by_one(needed.slots)
            self._count(len(slots))
            theirs = counted_as(slots, needed.operand.snapshot, output.snapshot)
            inside = locate(output.layout, theirs.ravel())[1].reshape(theirs.shape)
            filled.append(theirs[inside])
            if not (done := inside.all(axis=1)).all():
                left.append(needed._replace(slots=slots[~done]))
        if left:
            self._needed[output.base] = left
        if (slots := distinct(np.concatenate(filled))).size:
            if overwrites_its_input(entry):
                raise NotFollowed(f"{entry.info.name} wrote to memory that it was also reading or writing.")
            yield from rules.reads(entry, number, locate(output.layout, slots)[0])

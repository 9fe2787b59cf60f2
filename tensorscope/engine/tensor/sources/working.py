"""Spell out the arithmetic behind one element with its real numbers, such as `3×1 + 4×5 + 5×9`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorscope.core.layout.strides import Index
from tensorscope.engine.tensor.sources import rules
from tensorscope.engine.tensor.sources.derivation import Derivation
from tensorscope.engine.tensor.sources.formulas import FORMULAS, Calculation
from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed, first_slots, locate
from tensorscope.engine.tensor.sources.rules.base import Read
from tensorscope.engine.tensor.sources.tape import Operand
from tensorscope.engine.tensor.sources.terms import NoWorking, Term, Terms, number

_SPELLINGS = ((4, 12), (4, 6), (4, 4), (4, 3), (4, 2), (4, 1), (1, 4), (1, 2), (1, 1))
"""How many operations deep each spelling goes, and how many terms of a list it shows."""
_SHORT_ENOUGH = 36
_LONGEST = 240
_MOST_VALUES = 150


class _Making(NamedTuple):
    """The entry that wrote a slot, and what it read for that."""

    position: int
    output: int
    at: Indices
    reads: list[Read]


def spellings(derivation: Derivation, index: Index) -> tuple[str, ...]:
    """From the fullest to the shortest. Empty when there is no formula, or its numbers are gone."""
    speller = _Speller(derivation)
    found: list[str] = []
    for depth, most in _SPELLINGS:
        try:
            with np.errstate(all="ignore"):
                text = speller.spell(derivation.result.layout.slot(index), depth, most)
        except (NoWorking, NotFollowed):
            continue
        if len(text) < (len(found[-1]) if found else _LONGEST):
            found.append(text)
        if len(text) <= _SHORT_ENOUGH:
            break
    return tuple(found)


class _Speller:
    def __init__(self, derivation: Derivation) -> None:
        self._derivation = derivation
        self._makings: dict[tuple[Operand, int], _Making | None] = {}
        self._values: dict[tuple[Operand, int], Term | None] = {}
        self._most = self._values_left = 0

    def spell(self, slot: int, depth: int, most: int) -> str:
        self._most, self._values_left = most, _MOST_VALUES
        return self._term(self._derivation.result, slot, len(self._derivation.entries), depth, is_whole=True).text

    def _term(self, operand: Operand, slot: int, before: int, depth: int, is_whole: bool = False) -> Term:
        """What a slot held before an entry. `is_whole` says that the result is this very element, only moved."""
        self._values_left -= 1
        if self._values_left < 0:
            raise NoWorking
        value = None if is_whole else self._value(operand, slot)
        if (depth > 0 or value is None) and (making := self._making(operand, slot, before)):
            try:
                return self._formula(making, depth, is_whole)
            except (NoWorking, NotFollowed):
                value = value if self._values_left >= 0 else None
        elif is_whole:
            return self._by_name(operand, slot)
        if value is None:
            raise NoWorking
        return value

    def _formula(self, making: _Making, depth: int, is_whole: bool) -> Term:
        entry = self._derivation.entries[making.position]
        if (formula := FORMULAS.get(rules.rule_for(entry))) is None:
            raise NoWorking

        def terms(read: Read) -> Terms:
            slots, count = first_slots(read.operand.layout, read.picks, self._most)
            # In a list, only a little of each term's own working can be read.
            inner = depth - 1 if count == 1 else 0
            return Terms([self._term(read.operand, slot, making.position, inner) for slot in slots.tolist()], count)

        def moved(read: Read) -> Term:
            slot = int(first_slots(read.operand.layout, read.picks, 1)[0][0])
            return self._term(read.operand, slot, making.position, depth, is_whole)

        return formula(Calculation(entry, making.output, making.at, making.reads, terms, moved, is_whole))

    def _value(self, operand: Operand, slot: int) -> Term | None:
        if (operand, slot) not in self._values:
            snapshot = operand.as_it_was()
            raw = snapshot.read(np.array([slot]))
            value = None if raw is None else snapshot.bare_facts.as_read(snapshot.decode(raw)[0])
            self._values[operand, slot] = number(value) if isinstance(value, int | float | complex) else None
        return self._values[operand, slot]

    def _making(self, operand: Operand, slot: int, before: int) -> _Making | None:
        if (operand, slot) not in self._makings:
            self._makings[operand, slot] = self._find_making(operand, slot, before)
        return self._makings[operand, slot]

    def _find_making(self, operand: Operand, slot: int, before: int) -> _Making | None:
        for position in reversed(range(before)):
            entry = self._derivation.entries[position]
            for output, made in enumerate(entry.outputs):
                if made.base is operand.base:
                    if not _counts_alike(made, operand):
                        raise NoWorking
                    at, inside = locate(made.layout, np.array([slot]))
                    if inside[0]:
                        return _Making(position, output, at, rules.reads(entry, output, at))
        return None

    def _by_name(self, operand: Operand, slot: int) -> Term:
        for name, source in map(self._derivation.inputs.__getitem__, self._derivation.readers(operand)):
            if _counts_alike(source, operand) and (indices := source.layout.readers(slot)):
                return Term(f"{name}[{_subscript(indices[0])}]")
        raise NoWorking


def _counts_alike(one: Operand, other: Operand) -> bool:
    """False when one reads the other's bytes as another dtype, or with other signs."""
    facts = [each.snapshot.bare_facts for each in (one, other)]
    same_start = one.snapshot.start_in_base == other.snapshot.start_in_base
    return same_start and len({(each.dtype, each.conjugated, each.negated) for each in facts}) == 1


def _subscript(index: Sequence[int]) -> str:
    return ", ".join(map(str, index)) or "()"

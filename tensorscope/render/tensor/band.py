"""The rows that show one storage: its slots, their values, the order of reading, and a map of all of it."""

import math
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum, auto
from itertools import islice

from rich.segment import Segment
from rich.text import Text

from tensorscope.core.layout.slot_runs import SlotRuns
from tensorscope.core.layout.strides import Layout
from tensorscope.render.styles import ACCENT, KEY, MUTED, STRONG
from tensorscope.render.tensor import palette
from tensorscope.render.tensor.lines import Line, gap, words
from tensorscope.render.tensor.picture import Mark, Picture, first_readers
from tensorscope.render.tensor.table import page, tail
from tensorscope.render.text import printable

_LONGEST_NAME = 12
_MOST_DIGITS = 5
_MOST_ORDERS = 3
_WIDEST_ON_MAP = 4
_GOLD = palette.ink_only(palette.GOLD)
Slots = Sequence[int | None]
"""None stands for a stretch that is left out."""


class RowKind(IntEnum):
    """From the top."""

    SLOTS = auto()
    ABOVE = auto()
    """This and BELOW make the cells taller."""
    VALUES = auto()
    BELOW = auto()
    NUMBERS = auto()
    MAP = auto()
    NOTE = auto()
    """Left empty for the note, where the values leave no room beside them."""


class Band:
    """`pictures` are those in the storage, and the last one's cells are drawn."""

    def __init__(self, pictures: list[Picture], is_result: bool) -> None:
        self.pictures, self.picture = pictures, pictures[-1]
        self.count, details = self.picture.facts.slots, self.picture.details
        names = ", ".join(dict.fromkeys(each.name for each in pictures))
        self.label = f"{self.picture.facts.storage} {_short(names)}"
        layouts = {each.name: each.layout for each in reversed(pictures)}
        layouts |= {r.name: r.layout for r in details.relatives if r.layout and r.name not in layouts}
        # A tensor that reads its whole storage from left to right would only repeat the slot numbers.
        orders = [
            (name, each)
            for name, each in layouts.items()
            if not each.contiguous or (is_result and each.numel != self.count)
        ][:_MOST_ORDERS]
        largest = max([self.count, *(layout.numel for _, layout in orders)])
        self._digits = max(self.picture.value_width, min(len(str(largest - 1)) - (largest > 100), _MOST_DIGITS))
        self.numbers = [(f"{_short(name)} reads", self._turns(layout)) for name, layout in orders]
        if source := details.copied_from:
            self.numbers.insert(0, ("old slot" if is_temporary(source) else f"from {source}", self._came_from))
        self._is_all_read = any(each.layout.contiguous and each.layout.numel == self.count for each in pictures)
        self.rows: list[RowKind] = []
        self.folds = 1
        self.cell_width = self._digits + 2
        self.value_width = self.picture.value_width
        self.values_width = self.map_width = 1

    def _turns(self, layout: Layout) -> Callable[[int], str]:
        def turn(slot: int) -> str:
            readers = first_readers(layout, slot)
            more = "+" * (len(readers) > 1)
            return tail(layout.position(readers[0]), self._digits + 1 - len(more)) + more if readers else "·"

        return turn

    def _came_from(self, slot: int) -> str:
        cell = self.picture.cells.get(slot)
        return "·" if cell is None or cell.came_from is None else tail(cell.came_from, self._digits + 1)

    @property
    def fit(self) -> int:
        return max(1, self.values_width // self.cell_width)

    @property
    def is_whole(self) -> bool:
        return self.count <= self.fit * self.folds

    @property
    def whole_width(self) -> int:
        return self.count * self.cell_width

    @property
    def height(self) -> int:
        return len(self.rows) * self.folds

    def _lit_among(self, slots: Slots) -> set[int]:
        lit = [each.lit_slots for each in self.pictures if each.lit_slots]
        return {slot for each in lit for slot in slots if slot is not None and slot in each}

    def _is_read(self, slot: int) -> bool:
        return self._is_all_read or any(first_readers(each.layout, slot) for each in self.pictures)

    def _cursors(self) -> list[int]:
        return [each.slot for each in self.pictures if each.show_cursor]

    def _in_sight(self) -> Slots:
        """Sources that lie far apart are brought together."""
        picture, fit = next((each for each in self.pictures if each.show_cursor), self.picture), self.fit
        if self.is_whole:
            return range(self.count)
        if picture.show_cursor or not picture.lit or not picture.lit.slots:
            return page(picture.slot, fit, self.count)
        span = picture.lit.slots.span
        if len(span) <= fit:
            around = page(span.start, fit, self.count)
            start = around.start if span.stop <= around.stop else min(span.start, self.count - fit)
            return range(start, start + fit)
        shown: list[int | None] = []
        for slot in islice(picture.lit.slots.starting_at(0), fit):
            if shown and (last := shown[-1]) is not None:
                shown += range(last + 1, slot) if slot - last <= max(fit // 3, 2) else [None]
            shown.append(slot)
        shown = shown[: max(fit - 1, 1)] if len(shown) >= fit else shown
        return shown if shown[-1] in (None, span[-1]) else [*shown, None]

    def slots(self) -> Iterator[int]:
        if RowKind.VALUES in self.rows:
            yield from (slot for slot in self._in_sight() if slot is not None)
        if RowKind.MAP in self.rows and self.count <= self.map_width:
            yield from range(self.count)

    def folded(self) -> list[Slots]:
        slots = self._in_sight()
        length = max(math.ceil(len(slots) / self.folds), 1)
        return [slots[start : start + length] for start in range(0, length * self.folds, length)]

    def lines(self) -> Iterator[tuple[RowKind, Segment, Line]]:
        """Each with its kind and its label."""
        name = words(self.label, STRONG)
        for slots in self.folded():
            numbers = iter(self.numbers)
            for kind in self.rows:
                if kind is RowKind.VALUES:
                    yield kind, name, self._values(slots)
                elif kind in (RowKind.ABOVE, RowKind.BELOW):
                    yield kind, words(""), self._padding(slots)
                elif kind is RowKind.MAP:
                    yield kind, words("map", MUTED) if RowKind.VALUES in self.rows else name, self._map()
                elif kind is RowKind.NOTE:
                    yield kind, words(""), []
                elif kind is RowKind.SLOTS:
                    yield kind, words("slot", MUTED), self.slot_numbers(slots)
                else:
                    label, number = next(numbers)
                    yield kind, words(label, MUTED), self._numbers(number, slots, "")

    def slot_numbers(self, slots: Slots) -> Line:
        return self._numbers(lambda slot: tail(slot, self.cell_width - 1), slots, MUTED)

    def _numbers(self, number: Callable[[int], str], slots: Slots, style: str) -> Line:
        cursors, line = self._cursors(), []
        for slot in slots:
            text = f"{'' if slot is None else number(slot)} ".rjust(self.value_width + 2)
            line.append(words(text.center(self.cell_width), KEY if slot in cursors else style))
        return line

    def _values(self, slots: Slots) -> Line:
        cursors, lit, line = self._cursors(), self._lit_among(slots), []
        for slot in slots:
            if slot is None:
                line.append(words("…".center(self.cell_width), MUTED))
            else:
                mark = Mark.CURSOR if slot in cursors else Mark.LIT if slot in lit else Mark.NONE
                line += self.picture.cell(
                    slot, self.cell_width, mark, as_stored=True, is_read=self._is_read(slot), digits=self.value_width
                )
        return line

    def _padding(self, slots: Slots) -> Line:
        lit, line = self._lit_among(slots), []
        for slot in slots:
            if slot is None or not self._is_read(slot):
                line.append(gap(self.cell_width))
            else:
                line += self.picture.padding(slot, self.cell_width, Mark.LIT if slot in lit else Mark.NONE)
        return line

    def _map(self) -> Line:
        """The whole storage on one line: its colours while each slot gets a column, or else the stretch in use."""
        picture, count, width, cursors = self.picture, self.count, self.map_width, self._cursors()
        if scale := min(width // count, _WIDEST_ON_MAP):
            sources = self._lit_among(range(count))
            return [self._on_map(slot, scale, slot in cursors, slot in sources) for slot in range(count)]
        used, unused, inside = _stretch(picture.layout.span, count, width), words("·", MUTED), words("━", ACCENT)
        line = [unused] * used.start + [inside] * len(used) + [unused] * (width - used.stop)
        for part in (each.lit for each in self.pictures if each.lit):
            mark = Segment("▆" if all(run.step == 1 for run in part.slots.runs[:1]) else "┃", _GOLD)
            for x in _columns_hit(part.slots, count, width):
                line[x] = mark
        for slot in cursors:
            line[min(slot * width // count, width - 1)] = words("▲", STRONG)
        return line

    def _on_map(self, slot: int, width: int, has_cursor: bool, is_lit: bool) -> Segment:
        """Half as high as a cell, so that the map is not taken for another row of values. A source stands out."""
        key = ("on map", slot, width, has_cursor, is_lit, len(self.pictures))
        found: Segment | None = self.picture.drawn.get(key)
        if found:
            return found
        cell = self.picture.cells.get(slot)
        if has_cursor:
            found = words("▲".center(width), STRONG)
        elif cell is None or not self._is_read(slot):
            return words("·".center(width), MUTED)
        else:
            found = Segment(("█" if is_lit else "▄") * width, palette.ink_only(self.picture.colour(cell, is_lit)))
        self.picture.drawn[key] = found
        return found

    def slot_at(self, x: int, y: int) -> int | None:
        fold, row = divmod(y, len(self.rows))
        if self.rows[row] is RowKind.MAP:
            scale = min(self.map_width // self.count, _WIDEST_ON_MAP)
            slot = x // scale if scale else x * self.count // self.map_width
            return slot if slot < self.count else None
        return next(iter(self.folded()[fold][x // self.cell_width :]), None)


def is_temporary(storage: str) -> bool:
    return storage.startswith("T")


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]


def _stretch(span: range, count: int, width: int) -> range:
    start = min(max(span.start, 0) * width // count, width - 1) if span and count else 0
    return range(start, min(max(start + 1, -(-span.stop * width // count)), width) if span and count else 0)


def _columns_hit(slots: SlotRuns, count: int, width: int) -> Iterator[int]:
    """On a map of `count` slots. Of many slots, only the first in each column is looked for."""
    if len(slots) <= width:
        yield from (min(slot * width // count, width - 1) for slot in slots.starting_at(0))
        return
    x = 0
    while x < width and (slot := next(slots.starting_at(-(-x * count // width)), None)) is not None:
        x = min(slot * width // count, width - 1) + 1
        yield x - 1


def extent_bar(span: range, count: int, width: int) -> Text:
    """The stretch of `count` slots that `span` covers."""
    used = _stretch(span, count, width)
    return Text.assemble(("·" * used.start, MUTED), ("━" * len(used), ACCENT), ("·" * (width - used.stop), MUTED))

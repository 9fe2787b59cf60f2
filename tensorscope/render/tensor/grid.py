"""A tensor as numbers: two dims as a table, and the others as slices side by side."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tensorscope.core.layout.strides import Index
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.tensor.lines import Line, fitted, gap, words
from tensorscope.render.tensor.picture import Mark, Picture
from tensorscope.render.tensor.table import GAP, Table, page, part_in_sight, slice_label, tail

CellSize = tuple[int, int]
CELL_SIZES = ((15, 5), (13, 5), (11, 3), (9, 3), (7, 3), (7, 2), (5, 2), (3, 2), (7, 1), (6, 1), (5, 1), (4, 1), (3, 1))
"""From the roomiest to the tightest. A cell grows beyond its width here if its values need that."""
_FOLDS = (32, 20, 16, 10, 8, 5, 4, 2, 1)


@dataclass(frozen=True)
class Grid:
    """Where everything goes, for one size and cursor."""

    picture: Picture
    table: Table
    slices: range
    rows: range
    columns: range
    cell_width: int
    cell_height: int = 1
    across: int = 1
    numbered: bool = True
    size: tuple[int, int] = (0, 0)

    @classmethod
    def whole(cls, picture: Picture, width: int, height: int, cell: CellSize) -> "Grid | None":
        """With every element in sight, in cells of this size."""
        cell_width = max(cell[0], picture.value_width + 2)
        table = _table(picture, width, cell_width)
        if table.folded and not _table(picture, width, picture.value_width + 2).folded:
            return None
        count = table.slices
        grid = cls(
            picture, table, range(count), range(table.rows), range(table.columns), cell_width, cell[1]
        )._unnumbered_if_short(height)
        fit_across, fit_down = (width + GAP) // (grid.slice_width + GAP), height // grid.slice_height
        # Rows of slices follow the innermost leading dim where they can.
        for across in (table.leading.shape[-1] if count > 1 else 1, math.ceil(count / max(fit_down, 1))):
            if 0 < across <= fit_across and math.ceil(count / across) <= fit_down:
                return replace(grid, across=across, size=(width, height))
        return None

    @classmethod
    def plan(cls, picture: Picture, width: int, height: int, largest: CellSize = CELL_SIZES[0]) -> "Grid":
        key = ("whole grid", width, height, largest)
        if key not in picture.drawn:
            grids = (cls.whole(picture, width, height, cell) for cell in CELL_SIZES[CELL_SIZES.index(largest) :])
            picture.drawn[key] = next(filter(None, grids), None)
        whole: Grid | None = picture.drawn[key]
        return whole or cls._paged(picture, width, height)

    @classmethod
    def _paged(cls, picture: Picture, width: int, height: int) -> "Grid":
        least = picture.value_width + 2
        table = _table(picture, width, least)
        number, row, column = table.place(picture.drawn_index)
        grid = cls(
            picture, table, range(table.slices), range(table.rows), range(table.columns), least
        )._unnumbered_if_short(height)
        fit_across, fit_down = (width + GAP) // (grid.slice_width + GAP), height // grid.slice_height
        if (at_once := fit_across * fit_down) > 1:
            slices = page(number, at_once, table.slices)
            return replace(grid, slices=slices, across=min(fit_across, len(slices)), size=(width, height))
        numbered = table.rows != height or table.columns * least + grid.label_width > width
        cell_width = max(least, min(4, len(str(table.columns)) + 1))
        rows = page(row, height - numbered, table.rows)
        columns = page(column, (width - grid.label_width) // cell_width, table.columns)
        return cls(
            picture, table, range(number, number + 1), rows, columns, cell_width, 1, 1, numbered, (width, height)
        )

    def _unnumbered_if_short(self, height: int) -> "Grid":
        """A last row of values matters more than the numbers of the columns."""
        return replace(self, numbered=False) if self.cell_height == 1 and self.slice_height == height + 1 else self

    @cached_property
    def label_width(self) -> int:
        return len(self.table.row_label(self.table.rows - 1))

    @property
    def _labelled(self) -> bool:
        """A lone slice is named in the frame."""
        return len(self.slices) > 1

    @cached_property
    def slice_width(self) -> int:
        label = len(slice_label(self.picture, self.table, self.table.slices - 1)) if self._labelled else 0
        return self.label_width + max(len(self.columns) * self.cell_width, label)

    @property
    def slice_height(self) -> int:
        return self._labelled + self.numbered + len(self.rows) * self.cell_height

    @property
    def used(self) -> tuple[int, int]:
        down = math.ceil(len(self.slices) / self.across)
        return self.across * (self.slice_width + GAP) - GAP, down * self.slice_height

    @cached_property
    def margin(self) -> tuple[int, int]:
        (width, height), (used_width, used_height) = self.size, self.used
        return max(width - used_width, 0) // 2, max(height - used_height, 0) // 2

    @property
    def is_whole(self) -> bool:
        table = self.table
        return (len(self.slices), len(self.rows), len(self.columns)) == (table.slices, table.rows, table.columns)

    @property
    def page_height(self) -> int:
        return len(self.rows)

    @cached_property
    def _row_slots(self) -> dict[tuple[int, int], list[int]]:
        key = ("slots", self.table, self.slices, self.rows, self.columns)
        if key not in self.picture.drawn:
            places = ((number, row) for number in self.slices for row in self.rows)
            self.picture.drawn[key] = {place: self.table.row_slots(*place, self.columns) for place in places}
        slots: dict[tuple[int, int], list[int]] = self.picture.drawn[key]
        return slots

    def slots(self) -> Iterator[int]:
        for slots in self._row_slots.values():
            yield from slots

    def index_at(self, x: int, y: int) -> Index | None:
        across, x = divmod(x - self.margin[0], self.slice_width + GAP)
        down, y = divmod(y - self.margin[1], self.slice_height)
        number = self.slices.start + down * self.across + across
        row = self.rows.start + (y - self._labelled - self.numbered) // self.cell_height
        column = self.columns.start + (x - self.label_width) // self.cell_width
        inside = 0 <= across < self.across and number in self.slices and row in self.rows and column in self.columns
        return self.picture.from_drawn(self.table.index(number, row, column)) if inside else None

    def moved(self, down: int, right: int) -> Index:
        return self.picture.from_drawn(self.table.moved(self.picture.drawn_index, down, right, self.across))

    def notes(self) -> list[str]:
        """For the frame, in the places of a heat map's. Numbers are never sampled."""
        return ["", part_in_sight(self.picture, self.table, len(self.slices), self.rows, self.columns)]

    def lines(self) -> list[Line]:
        lines = [[gap(self.size[0])]] * self.margin[1]
        for first in self.slices[:: self.across]:
            band = range(first, min(first + self.across, self.slices.stop))
            lines += self._heading(band)
            for row in self.rows:
                lines += self._row(band, row)
        return lines

    def _joined(self, parts: list[Line]) -> Line:
        line = [gap(self.margin[0])]
        for part in parts[:-1]:
            line += fitted(part, self.slice_width + GAP)
        return fitted(line + parts[-1], self.size[0])

    def _heading(self, band: range) -> list[Line]:
        key = ("heading", band, self.columns, self.cell_width, self.size, self.numbered, self._labelled)
        if key not in self.picture.drawn:
            indent, width, digits = gap(self.label_width), self.cell_width, self.picture.value_width
            labels = [[indent, words(slice_label(self.picture, self.table, n), STRONG)] for n in band]
            numbers = ["+" * self.table.folded + tail(n, width - 1) for n in self.columns if self.table.layout.rank]
            text = "".join(f"{number} ".rjust(digits + 2).center(width)[:width] for number in numbers)
            rows = [labels] * self._labelled + [[[indent, words(text, MUTED)]] * len(band)] * self.numbered
            self.picture.drawn[key] = list(map(self._joined, rows))
        lines: list[Line] = self.picture.drawn[key]
        return lines

    def _row(self, band: range, row: int) -> list[Line]:
        picture, lit = self.picture, self.picture.lit_slots
        slots = [self._row_slots[number, row] for number in band]
        cursor = picture.show_cursor and any(picture.slot in part for part in slots) and (picture.slot, picture.index)
        lights = tuple([slot for part in slots for slot in part if slot in lit]) if lit else ()
        key = (band, row, self.columns, self.cell_width, self.cell_height, self.size, cursor, lights)
        lines: list[Line] | None = picture.drawn.get(key)
        if lines is None:
            marks = [self._marks(number, row) for number in band]
            lines = [
                self._joined([self._cells(row, *part, y) for part in zip(slots, marks, strict=True)])
                for y in range(self.cell_height)
            ]
            if not any(map(picture.missing, slots)):
                picture.drawn[key] = lines
        return lines

    def _marks(self, number: int, row: int) -> list[Mark]:
        picture, marks = self.picture, []
        for column, slot in zip(self.columns, self._row_slots[number, row], strict=False):
            if picture.show_cursor and slot == picture.slot:
                is_here = self.table.index(number, row, column) == picture.drawn_index
                marks.append(Mark.CURSOR if is_here else Mark.SAME_SLOT)
            else:
                marks.append(Mark.LIT if slot in picture.lit_slots else Mark.NONE)
        return marks

    def _cells(self, row: int, slots: list[int], marks: list[Mark], y: int) -> Line:
        picture, width, height = self.picture, self.cell_width, self.cell_height
        has_values = y == (height - 1) // 2
        line = [words((self.table.row_label(row) * has_values).rjust(self.label_width), MUTED)]
        outline = "┏━┓" if y == 0 else "┗━┛" if y == height - 1 else "┃ ┃"
        for slot, mark in zip(slots, marks, strict=True):
            is_outlined = height > 2 and (mark is Mark.CURSOR or (mark is Mark.LIT and not picture.by_value))
            if not has_values:
                line += picture.padding(slot, width, mark, outline * is_outlined)
            elif is_outlined and width >= picture.value_width + 4:
                side = picture.padding(slot, 2, mark, outline)[0]._replace(text=outline[0])
                line += [side, *picture.cell(slot, width - 2, mark, is_outlined=True), side]
            else:
                line += picture.cell(slot, width, mark)
        return line


def _table(picture: Picture, width: int, cell_width: int) -> Table:
    layout = picture.drawn_layout
    if layout.rank != 1 or layout.numel * cell_width <= width:
        return Table.of(layout)
    room = (width - len(str(layout.numel)) - 1) // cell_width
    return Table.of(layout, next((fold for fold in _FOLDS if fold <= room), 1))

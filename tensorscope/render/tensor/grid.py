"""The logical grid: the last two dims as a table, and the others as tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.text import Text

from tensorscope.core.layout.strides import Index, Layout
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.tensor import cells
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.text import plain, wrapped

_GAP = 2
_ROOMY_CELLS = ((9, 3), (7, 3), (6, 1), (5, 1), (4, 1))
_MOST_LINES_KEPT = 500


def page(cursor: int, room: int, size: int) -> range:
    """What is in sight. It turns by whole pages, so that most moves repaint two cells."""
    room = max(1, min(room, size))
    start = min(cursor // room * room, size - room)
    return range(max(start, 0), min(start + room, size))


def tail(number: int, width: int) -> str:
    """An index in a narrow column keeps the digits that change."""
    text = str(number)
    return text if len(text) <= width else "…" + text[len(text) - width + 1 :]


@dataclass(frozen=True)
class Table:
    """A tensor's indices as tiles of rows and columns. A long vector is folded into rows of `columns`."""

    layout: Layout
    rows: int
    columns: int

    @classmethod
    def of(cls, layout: Layout, columns_that_fit: int) -> "Table":
        rows, columns = (1, 1, *layout.shape)[-2:]
        if layout.rank == 1 and columns > columns_that_fit:
            fold = next((n for n in (20, 16, 10, 8, 5, 4, 2) if n <= columns_that_fit), 1)
            return cls(layout, -(-columns // fold), fold)
        return cls(layout, rows, columns)

    @property
    def leading(self) -> Layout:
        return Layout(self.layout.shape[:-2], self.layout.stride[:-2])

    @property
    def folded(self) -> bool:
        return self.layout.rank == 1 and self.rows > 1

    def place(self, index: Index) -> tuple[int, int, int]:
        tile, within = divmod(self.layout.position(index), self.rows * self.columns)
        return tile, *divmod(within, self.columns)

    def index(self, tile: int, row: int, column: int) -> Index:
        return self.layout.index(min((tile * self.rows + row) * self.columns + column, self.layout.numel - 1))

    def row_label(self, row: int) -> str:
        return f"{row * self.columns} " if self.folded else f"{row} " if self.layout.rank > 1 else ""

    def row_slots(self, tile: int, row: int, columns: range) -> list[int]:
        first, step = self.layout.slot(self.index(tile, row, 0)), self.layout.stride[-1] if self.layout.rank else 0
        left = self.layout.numel - (tile * self.rows + row) * self.columns
        return [first + column * step for column in columns if column < left]


@dataclass(frozen=True)
class Grid:
    """Where everything goes, for one size and cursor."""

    picture: Picture
    table: Table
    tiles: range
    rows: range
    columns: range
    cell_width: int
    cell_height: int = 1
    across: int = 1
    numbered: bool = True
    margin: tuple[int, int] = (0, 0)

    @classmethod
    def plan(cls, picture: Picture, width: int, height: int, roomy: bool = True) -> "Grid":
        """`roomy` lets a small tensor spread over the height."""
        layout, least = picture.layout, picture.value_width + 2
        table = Table.of(layout, width // least)
        if table.folded:
            table = Table.of(layout, (width - len(str(layout.numel)) - 1) // least)
        count, (tile, row, column) = table.leading.numel, table.place(picture.index)
        sizes = [(w, h) for w, h in _ROOMY_CELLS if w >= least and (roomy or h == 1)]
        for cell_width, cell_height in (*sizes, (least, 1)):
            grid = cls(picture, table, range(count), range(table.rows), range(table.columns), cell_width, cell_height)
            fit_across, fit_down = (width + _GAP) // (grid.tile_width + _GAP), height // grid.tile_height
            # Rows of tiles follow the innermost leading dim where they can.
            for across in (table.leading.shape[-1] if layout.rank > 2 else 1, min(fit_across, count)):
                if 0 < across <= fit_across and math.ceil(count / across) <= fit_down:
                    return replace(grid, across=across)._centred(width, height * roomy)
        if (at_once := fit_across * fit_down) > 1:
            tiles = page(tile, at_once, count)
            return replace(grid, tiles=tiles, across=fit_across)._centred(width, height * roomy)
        numbered = table.rows != height or table.columns * least + grid.label_width > width
        cell_width = max(least, min(4, len(str(table.columns)) + 1))
        rows = page(row, height - numbered, table.rows)
        columns = page(column, (width - grid.label_width) // cell_width, table.columns)
        return cls(picture, table, range(tile, tile + 1), rows, columns, cell_width, numbered=numbered)._centred(
            width, 0
        )

    def _centred(self, width: int, height: int) -> "Grid":
        spare_x = width - self.across * (self.tile_width + _GAP) + _GAP
        spare_y = height - math.ceil(len(self.tiles) / self.across) * self.tile_height
        return replace(self, margin=(max(spare_x, 0) // 2, max(spare_y, 0) // 2))

    @property
    def label_width(self) -> int:
        return len(self.table.row_label(self.table.rows - 1))

    @property
    def _tiled(self) -> bool:
        """Tiles have labels; a lone slice is named by the pickers."""
        return len(self.tiles) > 1

    @property
    def tile_width(self) -> int:
        label = len(self._tile_label(self.table.leading.numel - 1)) if self._tiled else 0
        return self.label_width + max(len(self.columns) * self.cell_width, label)

    @property
    def tile_height(self) -> int:
        return self._tiled + self.numbered + len(self.rows) * self.cell_height

    def slots(self) -> Iterator[int]:
        for tile in self.tiles:
            for row in self.rows:
                yield from self.table.row_slots(tile, row, self.columns)

    def index_at(self, x: int, y: int) -> Index | None:
        across, x = divmod(x - self.margin[0], self.tile_width + _GAP)
        down, y = divmod(y - self.margin[1], self.tile_height)
        tile = self.tiles.start + down * self.across + across
        row = self.rows.start + (y - self._tiled - self.numbered) // self.cell_height
        column = self.columns.start + (x - self.label_width) // self.cell_width
        inside = 0 <= across < self.across and tile in self.tiles and row in self.rows and column in self.columns
        return self.table.index(tile, row, column) if inside else None

    def moved(self, down: int, right: int) -> Index:
        """The cursor's index after a move. One step over a tile's edge enters the next tile."""
        table, count = self.table, self.table.leading.numel
        if table.layout.rank == 1:
            return (self.picture.index[0] + right + down * table.columns * table.folded,)
        tile, row, column = table.place(self.picture.index)
        row, column = row + down, column + right
        if abs(down) == 1 and not 0 <= row < table.rows and 0 <= tile + down * self.across < count:
            tile, row = tile + down * self.across, row % table.rows
        if abs(right) == 1 and not 0 <= column < table.columns and 0 <= tile + right < count:
            tile, column = tile + right, column % table.columns
        return table.index(tile, max(0, min(row, table.rows - 1)), max(0, min(column, table.columns - 1)))

    def lines(self) -> list[Text]:
        if len(self.picture.drawn) > _MOST_LINES_KEPT:
            self.picture.drawn.clear()
        lines = [Text()] * self.margin[1]
        for first in self.tiles[:: self.across]:
            band = range(first, min(first + self.across, self.tiles.stop))
            if self._tiled:
                lines.append(self._joined([plain(" " * self.label_width + self._tile_label(t), STRONG) for t in band]))
            if self.numbered:
                lines.append(self._joined([self._column_numbers()] * len(band)))
            for row in self.rows:
                lines += self._row(band, row)
        return lines

    def _joined(self, parts: list[Text]) -> Text:
        line, room = Text(" " * self.margin[0]), self.tile_width + _GAP
        for part in parts[:-1]:
            line.append_text(part).append(" " * (room - part.cell_len))
        return line.append_text(parts[-1])

    def _picks(self, index: Index) -> list[str]:
        names = [self.picture.axis(dim) for dim in range(len(index))]
        return [f"{name}={i}" if name.isidentifier() else str(i) for name, i in zip(names, index, strict=True)]

    def _tile_label(self, tile: int) -> str:
        picks = self._picks(self.table.leading.index(tile))
        return " ".join(picks) if all("=" in pick for pick in picks) else f"[{', '.join(picks)}]"

    def _column_numbers(self) -> Text:
        width, digits = self.cell_width, self.picture.value_width
        numbers = ["+" * self.table.folded + tail(n, width - 1) for n in self.columns if self.table.layout.rank]
        words = (f"{number} ".rjust(digits + 2).center(width)[:width] for number in numbers)
        return Text(" " * self.label_width + "".join(words), MUTED)

    def _row(self, band: range, row: int) -> list[Text]:
        picture = self.picture
        slots = [self.table.row_slots(tile, row, self.columns) for tile in band]
        cursor = picture.show_cursor and any(picture.slot in part for part in slots) and (picture.slot, picture.index)
        key = (self.table, band, row, self.columns, self.cell_width, self.cell_height, self.margin, cursor)
        if key not in picture.drawn:
            middle = self.cell_height // 2
            picture.drawn[key] = [
                self._joined(
                    [self._cells(tile, row, part, n == middle) for tile, part in zip(band, slots, strict=True)]
                )
                for n in range(self.cell_height)
            ]
        return picture.drawn[key]

    def _cells(self, tile: int, row: int, slots: list[int], with_text: bool) -> Text:
        picture = self.picture
        text = Text.assemble(((self.table.row_label(row) * with_text).rjust(self.label_width), MUTED))
        for column, slot in zip(self.columns, slots, strict=False):
            cell, marks = picture.cells.get(slot), ""
            if picture.show_cursor and slot == picture.slot:
                marks = "[]" if self.table.index(tile, row, column) == picture.index else "()"
            value = cells.short(picture.facts.as_read(cell.value) if cell else None, picture.value_width)
            words, style = cells.dress(cell, value, self.cell_width, marks)
            text.append(words if with_text else " " * len(words), style)
        return text

    def pickers(self) -> str:
        """The part that is in sight, as an index, when not all is. ‹This› dim answers to [ and ]."""
        picture, table = self.picture, self.table
        if table.folded:
            last = min(self.rows.stop * table.columns, table.layout.numel)
            return f"[{self.rows.start * table.columns}:{last}]" * (len(self.rows) < table.rows)
        picks = [f"‹{p}›" if dim == picture.picked_dim else p for dim, p in enumerate(self._picks(picture.index[:-2]))]
        parts = ((self.rows, table.rows), (self.columns, table.columns))
        spans = [":" if len(shown) == size else f"{shown.start}:{shown.stop}" for shown, size in parts]
        whole = len(self.tiles) == table.leading.numel and spans == [":", ":"]
        return "" if whole else f"[{', '.join(picks + spans)}]"


def title(picture: Picture) -> str:
    facts = picture.facts
    shape = "" if facts.shape is None else f" {facts.shape}"
    return f"{picture.title} · {'NumPy ' * facts.numpy}{facts.dtype}{shape}"


def without_elements(picture: Picture, width: int) -> list[Text]:
    words = picture.facts.note if picture.facts.layout is None else "No elements: one of the sizes is 0."
    return [Text(), *wrapped(plain(words), width, indent=1)]

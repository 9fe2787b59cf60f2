"""The logical grid: the last two dims as a table, and the others as tiles."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rich.text import Text

from tensorscope.core.layout import Index, Layout
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import cells
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.text import printable, wrapped

_GAP = 2
_ROOMY_CELLS = ((9, 3), (7, 3), (7, 2), (6, 2), (6, 1), (5, 1), (4, 1))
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
class Grid:
    """Where everything goes, for one size and cursor."""

    picture: Picture
    tiles: range
    across: int
    rows: range
    columns: range
    cell_width: int
    cell_height: int
    margin: tuple[int, int] = (0, 0)

    @classmethod
    def plan(cls, picture: Picture, width: int, height: int, roomy: bool = True) -> "Grid":
        """`roomy` lets a small tensor spread over the height."""
        rows, columns = (1, 1, *picture.layout.shape)[-2:]
        row, column = (0, 0, *picture.index)[-2:]
        lead = _leading(picture.layout)
        count, tile = lead.numel, lead.position(picture.index[:-2])
        least = picture.value_width + 2
        for cell_width, cell_height in (
            *((w, h) for w, h in _ROOMY_CELLS if w >= least and (roomy or h == 1)),
            (least, 1),
        ):
            grid = cls(picture, range(count), 1, range(rows), range(columns), cell_width, cell_height)
            fit_across, fit_down = (width + _GAP) // (grid.tile_width + _GAP), height // grid.tile_height
            # Rows of tiles follow the innermost leading dim where they can.
            for across in dict.fromkeys((lead.shape[-1] if lead.rank else 1, min(fit_across, count))):
                if 0 < across <= fit_across and math.ceil(count / across) <= fit_down:
                    return grid._placed(range(count), across, width, height * roomy)
        if fit_across * fit_down > 1:
            across = min(fit_across, count)
            first = tile - tile % (across * fit_down)
            return grid._placed(range(first, min(first + across * fit_down, count)), across, width, height * roomy)
        cell_width = max(least, min(4, len(str(columns)) + 1))
        shown = page(row, height - 1, rows), page(column, (width - grid.label_width) // cell_width, columns)
        return cls(picture, range(tile, tile + 1), 1, *shown, cell_width, 1)._placed(range(tile, tile + 1), 1, width, 0)

    def _placed(self, tiles: range, across: int, width: int, height: int) -> "Grid":
        grid = Grid(self.picture, tiles, across, self.rows, self.columns, self.cell_width, self.cell_height)
        spare_x = width - across * (grid.tile_width + _GAP) + _GAP
        spare_y = height - math.ceil(len(tiles) / across) * grid.tile_height
        return replace(grid, margin=(max(spare_x, 0) // 2, max(spare_y, 0) // 2))

    @property
    def label_width(self) -> int:
        shape = self.picture.layout.shape
        return len(str(shape[-2] - 1)) + 1 if len(shape) > 1 else 0

    @property
    def heading_height(self) -> int:
        """Tiles have a label above their column numbers; a lone slice is named by the pickers."""
        return 1 + (len(self.tiles) > 1 or self.across > 1)

    @property
    def tile_width(self) -> int:
        label = len(self._tile_label(_leading(self.picture.layout).numel - 1)) if self.heading_height > 1 else 0
        return max(self.label_width + len(self.columns) * self.cell_width, self.label_width + label)

    @property
    def tile_height(self) -> int:
        return self.heading_height + len(self.rows) * self.cell_height

    def index(self, tile: int, row: int, column: int) -> Index:
        layout = self.picture.layout
        return (*_leading(layout).index(tile), *(row, column)[2 - min(layout.rank, 2) :])

    def slots(self) -> Iterator[int]:
        for tile in self.tiles:
            for row in self.rows:
                yield from self._row_slots(tile, row)

    def _row_slots(self, tile: int, row: int) -> list[int]:
        layout = self.picture.layout
        first, step = layout.slot(self.index(tile, row, 0)), layout.stride[-1] if layout.rank else 0
        return [first + column * step for column in self.columns]

    def index_at(self, x: int, y: int) -> Index | None:
        across, x = divmod(x - self.margin[0], self.tile_width + _GAP)
        down, y = divmod(y - self.margin[1], self.tile_height)
        tile = self.tiles.start + down * self.across + across
        row = self.rows.start + (y - self.heading_height) // self.cell_height
        column = self.columns.start + (x - self.label_width) // self.cell_width
        inside = 0 <= across < self.across and tile in self.tiles and row in self.rows and column in self.columns
        return self.index(tile, row, column) if inside else None

    def moved(self, down: int, right: int) -> Index:
        """The cursor's index after a move. One step over a tile's edge enters the next tile."""
        picture, lead = self.picture, _leading(self.picture.layout)
        rows, columns = (1, 1, *picture.layout.shape)[-2:]
        row, column = (0, 0, *picture.index)[-2:]
        tile, row, column = lead.position(picture.index[:-2]), row + down, column + right
        if abs(down) == 1 and not 0 <= row < rows and 0 <= tile + down * self.across < lead.numel:
            tile, row = tile + down * self.across, row % rows
        if abs(right) == 1 and not 0 <= column < columns and 0 <= tile + right < lead.numel:
            tile, column = tile + right, column % columns
        return self.index(tile, row, column)

    def lines(self) -> list[Text]:
        if len(self.picture.drawn) > _MOST_LINES_KEPT:
            self.picture.drawn.clear()
        lines = [Text()] * self.margin[1]
        for first in self.tiles[:: self.across]:
            band = range(first, min(first + self.across, self.tiles.stop))
            lines += [self._joined([self._heading(tile, n) for tile in band]) for n in range(self.heading_height)]
            for row in self.rows:
                lines += self._row(band, row)
        return lines

    def _joined(self, parts: list[Text]) -> Text:
        line = Text(" " * self.margin[0])
        for part in parts:
            line.append_text(part).append(" " * (self.tile_width + _GAP - part.cell_len))
        line.right_crop(_GAP)
        return line

    def _tile_label(self, tile: int) -> str:
        picture, index = self.picture, _leading(self.picture.layout).index(tile)
        if all(picture.axis(dim).isidentifier() for dim in range(len(index))):
            return " ".join(f"{picture.axis(dim)}={i}" for dim, i in enumerate(index))
        return f"[{', '.join(map(str, index))}]"

    def _heading(self, tile: int, line: int) -> Text:
        text = Text(" " * self.label_width)
        if line < self.heading_height - 1:
            return text.append(self._tile_label(tile), "bold")
        if self.picture.layout.rank:
            digits = min(max(self.picture.value_width, len(str(self.columns.stop - 1))), self.cell_width - 1)
            numbers = (tail(column, digits).rjust(min(digits, self.cell_width - 2)) + " " for column in self.columns)
            text.append(
                "".join(n.rjust(digits + 2)[-self.cell_width :].center(self.cell_width) for n in numbers), MUTED
            )
        return text

    def _row(self, band: range, row: int) -> list[Text]:
        picture = self.picture
        slots = [self._row_slots(tile, row) for tile in band]
        has_cursor = picture.show_cursor and any(picture.slot in part for part in slots)
        key = (band, row, self.columns, self.cell_width, self.cell_height, self.margin, has_cursor and picture.index)
        if key not in picture.drawn:
            middle = (self.cell_height - 1) // 2
            picture.drawn[key] = [
                self._joined(
                    [self._cells(tile, row, part, n == middle) for tile, part in zip(band, slots, strict=True)]
                )
                for n in range(self.cell_height)
            ]
        return picture.drawn[key]

    def _cells(self, tile: int, row: int, slots: list[int], with_text: bool) -> Text:
        picture = self.picture
        label = f"{row} " if with_text and self.label_width else ""
        text = Text.assemble((label.rjust(self.label_width), MUTED))
        for column, slot in zip(self.columns, slots, strict=True):
            cell, marks = picture.cells.get(slot), ""
            if picture.show_cursor and slot == picture.slot:
                marks = "[]" if self.index(tile, row, column) == picture.index else "()"
            value = cells.short(picture.facts.as_read(cell.value) if cell else None, picture.value_width)
            words, style = cells.dress(cell, value, self.cell_width, marks)
            text.append(words if with_text else " " * len(words), style)
        return text

    def pickers(self) -> str:
        """Which part is in sight, when not all is."""
        picture, shape = self.picture, self.picture.layout.shape
        parts = []
        if len(self.tiles) < _leading(picture.layout).numel:
            for dim, size in enumerate(shape[:-2]):
                pick = f"{picture.axis(dim) or f'dim {dim}'}: {picture.index[dim]} of {size}"
                parts.append(f"‹{pick}›" if dim == picture.picked_dim else pick)
        for word, shown, size in zip(("columns", "rows"), (self.columns, self.rows), reversed(shape), strict=False):
            if len(shown) < size and not parts[1:]:
                parts.append(f"{word} {shown.start}–{shown.stop - 1}")
        return " · ".join(parts)


def _leading(layout: Layout) -> Layout:
    return Layout(layout.shape[:-2], layout.stride[:-2])


def title(picture: Picture) -> str:
    facts = picture.facts
    return (
        f"{picture.title} · {'NumPy ' * facts.numpy}{facts.dtype} {'' if facts.shape is None else facts.shape}".strip()
    )


def without_elements(picture: Picture, width: int) -> list[Text]:
    words = picture.facts.note if picture.facts.layout is None else "No elements: one of the sizes is 0."
    return [Text(), *wrapped(Text(printable(words)), width, indent=1)]

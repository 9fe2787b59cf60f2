"""A tensor's indices as slices of rows and columns, which the grid and the heat map have in common."""

from dataclasses import dataclass
from functools import cached_property

from tensorscope.core.layout.strides import Index, Layout
from tensorscope.render.tensor.picture import Picture

GAP = 2
"""Columns between two slices."""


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
    """Its layout has the dims in the order that they are drawn. A long vector is folded into rows of `columns`."""

    layout: Layout
    rows: int
    columns: int

    @classmethod
    def of(cls, layout: Layout, fold: int | None = None) -> "Table":
        rows, columns = (1, 1, *layout.shape)[-2:]
        if layout.rank == 1 and fold and columns > fold:
            return cls(layout, -(-columns // fold), fold)
        return cls(layout, rows, columns)

    @cached_property
    def leading(self) -> Layout:
        return Layout(self.layout.shape[:-2], self.layout.stride[:-2])

    @cached_property
    def slices(self) -> int:
        return self.leading.numel

    @property
    def folded(self) -> bool:
        return self.layout.rank == 1 and self.rows > 1

    def place(self, index: Index) -> tuple[int, int, int]:
        """The slice, the row and the column."""
        number, within = divmod(self.layout.position(index), self.rows * self.columns)
        return number, *divmod(within, self.columns)

    def index(self, number: int, row: int, column: int) -> Index:
        return self.layout.index(min((number * self.rows + row) * self.columns + column, self.layout.numel - 1))

    def row_label(self, row: int) -> str:
        return f"{row * self.columns} " if self.folded else f"{row} " if self.layout.rank > 1 else ""

    def row_slots(self, number: int, row: int, columns: range) -> list[int]:
        first, step = self.layout.slot(self.index(number, row, 0)), self.layout.stride[-1] if self.layout.rank else 0
        left = self.layout.numel - (number * self.rows + row) * self.columns
        return [first + column * step for column in columns if column < left]

    def moved(self, index: Index, down: int, right: int, across: int, block: tuple[int, int] = (1, 1)) -> Index:
        """By so many blocks. One step over a slice's edge enters the next, with `across` slices to a row of them."""
        if self.layout.rank == 1:
            return (index[0] + right * block[1] + down * self.columns * self.folded,)
        number, row, column = self.place(index)
        row, column = row + down * block[0], column + right * block[1]
        leaves_rows = row < 0 or index[-2:-1] == (self.rows - 1,)
        leaves_columns = column < 0 or index[-1:] == (self.columns - 1,)
        if abs(down) == 1 and leaves_rows and not 0 <= row < self.rows and 0 <= number + down * across < self.slices:
            number, row = number + down * across, 0 if down > 0 else self.rows - 1
        if abs(right) == 1 and leaves_columns and not 0 <= column < self.columns and 0 <= number + right < self.slices:
            number, column = number + right, 0 if right > 0 else self.columns - 1
        return self.index(number, max(0, min(row, self.rows - 1)), max(0, min(column, self.columns - 1)))


def _pick(picture: Picture, dim: int, i: int) -> str:
    return f"{name}={i}" if (name := picture.axis(dim)).isidentifier() else str(i)


def slice_label(picture: Picture, table: Table, number: int) -> str:
    picks = [_pick(picture, dim, i) for dim, i in zip(picture.order, table.leading.index(number), strict=False)]
    return " ".join(picks) if all("=" in pick for pick in picks) else f"[{', '.join(picks)}]"


def part_in_sight(picture: Picture, table: Table, slices: int, rows: range, columns: range) -> str:
    """As an index, unless all is in sight in the usual way. ‹This› dim answers to [ and ]."""
    if table.folded:
        last = min(rows.stop * table.columns, table.layout.numel)
        return f"[{rows.start * table.columns}:{last}]" * (len(rows) < table.rows)
    spans = [
        ":" if len(part) == size else f"{part.start}:{part.stop}"
        for part, size in ((rows, table.rows), (columns, table.columns))
    ]
    is_usual = picture.order == tuple(range(picture.layout.rank))
    if is_usual and slices == table.slices and spans == [":", ":"]:
        return ""
    picks = [_pick(picture, dim, i) for dim, i in enumerate(picture.index)]
    if picture.picked_dim is not None:
        picks[picture.picked_dim] = f"‹{picks[picture.picked_dim]}›"
    if picture.channel is not None:
        picks[picture.channel] = "rgb"
    for dim, span, arrow in zip(picture.order[:-3:-1], reversed(spans), "→↓", strict=False):
        picks[dim] = span if is_usual else span.removeprefix(":") + arrow
    return f"[{', '.join(picks)}]"

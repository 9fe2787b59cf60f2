"""Blocks at a glance: a bar for each value, the level below which it is erased, and what smaller blocks would keep."""

import math
from collections.abc import Sequence
from dataclasses import replace

from rich.text import Text

from tensorscope.core.formats.blocks import BlockFormat
from tensorscope.core.formats.quantize import Block, BlockValue, quantize, relative_error, values_of
from tensorscope.core.text.units import figures, percent, plural
from tensorscope.render.dtypes.numbers import rough
from tensorscope.render.dtypes.ranges import EIGHTHS
from tensorscope.render.dtypes.tables import Glyph, joined, muted
from tensorscope.render.styles import ACCENT, BAD, CAUTION, KEY, MUTED, STRONG

LEGEND = "▲ sets the scale · ● kept · × erased: under the ╌╌ line, stored as 0"
_SIZES = (32, 16, 8, 4)
_LEFT, _RIGHT, _WIDE_RIGHT = 10, 3, 11
_MOST_POWERS = 11
_OUTLIER = 4
"""So many times the next largest magnitude."""


def block_sizes(fmt: BlockFormat, values: int, chosen: int) -> list[int]:
    """The format's own size, the chosen one, and the smaller ones that cut so many values differently."""
    smaller = [size for size in _SIZES if size < min(fmt.size, values)] or [min(_SIZES) // 2]
    return sorted({fmt.size, chosen, *smaller}, reverse=True)


def headline(blocks: Sequence[Block]) -> str:
    values = values_of(blocks)
    erased = sum(value.erased for value in values)
    if not erased:
        return f"Nothing erased · error {percent(relative_error(values), 2)}"
    worst = max(blocks, key=lambda block: sum(value.erased for value in block.values))
    *_, second, first = sorted([0, *(abs(value.wanted) for value in worst.values if value.pattern is not None)])
    if first >= _OUTLIER * second:
        victims, neighbours = sum(value.erased for value in worst.values), len(worst.values) - 1
        how_many = "" if victims == neighbours else f"{victims} of "
        return f"One outlier, {rough(first)}, erases {how_many}its {plural(neighbours, 'neighbour')}"
    return f"{erased} of {len(values)} values {'is' if erased == 1 else 'are'} erased"


class BlockChart:
    """Each value has the same column in the bars and in the strips. If not all fit, those around `cursor` are shown."""

    def __init__(
        self,
        fmt: BlockFormat,
        size: int,
        numbers: tuple[float, ...],
        tensor_absmax: float,
        width: int,
        cursor: int | None = None,
    ) -> None:
        self._size, self._cursor = size, cursor
        self.sizes = block_sizes(fmt, len(numbers), size)
        self._blocks = {each: quantize(replace(fmt, size=each), numbers, tensor_absmax) for each in self.sizes}
        fitting = max(1, (width - _LEFT - _RIGHT - 1) // 2)
        page = len(numbers) if len(numbers) <= fitting else 1 << fitting.bit_length() - 1
        first = (cursor or 0) // page * page
        self.shown = range(first, min(first + page, len(numbers)))
        self._wide = width - _LEFT - _WIDE_RIGHT - 1 >= 2 * page
        self._right = _WIDE_RIGHT if self._wide else _RIGHT
        self._pitch = max(2, min(6, (width - _LEFT - self._right - 1) // page))

    def place_at(self, x: int) -> int | None:
        place = self.shown.start + (x - _LEFT - 1) // self._pitch
        return place if place in self.shown else None

    def bars(self, rows: int) -> list[Text]:
        """Magnitudes on a log axis."""
        blocks = self._blocks[self._size]
        values, floors = values_of(blocks), [block.erases_below for block in blocks for _ in block.values]
        sizes = [abs(value.wanted) if value.pattern is not None else 0 for value in values]
        top = math.log2(max(sizes) or 1)
        bottom = max(top - _MOST_POWERS, math.log2(min(filter(None, sizes), default=1)) - 1)

        def height(size: float) -> float:
            return rows * (math.log2(size) - bottom) / (top - bottom) if size else -1

        floor_rows = [min(rows - 1, math.floor(height(floor))) for floor in floors]
        # The line runs through the middle of its row, so a bar that is close to it is moved to the right side.
        tops = [
            max(1, (min if value.erased else max)(round(8 * height(size)), 8 * row + (3 if value.erased else 5)))
            for value, size, row in zip(values, sizes, floor_rows, strict=True)
        ]
        highest_floor = max(self.shown, key=floors.__getitem__)
        labels = {0: "log axis", floor_rows[highest_floor]: rough(floors[highest_floor], 2)}
        labels[rows - 1] = rough(max(sizes), 2)
        lines = []
        for row in reversed(range(rows)):
            cells: list[Glyph] = []
            for place in self.shown:
                air = ("╌", BAD) if floor_rows[place] == row else (" ", "")
                eighths = tops[place] - 8 * row if sizes[place] else 0
                filled = EIGHTHS[max(0, min(8, eighths))], _mark(values[place], blocks[place // self._size])[1]
                cells += [air, *[filled if eighths > 0 else air] * (self._pitch - 1)]
            lines.append(Text.assemble((labels.get(row, "").rjust(_LEFT - 1) + " ", MUTED), joined(cells)))
        return lines

    def strips(self, sizes: Sequence[int]) -> list[Text]:
        """A heading with the cursor in it, and a line for each block size."""
        titles = "erased   error" if self._wide else "erased"
        room = len(self.shown) * self._pitch + 1 + self._right
        heading = muted("block bits" + titles.rjust(room))
        if self._cursor is not None:
            at = _LEFT + (self._cursor - self.shown.start) * self._pitch + self._pitch // 2
            heading = Text.assemble(heading[:at], ("↑", KEY), heading[at + 1 :])
        return [heading, *map(self._strip, sizes)]

    def _strip(self, size: int) -> Text:
        blocks, current = self._blocks[size], size == self._size
        values, cells = values_of(blocks), []
        for place in self.shown:
            mark, style = _mark(values[place], blocks[place // size])
            cells += [(" " if place % size else "│", MUTED), (mark.center(self._pitch - 1), style)]
        cells.append(("│" if self.shown.stop == len(values) or not self.shown.stop % size else "…", MUTED))
        erased, error = sum(value.erased for value in values), percent(relative_error(values), 2)
        label = f"{f'▸{size}' if current else size:>5}{figures(blocks[0].fmt.bits_per_value):>5}"
        outcome = f"{erased:>3}{error:>8}" if self._wide else f"{erased:>{_RIGHT}}"
        return Text.assemble((label, KEY if current else ""), joined(cells), (outcome, STRONG if current else ""))


def _mark(value: BlockValue, block: Block) -> Glyph:
    if value.pattern is None:
        return "?", BAD
    if not value.wanted:
        return "0", MUTED
    if value.erased:
        return "×", BAD
    return ("▲", CAUTION) if abs(value.wanted) == block.absmax else ("●", ACCENT)

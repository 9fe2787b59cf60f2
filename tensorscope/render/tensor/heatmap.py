"""A tensor zoomed out: each element, or each block of elements, is a dot of colour."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from rich.segment import Segment

from tensorscope.core.layout.strides import Index, Layout
from tensorscope.protocol.tensor import ReadBlocks
from tensorscope.protocol.values import Blocks
from tensorscope.render.styles import KEY, MUTED, STRONG
from tensorscope.render.tensor import palette
from tensorscope.render.tensor.lines import Line, fitted, gap, words
from tensorscope.render.tensor.palette import Rgb
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.table import GAP, page, part_in_sight, slice_label
from tensorscope.render.tensor.zoom import Scale

SYMBOLS = "·+#-=IN"
"""Without colours: zero, small and large positive values, small and large negative ones, infinity and NaN."""
_ZERO, _INFINITY, _NAN = SYMBOLS[0], SYMBOLS[-2], SYMBOLS[-1]
_MOST_INFINITIES_SPELLED = 16
"""More than these are a mask, whose shape matters more."""
_NOTHING: frozenset[int] = frozenset()


class _Dot(NamedTuple):
    colour: Rgb
    lit: Rgb
    symbol: str
    is_spelled: bool = False
    """Drawn as its symbol even among colours, so that it can be found."""


_Dots = list[list[_Dot | None]]


class Heatmap:
    """Where everything goes, for one size and cursor. `rows` and `columns` count blocks."""

    def __init__(self, picture: Picture, scale: Scale, width: int, height: int) -> None:
        self.picture, self.scale, self.table, self.size = picture, scale, scale.table, (width, height)
        number, row, column = self.table.place(picture.drawn_index)
        self._cursor = 0 if scale.is_overlaid else number, row // scale.block[0], column // scale.block[1]
        count = 1 if scale.is_overlaid else self.table.slices
        self.slices = page(self._cursor[0], scale.across * scale.down, count)
        self.rows = page(self._cursor[1], 2 * (height - 1) // scale.high, scale.blocks[0])
        self.columns = page(self._cursor[2], (width - scale.gutter) // scale.wide, scale.blocks[1])
        self._dots_width = len(self.columns) * scale.wide
        self._slice_width = max(self._dots_width, scale.label_width)
        self._slice_height = 1 + math.ceil(len(self.rows) * scale.high / 2)
        self.used = (
            scale.gutter + scale.across * (self._slice_width + GAP) - GAP,
            scale.down * self._slice_height,
        )
        self._margin = max(width - self.used[0], 0) // 2, max(height - self.used[1], 0) // 2
        self.page_height = len(self.rows)

    @cached_property
    def _elements(self) -> tuple[range, range]:
        """The rows and the columns in sight, in steps of a block."""
        sizes = self.table.rows, self.table.columns
        rows, columns = (
            range(part.start * step, min(part.stop * step, size), step)
            for part, step, size in zip((self.rows, self.columns), self.scale.block, sizes, strict=True)
        )
        return rows, columns

    @cached_property
    def requests(self) -> dict[int, ReadBlocks]:
        """For each slice in sight."""
        key = ("requests", self.scale, self.slices, self.rows, self.columns)
        if key not in self.picture.drawn:
            self.picture.drawn[key] = {number: self._request(number) for number in self.slices}
        found: dict[int, ReadBlocks] = self.picture.drawn[key]
        return found

    def _request(self, number: int) -> ReadBlocks:
        picture, (rows, columns) = self.picture, self._elements
        if self.table.folded:
            parts = [range(0, picture.layout.numel, columns.step)]
        elif self.scale.is_overlaid:
            parts = [*(range(0, size, size) for size in self.table.leading.shape), rows, columns]
        else:
            parts = [*(range(i, i + 1) for i in self.table.leading.index(number)), rows, columns]
        by_dim = dict(zip(reversed(picture.order), reversed(parts), strict=False))
        part = tuple(by_dim.get(dim, range(3)) for dim in range(picture.layout.rank))
        is_image = picture.channel is not None
        return ReadBlocks(picture.details.ref, part, is_image, not is_image and not picture.by_value)

    def slots(self) -> Iterator[int]:
        return iter(())

    def index_at(self, x: int, y: int) -> Index | None:
        scale = self.scale
        across, x = divmod(x - self._margin[0] - scale.gutter, self._slice_width + GAP)
        down, y = divmod(y - self._margin[1], self._slice_height)
        number = self.slices.start + down * scale.across + across
        row, column = self.rows.start + 2 * (y - 1) // scale.high, self.columns.start + x // scale.wide
        if not (0 <= across < scale.across and number in self.slices and row in self.rows and column in self.columns):
            return None
        number = self.table.place(self.picture.drawn_index)[0] if scale.is_overlaid else number
        return self.picture.from_drawn(self.table.index(number, row * scale.block[0], column * scale.block[1]))

    def moved(self, down: int, right: int) -> Index:
        index = self.table.moved(self.picture.drawn_index, down, right, self.scale.across, self.scale.block)
        return self.picture.from_drawn(index)

    def notes(self) -> list[str]:
        """For the frame, from the most needed to the least."""
        scale, (rows, columns) = self.scale, self._elements
        slices = self.table.slices if scale.is_overlaid else len(self.slices)
        part = part_in_sight(self.picture, self.table, slices, *(range(r.start, r.stop) for r in (rows, columns)))
        sides = [*[slices] * scale.is_overlaid, *scale.block[self.table.layout.rank < 2 :]]
        found = (self.picture.blocks.get(request) for request in self.requests.values())
        sampled = "sampled" * any(blocks and blocks.is_sampled for blocks in found)
        lit = self.picture.lit
        if lit and len(lit.boxes) == 1 and math.prod(map(len, lit.boxes[0])) > len(lit.slots) * self._copies:
            sampled = sampled or "roughly lit"
        return [sampled, part, f"{'×'.join(map(str, sides))} to a dot" * (math.prod(sides) > 1)]

    @property
    def _copies(self) -> int:
        """How many elements share a slot."""
        layout = self.picture.layout
        return -(-layout.numel // layout.slots_read())

    def lines(self) -> list[Line]:
        width, lit = self.size[0], self._lit()
        lines = [[gap(width)]] * self._margin[1]
        for first in self.slices[:: self.scale.across]:
            band = range(first, min(first + self.scale.across, self.slices.stop))
            drawn = [self._slice(number, lit.get(number, {})) for number in band]
            spare = width - self._margin[0] - self.scale.gutter - len(band) * (self._slice_width + GAP) + GAP
            for y, label in enumerate(self._row_labels(band)):
                line = [gap(self._margin[0]), label, *drawn[0][y]]
                for other in drawn[1:]:
                    line += [gap(GAP), *other[y]]
                lines.append([*line, gap(spare)] if spare >= 0 else fitted(line, width))
        return lines

    def _cursor_place(self) -> tuple[int, int]:
        """The column of blocks and the line, below a slice's label."""
        _, row, column = self._cursor
        high = self.scale.high
        return column - self.columns.start, ((row - self.rows.start) * high + high // 2) // 2

    def _row_labels(self, band: range) -> Line:
        rows, room = self._elements[0], self.scale.gutter
        labels = [gap(room)] * self._slice_height
        labels[-1], labels[1] = (
            words(self.table.row_label(row)[-room:].rjust(room), MUTED) for row in (rows.stop - 1, rows.start)
        )
        if self.picture.show_cursor and self._cursor[0] in band:
            row = self.table.place(self.picture.drawn_index)[1]
            labels[1 + self._cursor_place()[1]] = words(f"{self.table.row_label(row)[:-1]}▸"[-room:].rjust(room), KEY)
        return labels

    def _heading(self, number: int) -> Line:
        if len(self.slices) > 1:
            return fitted([words(slice_label(self.picture, self.table, number), STRONG)], self._slice_width)
        columns, width = self._elements[1], self._slice_width
        first, last = str(columns.start), str(columns.stop - 1)
        text = first + last.rjust(width - len(first)) if len(first) + len(last) < width else " " * width
        if not self.picture.show_cursor:
            return [words(text, MUTED)]
        x = self._cursor_place()[0] * self.scale.wide + self.scale.wide // 2
        # A number that the arrow would cut into is left out.
        left, right = text[:x], text[x + 1 :]
        left, right = left if x >= len(first) else " " * x, right if len(right) >= len(last) else " " * len(right)
        return [words(left, MUTED), words("▾", KEY), words(right, MUTED)]

    def _lit(self) -> dict[int, dict[int, frozenset[int]]]:
        """For each slice and each row in sight, the columns that are lit. Both count from the first in sight."""
        picture, found = self.picture, {number: dict[int, frozenset[int]]() for number in self.slices}
        rows, columns = self._elements
        leading = {number: self.table.leading.index(number) for number in self.slices}
        for box in picture.lit.boxes if picture.lit else ():
            *outer, down, along = [range(1), *(box[dim] for dim in picture.order)][-max(len(picture.order), 2) :]
            if self.table.folded:
                for block in _blocks_hit(along, range(0, picture.layout.numel, columns.step)):
                    row, column = divmod(block, len(columns))
                    found[0][row] = found[0].get(row, _NOTHING) | {column}
                continue
            hit = frozenset(_blocks_hit(along, columns))
            for number, index in leading.items():
                if self.scale.is_overlaid or all(i in part for i, part in zip(index, outer, strict=True)):
                    for row in _blocks_hit(down, rows):
                        found[number][row] = found[number][row] | hit if row in found[number] else hit
        return found

    def _slice(self, number: int, lit: dict[int, frozenset[int]]) -> list[Line]:
        picture, request, high, wide = self.picture, self.requests[number], self.scale.high, self.scale.wide
        lines, spare = [self._heading(number)], [gap(self._slice_width - self._dots_width)]
        if (blocks := picture.blocks.get(request)) is None:
            return lines + [[words("·" * self._dots_width, MUTED), *spare]] * (self._slice_height - 1)
        key = ("dots", request, self.scale, self._slice_height)
        if key not in picture.drawn:
            dots = self._dots(request, blocks)
            pairs = [(2 * y // high, (2 * y + 1) // high) for y in range(self._slice_height - 1)]
            plain = [[self._pair(dots, *pair, x) for x in range(len(self.columns))] for pair in pairs]
            picture.drawn[key] = dots, pairs, plain
        dots, pairs, plain = picture.drawn[key]
        for (top, bottom), unlit in zip(pairs, plain, strict=True):
            line, above, below = unlit + spare, lit.get(top, _NOTHING), lit.get(bottom, _NOTHING)
            for x in above | below:
                line[x] = self._pair(dots, top, bottom, x, x in above, x in below)
            lines.append(line)
        if picture.show_cursor and number == self._cursor[0]:
            x, y = self._cursor_place()
            dot = dots[self._cursor[1] - self.rows.start][x]
            is_dark, colour = picture.look.is_dark, dot.colour if dot else picture.look.zero
            style = palette.text_on(colour, bold=True) if wide > 1 else palette.bracket(is_dark)
            lines[1 + y][x] = Segment("+" if wide == 1 else f"[{'+'.center(wide - 2) * (wide > 2)}]", style)
        return lines

    def _pair(
        self, dots: _Dots, top: int, bottom: int, x: int, top_lit: bool = False, low_lit: bool = False
    ) -> Segment:
        below = dots[bottom][x] if bottom < len(dots) else None
        return _character(dots[top][x], below, top_lit, low_lit, self.scale.wide, self.picture.look.is_plain)

    def _dots(self, request: ReadBlocks, blocks: Blocks) -> _Dots:
        picture, columns = self.picture, len(self.columns)
        strides = Layout.row_major([len(part) for part in request.part]).stride
        down, along = (columns, 1) if len(picture.order) < 2 else (strides[dim] for dim in picture.order[-2:])
        count = max(len(blocks.values), len(blocks.origins))
        places = ([row * down + x * along for x in range(columns)] for row in range(len(self.rows)))
        step = 0 if picture.channel is None else strides[picture.channel]
        return [[self._dot(blocks, at, step) if at < count else None for at in row] for row in places]

    def _dot(self, blocks: Blocks, at: int, channel_step: int) -> _Dot:
        (low, high), is_dark, found = self.picture.value_range, self.picture.look.is_dark, self.picture.statistics
        value = blocks.values[at] if blocks.values else 1
        if channel_step and math.isfinite(sum(values := blocks.values[at::channel_step][:3])):
            # Values from 0 to 1, or bytes, are taken as they are. Any others are stretched over their range.
            low, high = (
                (0, 1) if 0 <= low <= high <= 1 else (0, 255) if self.picture.facts.dtype == "uint8" else (low, high)
            )
            red, green, blue = (round(255 * min(max((v - low) / (high - low or 1), 0), 1)) for v in values)
            return _Dot((red, green, blue), palette.lit((red, green, blue)), SYMBOLS[(red + green + blue) // 256])
        if not math.isfinite(value) or not value:
            symbol = _NAN if math.isnan(value) else _INFINITY if value else _ZERO
        else:
            symbol = SYMBOLS[(1 if value > 0 else 3) + (palette.strength(value, low, high) > 0.5)]
        if blocks.origins:
            return _Dot(colour := palette.of_origin(*blocks.origins[at]), palette.deep(colour), symbol, symbol == _NAN)
        unlit, lit = (palette.of_value(value, low, high, is_dark, is_lit) for is_lit in (False, True))
        is_rare = symbol == _INFINITY and found is not None and found.inf <= _MOST_INFINITIES_SPELLED
        return _Dot(unlit, lit, symbol, is_rare or symbol == _NAN)


def _blocks_hit(indices: range, blocks: range) -> Sequence[int]:
    """The numbers of the blocks that hold one of the indices."""
    skipped = max(0, -((indices.start - blocks.start) // indices.step))
    inside = range(indices.start + skipped * indices.step, min(indices.stop, blocks.stop), indices.step)
    if inside and inside.step <= blocks.step:
        return range((inside[0] - blocks.start) // blocks.step, (inside[-1] - blocks.start) // blocks.step + 1)
    return [(i - blocks.start) // blocks.step for i in inside]


@lru_cache(maxsize=16384)
def _character(top: _Dot | None, low: _Dot | None, top_lit: bool, low_lit: bool, width: int, is_plain: bool) -> Segment:
    """Two dots, one above the other. A zero is left as background, so that a mask keeps its shape in plain text."""
    if top is None:
        return gap(width)
    upper = top.lit if top_lit else top.colour
    if is_plain or top.is_spelled or (low and low.is_spelled):
        shown = low if low and SYMBOLS.index(low.symbol) > SYMBOLS.index(top.symbol) else top
        is_lit = (top_lit or low_lit) and not shown.is_spelled
        return Segment(
            ("*" if is_lit else shown.symbol) * width, palette.text_on(shown.lit if is_lit else shown.colour)
        )
    if low is None:
        return Segment("▀" * width, palette.ink_only(upper))
    lower = low.lit if low_lit else low.colour
    if upper == lower:
        return Segment((" " if top.symbol == _ZERO else "█") * width, palette.pen(upper, upper))
    if top.symbol == _ZERO:
        return Segment("▄" * width, palette.pen(lower, upper))
    return Segment("▀" * width, palette.pen(upper, lower))

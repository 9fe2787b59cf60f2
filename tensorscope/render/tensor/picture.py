"""One tensor on screen: what has been fetched of it, where its cursor is, and how it is drawn."""

import math
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any

from rich.segment import Segment
from rich.style import Style

from tensorscope.core.layout.slot_runs import SlotRuns
from tensorscope.core.layout.strides import Index, Layout
from tensorscope.protocol.sources import LitPart
from tensorscope.protocol.tensor import LAST_RESULT, Cell, Colouring, ReadBlocks, TensorDetails
from tensorscope.protocol.values import Blocks, Statistics
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import cells, palette
from tensorscope.render.tensor.lines import Line, words
from tensorscope.render.tensor.palette import Look, Rgb

_MOST_CELLS_KEPT = 50_000
_MOST_DRAWINGS_KEPT = 5_000
_MOST_BLOCKS_KEPT = 256
_SMALL_SET = 1024


class Mark(StrEnum):
    """What goes on each side of a value, so that no meaning rests on colour."""

    NONE = "  "
    CURSOR = "[]"
    SAME_SLOT = "()"
    LIT = "‹›"


@lru_cache(maxsize=4096)
def first_readers(layout: Layout, slot: int) -> list[Index]:
    """Enough to tell none from one from several."""
    return layout.readers(slot, most=2)


def subscript(index: Sequence[int]) -> str:
    return f"[{', '.join(map(str, index)) or '()'}]"


class Picture:
    def __init__(self, details: TensorDetails, title: str = "") -> None:
        self.details = details
        self.facts = details.facts
        self.layout = details.facts.layout or Layout((0,), (1,))
        self.name = "result" if details.name.partition(".")[0] == LAST_RESULT else details.name
        self.title = title or self.name
        self.cells: dict[int, Cell] = dict(details.sample)
        self.blocks: dict[ReadBlocks, Blocks] = {}
        self._replies = 0
        self.statistics = details.statistics
        self.is_summarized = details.statistics is not None or not self.layout.numel
        sample = [self.facts.as_read(cell.value) for cell in self.cells.values()]
        self.value_width = cells.value_width(sample)
        finite = [number for number in map(cells.as_number, sample) if number is not None and math.isfinite(number)]
        self._sampled_range = min(finite, default=0.0), max(finite, default=0.0)
        self.has_numbers = any(cells.as_number(value) is not None for value in sample)

        self.index: Index = (0,) * self.layout.rank
        """The last element that the cursor was on. Without a cursor, the element that is kept in sight."""
        self.slot = self.layout.offset if self.layout.numel else 0
        self.show_cursor = True
        self.lit: LitPart | None = None
        self.lit_slots: set[int] | SlotRuns = set()

        self.look = Look(details.colouring)
        self.zoom: int | None = None
        """0 shows numbers, and each level above is further out. None leaves the choice to the room that there is."""
        self.channel: int | None = None
        """The dim that holds red, green and blue, while it is drawn as an image."""
        self.drawn: dict[object, Any] = {}
        """Whatever has been worked out from the cells and the look."""
        self.draw_along(*range(self.layout.rank)[-2:])

    def draw_along(self, *dims: int) -> None:
        """Choose the dims of the rows and the columns. The others, apart from an image's colours, make the slices."""
        others = [dim for dim in range(self.layout.rank) if dim not in dims and dim != self.channel]
        self.order = (*others, *dims)
        self.drawn_layout = self.layout.permuted(self.order)
        self.picked_dim = next((dim for dim in reversed(others) if self.layout.shape[dim] > 1), None)
        """The dim that the [ and ] keys change."""
        self.drawn.clear()

    @property
    def drawn_index(self) -> Index:
        return tuple([self.index[dim] for dim in self.order])

    def from_drawn(self, index: Index) -> Index:
        by_dim = dict(zip(self.order, index, strict=True))
        return tuple([by_dim.get(dim, i) for dim, i in enumerate(self.index)])

    @property
    def possible_channel(self) -> int | None:
        shape = self.layout.shape
        return next((len(shape) - back for back in (1, 3) if len(shape) >= 3 and shape[-back] == 3), None)

    def draw_as_image(self, wanted: bool) -> None:
        self.channel, self.zoom = self.possible_channel if wanted else None, None
        self.draw_along(*[dim for dim in range(self.layout.rank) if dim != self.channel][-2:])

    @property
    def on_element(self) -> bool:
        """False while the cursor is on a slot that the tensor does not read."""
        return self.layout.numel > 0 and self.layout.slot(self.index) == self.slot

    def go_to_index(self, index: Iterable[int]) -> None:
        if self.layout.numel:
            self.index = self.layout.nearest(tuple(index))
            self.slot = self.layout.slot(self.index)

    def go_to_slot(self, slot: int) -> None:
        self.slot = max(0, min(slot, self.facts.slots - 1))
        if not self.on_element and (readers := first_readers(self.layout, self.slot)):
            self.index = readers[0]

    @property
    def state(self) -> tuple[object, ...]:
        """All that its grid depends on, apart from what empties `drawn` when it changes."""
        return self.index, self.slot, self.show_cursor, self.lit, self.zoom, self.picked_dim, self._replies

    def light(self, part: LitPart | None) -> None:
        """Without a cursor of its own, it turns to the lit elements."""
        if part != self.lit:
            self.lit = part
            slots = part.slots if part else SlotRuns()
            self.lit_slots = slots if len(slots) > _SMALL_SET else {*slots.starting_at(0)}
        if part and part.boxes and not self.show_cursor:
            self.go_to_index(indices[0] for indices in part.boxes[0])

    def follow(self, before: "Picture") -> None:
        """Keep the cursor on its slot through a view, and on its index through a copy."""
        same_storage = (before.facts.storage, before.facts.itemsize) == (self.facts.storage, self.facts.itemsize)
        if before.layout.shape == self.layout.shape and (before.layout == self.layout or not same_storage):
            self.go_to_index(before.index)
        elif same_storage and first_readers(self.layout, before.slot):
            self.go_to_slot(before.slot)

    def missing(self, slots: Iterable[int]) -> tuple[int, ...]:
        return tuple(set(slots).difference(self.cells)) if self.facts.layout else ()

    def add_cells(self, asked: Iterable[int], found: dict[int, Cell]) -> None:
        """A slot that got no answer stays blank, and is not asked for again."""
        if len(self.cells) > _MOST_CELLS_KEPT:
            self.cells.clear()
        self.cells |= dict.fromkeys(asked, Cell(None, None, 0, 0)) | found
        self._replies += 1

    def add_blocks(self, request: ReadBlocks, found: Blocks) -> None:
        if len(self.blocks) > _MOST_BLOCKS_KEPT:
            self.blocks.clear()
        self.blocks[request] = found
        self._replies += 1

    def add_statistics(self, found: Statistics | None) -> None:
        self.statistics, self.is_summarized = found, found is None or found.next_part is None
        if self.is_summarized:
            self.drawn.clear()

    def set_look(self, look: Look) -> None:
        if look != self.look:
            self.look = look
            self.drawn.clear()

    def forget_drawings_if_many(self) -> None:
        if len(self.drawn) > _MOST_DRAWINGS_KEPT:
            self.drawn.clear()

    def axis(self, dim: int) -> str:
        return self.facts.axes[dim] if self.facts.axes else ""

    @property
    def by_value(self) -> bool:
        return self.look.colouring is Colouring.VALUE and self.has_numbers

    @property
    def value_range(self) -> tuple[float, float]:
        """That of a sample, until the statistics are in."""
        found = self.statistics if self.is_summarized else None
        return self._sampled_range if not found or found.low is None or found.high is None else (found.low, found.high)

    def colour(self, cell: Cell, is_lit: bool = False) -> Rgb:
        number = cells.as_number(self.facts.as_read(cell.value)) if self.by_value else None
        if number is not None:
            return palette.of_value(number, *self.value_range, self.look.is_dark, is_lit)
        return palette.WRITTEN if cell.written else palette.of_origin(cell.hue, cell.shade)

    def bracket(self, colour: Rgb) -> Style:
        """Colours by origin are light in both themes, so their marks are a deep shade of the same hue."""
        return palette.bracket(self.look.is_dark) if self.by_value else palette.text_on(palette.deep(colour), bold=True)

    def cell(
        self,
        slot: int,
        width: int,
        mark: Mark,
        *,
        as_stored: bool = False,
        is_read: bool = True,
        is_outlined: bool = False,
        digits: int = 0,
    ) -> Line:
        """A value between its marks, in the middle of `width` columns. A star says that the step wrote it.

        It is aligned as if it had `digits` digits, to stand in a column with the values of other tensors.
        """
        key = (slot, width, mark, as_stored, is_read, is_outlined, digits)
        line: Line | None = self.drawn.get(key)
        if line is not None:
            return line
        if (cell := self.cells.get(slot)) is None:
            return [words(f"{mark.value[0]}·{mark.value[1]}".center(width), MUTED)]
        value = cells.short(cell.value if as_stored else self.facts.as_read(cell.value), self.value_width)
        left, right = " *" if cell.written and mark is Mark.NONE else tuple(mark.value)
        text = f"{left}{value.lstrip()}{right}".rjust(max(len(value), digits) + 2).center(width)
        colour = self.colour(cell, mark is Mark.LIT)
        style = palette.text_on(colour, bold=mark is not Mark.NONE or cell.written)
        if not is_outlined and (mark is Mark.CURSOR or (mark is not Mark.NONE and not self.by_value)):
            start, end, edge = text.index(left), text.rindex(right), self.bracket(colour)
            pieces = (text[:start], left, text[start + 1 : end], right, text[end + 1 :])
            line = [Segment(piece, edge if n % 2 else style) for n, piece in enumerate(pieces) if piece]
        else:
            line = [Segment(text, style) if is_read or cell.written else words(text, MUTED)]
        self.drawn[key] = line
        return line

    def padding(self, slot: int, width: int, mark: Mark, edge: str = "") -> Line:
        """A line of a tall cell that has no value on it. `edge` draws the cursor's outline: left, middle and right."""
        if (cell := self.cells.get(slot)) is None:
            return [words(" " * width)]
        text = edge[0] + edge[1] * (width - 2) + edge[2] if edge else " " * width
        return [Segment(text, palette.text_on(self.colour(cell, mark is Mark.LIT), bold=bool(edge)))]

"""The flat storage, slot by slot, with the order in which each tensor walks it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.layout.strides import Layout
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.render.styles import ACCENT, MUTED, STRONG
from tensorscope.render.tensor import cells
from tensorscope.render.tensor.grid import page, tail
from tensorscope.render.tensor.picture import Picture, first_readers
from tensorscope.render.text import printable

_LONGEST_NAME = 12
_MOST_DIGITS = 5
_MOST_WALKS = 4


@dataclass(frozen=True)
class _Row:
    label: str
    number: Callable[[int], str]


def _walk(name: str, layout: Layout, digits: int) -> _Row:
    def turn(slot: int) -> str:
        readers = first_readers(layout, slot)
        more = "+" * (len(readers) > 1)
        return tail(layout.position(readers[0]), digits + 1 - len(more)) + more if readers else "·"

    return _Row(f"{clip(printable(name), _LONGEST_NAME)} reads", turn)


class Strip:
    """Where everything goes, for one size and cursor. The first line is the offset formula."""

    def __init__(self, picture: Picture, width: int, height: int) -> None:
        self.picture, self.width = picture, width
        count, details = picture.facts.slots, picture.details
        walks = [(picture.name, picture.layout), *((r.name, r.layout) for r in details.relatives if r.layout)]
        walks = walks[:_MOST_WALKS]
        largest = max(count, *(layout.numel for _, layout in walks))
        self.digits = max(picture.value_width, min(len(str(largest - 1)), _MOST_DIGITS), 2)
        rows = [_walk(name, layout, self.digits) for name, layout in walks]
        if details.copied_from:
            rows.insert(0, _Row(f"from {details.copied_from}", self._came_from))
        self.label_width = 2 + max(len(row.label) for row in rows)
        fit = max(1, (width - self.label_width) // (self.digits + 2))
        self.cell_width = max(self.digits + 2, min((width - self.label_width) // max(count, 1), 7))

        room = height - 1 - 2
        bands = math.ceil(count / fit)
        all_fit = bands * (2 + min(len(rows), 1)) <= height - 1
        self.has_map = not all_fit and room >= 2
        self.rows = rows[: max(0, (height - 1) // max(bands, 1) - 2 if all_fit else room - self.has_map)]
        self.per_band = math.ceil(count / max(bands, 1)) if all_fit else fit
        self.shown = range(count) if all_fit else page(picture.slot, fit, count)

    def _came_from(self, slot: int) -> str:
        cell = self.picture.cells.get(slot)
        return "·" if cell is None or cell.came_from is None else tail(cell.came_from, self.digits + 1)

    def slots(self) -> Iterator[int]:
        yield from self.shown
        yield self.picture.slot
        if self.has_map and self.picture.facts.slots <= self._map_width:
            yield from range(self.picture.facts.slots)

    @property
    def _map_width(self) -> int:
        return max(1, self.width - self.label_width - 1)

    def slot_at(self, x: int, y: int) -> int | None:
        band, column = (y - 1) // (2 + len(self.rows)), (x - self.label_width) // self.cell_width
        if self.has_map and band == 1 and x >= self.label_width:
            count = self.picture.facts.slots
            scale = self._map_width // count
            return (x - self.label_width) // scale if scale else (x - self.label_width) * count // self._map_width
        slot = self.shown.start + band * self.per_band + column
        return slot if y > 0 and 0 <= column < self.per_band and slot in self.shown else None

    def lines(self) -> list[Text]:
        lines = [formula(self.picture, self.width)]
        for first in self.shown[:: max(self.per_band, 1)]:
            band = range(first, min(first + self.per_band, self.shown.stop))
            lines.append(self._numbers(_Row("slot", lambda slot: tail(slot, self.digits + 1)), band, MUTED))
            lines.append(self._values(band))
            lines += [self._numbers(row, band, "") for row in self.rows]
        return [*lines, self._map()] if self.has_map else lines

    def _label(self, label: str) -> Text:
        return Text.assemble((f" {label}".ljust(self.label_width), MUTED))

    def _numbers(self, row: _Row, band: range, style: str) -> Text:
        text = self._label(row.label)
        words = [f"{row.number(slot)} ".rjust(self.digits + 2).center(self.cell_width) for slot in band]
        here = self.picture.slot - band.start if self.picture.show_cursor and self.picture.slot in band else len(band)
        text.append("".join(words[:here]), style).append("".join(words[here : here + 1]), f"{STRONG} {ACCENT}")
        return text.append("".join(words[here + 1 :]), style)

    def _values(self, band: range) -> Text:
        picture, text = self.picture, self._label("value")
        for slot in band:
            cell = picture.cells.get(slot)
            value = cells.short(cell.value if cell else None, picture.value_width).rjust(self.digits)
            marks = "[]" if picture.show_cursor and slot == picture.slot else ""
            text.append(*cells.dress(cell, value, self.cell_width, marks, bool(first_readers(picture.layout, slot))))
        return text

    def _map(self) -> Text:
        """The whole storage on one line: its colours while each slot gets a column, else the stretch in use."""
        picture, count, width = self.picture, self.picture.facts.slots, self._map_width
        text = self._label("whole")
        if scale := width // count:
            for slot in range(count):
                cell, here = picture.cells.get(slot), picture.show_cursor and slot == picture.slot
                read = cell and first_readers(picture.layout, slot)
                mark = "▲" if here else " " if read else "·"
                text.append(mark.center(scale), cells.CURSOR if here else cells.tint(cell) if cell and read else MUTED)
            return text
        text.append_text(extent_bar(picture.layout.span, count, width))
        at = len(text) - width + picture.slot * width // count
        return Text.assemble(text[:at], ("▲", STRONG), text[at + 1 :]) if picture.show_cursor else text


def extent_bar(span: range, count: int, width: int) -> Text:
    """The stretch of `count` slots that `span` covers."""
    start = min(max(span.start, 0) * width // count, width - 1) if span and count else 0
    stop = min(max(start + 1, -(-span.stop * width // count)), width) if span and count else 0
    return Text.assemble(("·" * start, MUTED), ("━" * (stop - start), ACCENT), ("·" * (width - stop), MUTED))


def formula(picture: Picture, width: int) -> Text:
    layout, slot, name = picture.layout, picture.slot, clip(printable(picture.name), 24)
    if not picture.facts.slots and not layout.numel:
        return Text(" The storage is empty.", MUTED)
    cell = picture.cells.get(slot)
    holds = "" if cell is None or cell.value is None else f" holds {cells.exact(cell.value, picture.facts.dtype)}"
    place = (f"slot {slot}", f"{STRONG} {ACCENT}")
    byte = (f" (byte {slot * picture.facts.itemsize})", MUTED)
    if not picture.on_element:
        return Text.assemble(" ", place, byte, holds, (f" · {name} does not read it", MUTED))
    element = (f" {name}[{', '.join(map(str, picture.index)) or '()'}]", STRONG)
    terms = [
        f"{i}×{stride}" if stride >= 0 else f"{i}×({stride})"
        for i, stride in zip(picture.index, layout.stride, strict=True)
    ]
    for plus, extra in ((" + ", [byte, holds]), (" + ", [holds]), ("+", [holds]), ("+", [])):
        line = Text.assemble(element, " → ", plus.join([str(layout.offset), *terms]), " = ", place, *extra)
        if line.cell_len <= width:
            return line
    return Text.assemble(element, " → ", place, holds)


def title(picture: Picture) -> str:
    facts, details = picture.facts, picture.details
    if facts.layout is None:
        return "Storage"
    parts = [f"Storage {facts.storage}", f"{facts.slots:,} × {facts.dtype}", units.size(facts.storage_bytes)]
    if details.copied_from:
        parts.append(f"copied from {details.copied_from}")
    if details.relatives:
        names = [relative.name for relative in details.relatives] + [""] * details.relatives_left_out
        parts.append(f"shared with {units.listing(names, 3)}")
    return " · ".join(parts)

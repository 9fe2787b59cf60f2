"""The bit editor."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tensorscope.core.formats.stored import part_names
from tensorscope.render.dtypes.bits import BitRows, bit_worth
from tensorscope.render.dtypes.facts import facts
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME
from tensorscope.ui.widgets.canvas import Canvas

_ROOMY_ROWS = 10


class BitEditor(Canvas):
    DEFAULT_CSS = "BitEditor { padding: 0 1; }"
    PLACE = "Bits"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(1)", "bit", tooltip="move between the bits", key_display="←→", show=False),
        Binding("right,l", "move(-1)", show=False),
        Binding("home", "move(128)", show=False),
        Binding("end", "move(-128)", show=False),
        Binding("space", "flip", "flip", tooltip="flip the bit under the cursor; a click does it too"),
    ]

    def __init__(self, selection: Selection) -> None:
        super().__init__(self._lines, "")
        self._selection = selection

    def wanted_height(self, room: int) -> int:
        return FRAME + (_ROOMY_ROWS + (room >= 44) if room >= 30 else 5 + len(self._selection.element.parts))

    def action_move(self, by: int) -> None:
        """The parts of an element follow each other like lines of text."""
        selection = self._selection
        bits, parts = selection.real_format.bits, len(selection.element.parts)
        place = max(0, min(selection.part * bits + bits - 1 - selection.bit - by, parts * bits - 1))
        selection.point_at(place // bits, bits - 1 - place % bits)
        self.redraw()

    def action_flip(self) -> None:
        self._selection.set_bits(self._selection.stored.pattern ^ 1 << self._selection.bit)

    def on_click(self, event: events.Click) -> None:
        offset, (width, height) = event.get_content_offset(self), self.size
        rows = self._rows(width)
        shift = rows.shift_to_show(self._selection.bit, width)
        if offset is not None and (found := rows.bit_at(offset.x + shift, offset.y - (height >= _ROOMY_ROWS))):
            self._selection.point_at(*found)
            self.action_flip()

    @property
    def _bytes(self) -> bytes:
        """Of a complex number, only those of the part with the cursor: there is no room for both."""
        element, size = self._selection.element, self._selection.real_format.itemsize
        return element.memory[self._selection.part * size :][:size] or element.memory

    def _rows(self, width: int) -> BitRows:
        return BitRows(self._selection.element, self._selection.part, width, 6 if width >= 100 else 4)

    def _lines(self, width: int, height: int) -> list[Text]:
        selection = self._selection
        element, rows, roomy = selection.element, self._rows(width), height >= _ROOMY_ROWS
        lines = [*rows.rows(selection.bit if self.can_focus else None), rows.labels()]
        notes = [f"bit {selection.bit} {bit_worth(selection.stored, selection.bit)}"] * self.can_focus
        if name := part_names(element.fmt)[selection.part]:
            notes.insert(0, f"{name} part")
        if roomy:
            lines = [rows.numbers(), *lines, *[Text()] * (len(element.parts) == 1)]
        if shift := rows.shift_to_show(selection.bit, width):
            lines = [line[shift:] for line in lines]
        notes += [element.hex] if roomy else [f"bytes {self._bytes.hex(' ')}", element.hex]
        while notes[1:] and len(" · ".join(notes)) > width - 2:
            notes.pop()
        self.caption(selection.title, " · ".join(notes))
        return lines + facts(element, selection.part, selection.stores, width, height - len(lines))

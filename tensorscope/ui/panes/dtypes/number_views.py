"""The views that need nothing but the selected number and format."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tensorscope.core.formats import FloatFormat
from tensorscope.render.dtypes.numbers import fitted
from tensorscope.render.dtypes.tables import REAL_FORMATS
from tensorscope.render.dtypes.values import ValueGrid
from tensorscope.ui.panes.dtypes.block_view import LEAST_FIGURES, USUAL_FIGURES, BlockFigures
from tensorscope.ui.panes.dtypes.editor import BitEditor
from tensorscope.ui.panes.dtypes.panels import Elsewhere, LimitsTable, PrecisionPanel, RangeBars
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, View, split
from tensorscope.ui.widgets.canvas import Canvas

_EVERY_FORMAT = FRAME + 1 + len(REAL_FORMATS)
_FEW_FORMATS = FRAME + 1 + 4


class BitsView(View):
    NAME = "bits"

    def __init__(self, selection: Selection) -> None:
        self._editor = BitEditor(selection)
        self.with_block = False
        """The number is an element of a tensor, whose block is shown below it."""
        super().__init__(selection, self._editor, BlockFigures(selection), Elsewhere(selection), RangeBars(selection))

    def heights(self, room: int) -> Sequence[int]:
        editor, rest = split(room, self._editor.wanted_height(room), FRAME + 1)
        block = 0
        if self.with_block and isinstance(self.selection.fmt, FloatFormat) and rest >= LEAST_FIGURES + FRAME + 1:
            block = USUAL_FIGURES if rest >= 2 * USUAL_FIGURES else LEAST_FIGURES
            rest -= block
        bars = (
            max(min(_FEW_FORMATS, rest - 6), rest * 2 // 5 if rest < 33 else rest - _EVERY_FORMAT) if rest >= 12 else 0
        )
        return editor, block, rest - bars, bars


class AllView(View):
    NAME = "all"

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, Elsewhere(selection), RangeBars(selection))

    def heights(self, room: int) -> Sequence[int]:
        return split(room, _EVERY_FORMAT, _FEW_FORMATS)


class RangesView(View):
    NAME = "ranges"

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, RangeBars(selection), PrecisionPanel(selection))

    def heights(self, room: int) -> Sequence[int]:
        return split(room, _EVERY_FORMAT, 12)


class PrecisionView(View):
    NAME = "precision"

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, PrecisionPanel(selection))


class FinfoView(View):
    NAME = "finfo"

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, LimitsTable(selection), RangeBars(selection))

    def heights(self, room: int) -> Sequence[int]:
        return split(room, _EVERY_FORMAT + 6, _FEW_FORMATS)


class ValueList(Canvas):
    PLACE = "Values"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1, 0)", "value", tooltip="move between the values", key_display="←↑↓→"),
        Binding("right,l", "move(1, 0)", show=False),
        Binding("up,k", "move(0, -1)", show=False),
        Binding("down,j", "move(0, 1)", show=False),
        Binding("pageup", "move(0, -16)", show=False),
        Binding("pagedown", "move(0, 16)", show=False),
    ]

    def __init__(self, selection: Selection) -> None:
        super().__init__(self._lines, "")
        self._selection = selection
        self._top = 0

    def action_move(self, across: int, down: int) -> None:
        grid = ValueGrid(self._selection.real_format, self.size.width)
        pattern = self._selection.stored.pattern + across + down * grid.columns
        self._selection.set_bits(max(0, min(pattern, grid.count - 1)))

    def on_click(self, event: events.Click) -> None:
        offset, grid = event.get_content_offset(self), ValueGrid(self._selection.real_format, self.size.width)
        if (
            offset is not None
            and offset.y
            and (pattern := grid.pattern_at(offset.x, self._top + offset.y - 1)) is not None
        ):
            self._selection.set_bits(pattern)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(0, 1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(0, -1)

    def _lines(self, width: int, height: int) -> list[Text]:
        stored = self._selection.stored
        grid = ValueGrid(stored.fmt, width)
        row, room = stored.pattern // grid.columns, max(1, min(height - 1, grid.rows))
        top = self._top if self._top - 1 <= row <= self._top + room else row - room // 2
        self._top = max(0, min(max(top, row - room + 1), row, grid.rows - room))
        title = f"All {grid.count} values of" if stored.fmt.bits <= 8 else "Neighbouring values of"
        more = " ↑" * (self._top > 0) + " ↓" * (self._top + room < grid.rows)
        here = f"{stored.pattern:#x} is {fitted(stored.value, 24)} · {stored.kind}"
        self.caption(f"{title} {stored.fmt.name}", f"{here} · more{more}" if more else here)
        return grid.lines(range(self._top, self._top + room), stored.pattern)


class ValuesView(View):
    NAME = "values"

    def __init__(self, selection: Selection) -> None:
        self._editor = BitEditor(selection)
        super().__init__(selection, ValueList(selection), self._editor)

    def heights(self, room: int) -> Sequence[int]:
        rows = FRAME + 1 + ValueGrid(self.selection.real_format, self.size.width - FRAME).rows
        editor = self._editor.wanted_height(room)
        return [room - editor, editor] if room >= 30 or rows + editor <= room else [room, 0]

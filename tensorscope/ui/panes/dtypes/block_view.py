"""One block of a scaled format: its bits, a picture of what it erases, and the other block formats."""

from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from tensorscope.core.formats.blocks import BLOCK_FORMATS
from tensorscope.render.dtypes import block_rows
from tensorscope.render.dtypes.block_chart import LEGEND, BlockChart, block_sizes, headline
from tensorscope.render.dtypes.block_rows import VALUE_ROWS
from tensorscope.ui.panes.dtypes.block_selection import MOST_VALUES
from tensorscope.ui.panes.dtypes.panels import FormatPanel
from tensorscope.ui.panes.dtypes.selection import Selection
from tensorscope.ui.panes.dtypes.view import FRAME, View
from tensorscope.ui.widgets.canvas import Canvas

_SCALE_ROWS = 2
_BAND = 1 + VALUE_ROWS
LEAST_FIGURES, USUAL_FIGURES = FRAME + 1 + VALUE_ROWS, FRAME + _SCALE_ROWS + _BAND
_LEAST_BARS, _LEAST_STRIPS = 3, 3
_LEAST_CHART, _USUAL_CHART = FRAME + 1 + 2, FRAME + 12
_EVERY_FORMAT = FRAME + 1 + len(BLOCK_FORMATS)


class BlockFigures(Canvas):
    """The block that has the cursor, with as many of its values as fit."""

    DEFAULT_CSS = "BlockFigures { padding: 0 1; }"
    PLACE = "Block"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "move(-1)", "value", tooltip="move between the block's values", key_display="←→"),
        Binding("right,l", "move(1)", show=False),
        Binding("home", f"move(-{MOST_VALUES})", show=False),
        Binding("end", f"move({MOST_VALUES})", show=False),
        Binding("plus,equals_sign", "multiply(2)", "×2", tooltip="double or halve this value", key_display="+-"),
        Binding("minus", "multiply(0.5)", show=False),
        Binding("s", "resize(1)", "size", tooltip="try smaller blocks; S goes back"),
        Binding("S", "resize(-1)", show=False),
    ]

    def __init__(self, selection: Selection) -> None:
        super().__init__(self._lines, "")
        self._block = selection.block
        self._first = 0
        self._places_at: dict[int, range] = {}
        """For each line drawn, the places in the block that its columns show."""

    def action_move(self, by: int) -> None:
        self._block.move(by)

    def action_multiply(self, factor: float) -> None:
        self._block.multiply(factor)

    def action_resize(self, by: int) -> None:
        sizes = block_sizes(self._block.fmt, len(self._block.numbers), self._block.size)
        self._block.set_size(sizes[(sizes.index(self._block.size) + by) % len(sizes)])

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and (places := self._places_at.get(offset.y)):
            place = places.start + block_rows.column_at(self._block.fmt, offset.x)
            if place in places:
                self._block.move(place - self._block.place % self._block.size)

    def _lines(self, width: int, height: int) -> list[Text]:
        selection = self._block
        number, cursor = divmod(selection.place, selection.size)
        block = selection.blocks[number]
        lines = block_rows.scale_lines(block, width)[: max(1, height - VALUE_ROWS)]
        across = block_rows.values_in(block.fmt, width)
        room = across * max(1, (height - len(lines)) // _BAND)
        # A step scrolls by one value, and a jump brings the cursor to the middle.
        first = self._first if self._first - 1 <= cursor <= self._first + room else cursor - room // 2
        self._first = max(0, min(max(first, cursor - room + 1), cursor, len(block.values) - room))
        shown, self._places_at = range(len(block.values))[self._first :][:room], {}
        for start in range(0, len(shown), across):
            lines += [Text()] * (len(lines) + VALUE_ROWS < height)
            places = shown[start : start + across]
            self._places_at |= dict.fromkeys(range(len(lines), len(lines) + VALUE_ROWS), places)
            lines += block_rows.value_rows(block, places, cursor)
        where = f"{selection.cursor_name} · "
        working = where + block_rows.working(block, block.values[cursor], width - len(where) - 2)
        name = block.fmt.name if selection.size == selection.fmt.size else f"{block.fmt.name} with smaller blocks"
        if self.can_focus:
            self.caption(f"{name} · {block_rows.sharing(block.fmt)}", working)
        else:
            self.caption(f"The block {selection.source} as {name}", "b opens the whole block")
        return lines


class BlockPicture(Canvas):
    def __init__(self, selection: Selection) -> None:
        super().__init__(self._lines, "")
        self._block = selection.block
        self._size_at: dict[int, int] = {}

    def on_click(self, event: events.Click) -> None:
        if offset := event.get_content_offset(self):
            if (place := self._chart(self.size.width).place_at(offset.x)) is not None:
                self._block.move(place - self._block.place)
            self._block.set_size(self._size_at.get(offset.y, self._block.size))

    def _chart(self, width: int) -> BlockChart:
        block = self._block
        return BlockChart(block.fmt, block.size, block.numbers, block.tensor_absmax, width, block.place)

    def _lines(self, width: int, height: int) -> list[Text]:
        block, chart = self._block, self._chart(width)
        fitting = max(1, min(height - 1, max(_LEAST_STRIPS, height // 3)))
        last = max(fitting, chart.sizes.index(block.size) + 1)
        sizes = chart.sizes[last - fitting : last]
        rows = height - 1 - len(sizes)
        lines = [*(chart.bars(rows) if rows >= _LEAST_BARS else []), *chart.strips(sizes)]
        self._size_at = dict(enumerate(sizes, start=len(lines) - len(sizes)))
        title = " · ".join(filter(None, [block.source, headline(block.blocks)]))
        self.caption(title, LEGEND if rows >= _LEAST_BARS else LEGEND.partition(":")[0])
        return lines


class BlockElsewhere(FormatPanel):
    FORMATS = BLOCK_FORMATS

    def lines(self, width: int, height: int) -> list[Text]:
        block = self.selection.block
        self.format_at = [None, *BLOCK_FORMATS]
        self.caption(f"The same {len(block.numbers)} values in every block format")
        return block_rows.elsewhere(BLOCK_FORMATS, block.fmt, block.numbers, block.tensor_absmax, width)


class BlockView(View):
    NAME = "block"
    FORMATS = BLOCK_FORMATS
    SHOWS_NUMBER = False

    def __init__(self, selection: Selection) -> None:
        super().__init__(selection, BlockFigures(selection), BlockPicture(selection), BlockElsewhere(selection))
        self.warning = ""
        """Why these are not the values that were asked for. It waits until the view is in sight."""

    @property
    def value_text(self) -> str:
        return self.selection.block.text

    def take_value(self, text: str) -> None:
        self.selection.block.enter(text)

    def heights(self, room: int) -> Sequence[int]:
        formats = _EVERY_FORMAT if room >= USUAL_FIGURES + _USUAL_CHART + _EVERY_FORMAT else 0
        spare = room - USUAL_FIGURES - _USUAL_CHART - formats
        figures = USUAL_FIGURES + _BAND * (spare >= _BAND + 2) if room >= USUAL_FIGURES + 9 else LEAST_FIGURES
        chart = room - figures - formats
        return (figures, chart, formats) if chart >= _LEAST_CHART else (room, 0, 0)

    def redraw(self) -> None:
        if self.warning:
            self.notify(self.warning, severity="warning")
            self.warning = ""
        super().redraw()

"""A widget that draws a renderable for its size, and sends only the cells that changed."""

from collections.abc import Callable, Sequence
from itertools import accumulate, compress, count, zip_longest
from operator import is_not, itemgetter
from typing import Self, cast

from rich.cells import cached_cell_len
from rich.console import RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.content import Content
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tensorscope.render.text import printable, segments
from tensorscope.ui.textual_patches.partial_repaint import PartialRepaintApp

Line = list[Segment]
Drawing = RenderableType | list[Text] | list[Line]
"""A renderable is wrapped to the width. A list holds finished lines, which are cut to it; that is much faster."""
_WORTH_SKIPPING = 2
"""Unchanged columns. Jumping over fewer costs more than sending them."""


class Canvas(Widget):
    """Give it `draw(width, height)`, and call `redraw()` when the state behind that has changed.

    With `height: auto`, `draw` is asked with a height of 0 how many lines it wants. A title adds a frame.
    """

    DEFAULT_CSS = "Canvas { height: 1fr; }"

    def __init__(self, draw: Callable[[int, int], Drawing], title: str | None = None, id: str | None = None) -> None:
        self._frame_rows: tuple[Region, ...] = ()
        super().__init__(id=id, classes=None if title is None else "framed")
        self._draw = draw
        self._rendered: list[Line] = []
        self._by_content: dict[object, Line] = {}
        self._drawn_for = Size(0, 0)
        self._base_style: Style | None = None
        self.auto_links = False
        self._captions = ("", "")
        self.caption(title or "")

    def caption(self, title: str, subtitle: str = "") -> None:
        """Write plain text on the top and bottom of the frame."""
        if (title, subtitle) == self._captions:
            return
        # Textual would repaint the whole widget, and some captions change with every key.
        (width, height), (left, top) = self.outer_size, self.content_offset
        rows = zip((-top, height - top - 1), self._captions, (title, subtitle), strict=True)
        self._frame_rows = tuple(Region(-left, y, width, 1) for y, old, new in rows if old != new and width)
        self._captions = title, subtitle
        self.border_title = Content(printable(title)) if title else None
        self.border_subtitle = Content(printable(subtitle)) if subtitle else None
        self._frame_rows = ()

    def redraw(self) -> None:
        app = cast(PartialRepaintApp, self.app)
        if app.puts_off(self.redraw):
            return
        before, drawn_for = self._rendered, self._drawn_for
        self._draw_now()
        if drawn_for != self._drawn_for or (self._auto_height and len(before) != len(self._rendered)):
            self.refresh(layout=self._auto_height)
            return
        rows = enumerate(zip_longest(before, self._rendered, fillvalue=()))
        patches = [(y, *run) for y, (old, new) in rows if old is not new and old != new for run in _changes(old, new)]
        if not patches:
            return
        self._base_style = base = self._base_style or self.rich_style
        if not app.paint_now(self, base, patches):
            self.refresh(*(Region(columns.start, y, len(columns), 1) for y, columns, _ in patches))

    def refresh(self, *regions: Region, **options: bool) -> Self:
        return super().refresh(*(regions or self._frame_rows), **options)

    def on_resize(self) -> None:
        # The frame is painted before the content, so it has missed any caption that `draw` sets for this size.
        self.redraw()
        self.refresh()

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._render_for(width, 0))

    def render_lines(self, crop: Region) -> list[Strip]:
        if self.size != self._drawn_for:
            self._draw_now()
        self._base_style = None
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        self._base_style = base = self._base_style or self.rich_style
        width = self._drawn_for.width
        line = [Segment(text, base + style) for text, style, _ in self._rendered[y]] if y < len(self._rendered) else []
        return Strip(Segment.adjust_line_length(line, width, base), width)

    @property
    def _auto_height(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def _draw_now(self) -> None:
        self._drawn_for = size = self.size
        self._rendered = self._render_for(size.width, 0 if self._auto_height else size.height)

    def _render_for(self, width: int, height: int) -> list[Line]:
        if width <= 0:
            return []
        drawing, console = self._draw(width, height), self.app.console
        if not isinstance(drawing, list):
            options = console.options.update(width=width, markup=False, highlight=False)
            return console.render_lines(drawing, options, pad=False)[: height or None]
        texts = [line for line in drawing[: height or None] if isinstance(line, Text)]
        if not texts:
            return cast(list[Line], drawing[: height or None])
        keyed = [((width, line.plain, line.style, *line.spans), line) for line in texts]
        self._by_content = {key: self._by_content.get(key) or segments(line, width) for key, line in keyed}
        return [self._by_content[key] for key, _ in keyed]


def _starts(line: Sequence[Segment]) -> list[int]:
    """The column of each segment, and then the end of the line."""
    return list(accumulate(map(cached_cell_len, map(itemgetter(0), line)), initial=0))


def _changes(before: Sequence[Segment], after: Sequence[Segment]) -> list[tuple[range, Sequence[Segment]]]:
    """The runs of columns that are not covered by the same segment in the same place, with their new segments.

    A line of dots has a hundred segments, so those that are the very same object are passed over without a Python loop.
    """
    old_starts, starts = _starts(before), _starts(after)
    if old_starts[-1] > starts[-1]:
        after = [*after, Segment(" " * (old_starts[-1] - starts[-1]))]
        starts.append(old_starts[-1])
    olds = before if old_starts == starts else list(map(dict(zip(old_starts, before, strict=False)).get, starts))
    runs: list[list[int]] = []
    for number in compress(count(), map(is_not, olds, after)):
        if olds[number] == after[number] or not after[number].text:
            continue
        if runs and starts[number] - starts[runs[-1][1]] < _WORTH_SKIPPING:
            runs[-1][1] = number + 1
        else:
            runs.append([number, number + 1])
    return [(range(starts[first], starts[end]), after[first:end]) for first, end in runs]

"""A widget that draws a renderable for its size, and sends only the cells that changed."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Self

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.content import Content
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from tensorscope.render.text import printable

Drawing = RenderableType | list[Text]
"""A renderable is wrapped to the width. A list holds finished lines, which are cut to it; that is much faster."""


class Canvas(Widget):
    """Give it `draw(width, height)`, and call `redraw()` when the state behind that has changed.

    With `height: auto`, `draw` is asked with a height of 0 how many lines it wants. A title adds a frame.
    """

    DEFAULT_CSS = "Canvas { height: 1fr; }"

    def __init__(self, draw: Callable[[int, int], Drawing], title: str | None = None, id: str | None = None) -> None:
        self._frame_rows: tuple[Region, ...] = ()
        super().__init__(id=id, classes=None if title is None else "framed")
        self._draw = draw
        self._strips: list[Strip] = []
        self._known: dict[int, tuple[Text, Strip]] = {}
        self._known_width = 0
        self._drawn_for = Size(0, 0)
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

    def refresh(self, *regions: Region, **options: bool) -> Self:
        return super().refresh(*(regions or self._frame_rows), **options)

    def on_resize(self) -> None:
        # The frame is painted before the content, so it has missed any caption that `draw` sets for this size.
        self.redraw()
        self.refresh()

    def redraw(self) -> None:
        size, old = self.size, self._strips
        auto_height = self._auto_height
        self._strips = self._render_strips(size.width, 0 if auto_height else size.height)
        if size != self._drawn_for or (auto_height and len(old) != len(self._strips)):
            self._drawn_for = size
            self.refresh(layout=auto_height)
            return
        for y, (before, after) in enumerate(zip_longest(old, self._strips, fillvalue=Strip([]))):
            if before is not after and (changed := _changed_columns(list(before), list(after))):
                self.refresh(Region(changed.start, y, len(changed), 1))

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._render_strips(width, 0))

    def render_line(self, y: int) -> Strip:
        size = self.size
        if size != self._drawn_for:
            self._drawn_for = size
            self._strips = self._render_strips(size.width, 0 if self._auto_height else size.height)
        strip = self._strips[y] if y < len(self._strips) else Strip([])
        return strip.adjust_cell_length(size.width, Style()).apply_style(self.rich_style)

    @property
    def _auto_height(self) -> bool:
        return self.styles.height is not None and self.styles.height.is_auto

    def _render_strips(self, width: int, height: int) -> list[Strip]:
        if width <= 0:
            return []
        drawing, console = self._draw(width, height), self.app.console
        if isinstance(drawing, list):
            # A line that is the very same object as last time is not rendered again.
            known, drawing = self._known if width == self._known_width else {}, drawing[: height or None]
            self._known_width = width
            self._known = {
                id(line): known.get(id(line)) or (line, _strip(_cut(line, width, console))) for line in drawing
            }
            return [self._known[id(line)][1] for line in drawing]
        options = console.options.update(width=width, markup=False, highlight=False)
        return [_strip(line) for line in console.render_lines(drawing, options, pad=False)[: height or None]]


def _strip(line: list[Segment]) -> Strip:
    # Textual's filters expect every segment to have a style.
    return Strip([Segment(text, style or Style()) for text, style, _ in line])


def _cut(line: Text, width: int, console: Console) -> list[Segment]:
    if line.cell_len > width or "\n" in line.plain:
        line = Text(" ").join(line.split())
        line.truncate(width, overflow="ellipsis")
    if not line.spans:
        return [Segment(line.plain, console.get_style(line.style))]
    return list(line.render(console))


def _changed_columns(before: Sequence[Segment], after: Sequence[Segment]) -> range:
    if before == after:
        return range(0)
    start = 0
    for old, new in zip(before, after, strict=False):
        if old != new:
            break
        start += new.cell_length
    widths = [sum(segment.cell_length for segment in line) for line in (before, after)]
    stop = max(widths)
    if widths[0] == widths[1]:
        for old, new in zip(reversed(before), reversed(after), strict=False):
            if old != new:
                break
            stop -= new.cell_length
    return range(start, max(stop, start + 1))

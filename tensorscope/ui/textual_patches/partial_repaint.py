"""Draw and send less for a small change, which is what a slow SSH link feels.

Textual renders whole widgets, repaints from their left edge, and spells out every colour of every run. This uses its
private compositor, which is why pyproject.toml caps Textual's version.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from textual._compositor import ChopsUpdate, Compositor, CompositorUpdate
from textual.color import Color
from textual.filter import LineFilter
from textual.geometry import Offset, Region
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from tensorscope.ui.textual_patches.pacing import PacedApp

_RUN = re.compile(r"\x1b\[([\d;]+)m([^\x1b]*)\x1b\[0m")
_CODE = re.compile(r"[34]8;2;\d+;\d+;\d+|[34]8;5;\d+|\d+")
_MOVE = re.compile(r"\x1b\[\d+;\d+H")
_RESET, _BOLD, _NOT_BOLD = "\x1b[0m", "1", "22"
_Pen = tuple[tuple[str, ...], str, str]
"""Attributes, foreground and background."""
_PLAIN: _Pen = ((), "39", "49")
_Run = tuple[str, bool, str]
"""The codes of a style, whether the text is blank, and the text."""
Patch = tuple[int, range, Sequence[Segment]]
"""A line, the columns that have changed, and their segments. Both count from the widget's content."""


class PartialRepaintApp(PacedApp):
    def _display(self, screen: Screen[Any], renderable: RenderableType | CompositorUpdate | None) -> None:
        if isinstance(renderable, ChopsUpdate):
            renderable = _ChangedCellsUpdate(renderable.chops, renderable.spans, renderable.chop_ends)
        super()._display(screen, cast("RenderableType | None", renderable))
        if isinstance(renderable, _CountedUpdate) and renderable.bytes_sent:
            self.note_output(renderable.bytes_sent)

    def paint_now(self, widget: Widget, base: Style, patches: Sequence[Patch]) -> bool:
        """Send parts of a widget's lines at once, where Textual would wait for a frame and render whole lines.

        `base` lies under each segment's style. False if anything may cover the widget, and so Textual has to do it.
        """
        if self.is_headless or self._batch_count or self._notifications or not widget.is_attached:
            return False
        screen = widget.screen
        region, clip = screen._compositor.visible_widgets.get(widget, (None, None))
        if screen is not self.screen or not (region and clip and clip.contains_region(region)):
            return False
        if screen.get_widget_at(*region.offset)[0] is not widget:
            return False
        inset, colours = widget.content_offset, self.console._color_system or ColorSystem.TRUECOLOR
        encode = _encoder(base, widget.background_colors[1], tuple(widget.get_line_filters()), colours)
        widget._styles_cache.set_dirty(*(Region(0, y + inset.y, region.width, 1) for y in {y for y, _, _ in patches}))
        self._display(screen, _PatchUpdate(region.offset + inset, patches, encode))
        return True


class PartialRepaintScreen(Screen[None]):
    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._compositor = _CroppingCompositor()


class _CroppingCompositor(Compositor):
    def _get_renders(self, crop: Region | None = None) -> Iterator[tuple[Region, Region, list[Strip]]]:
        """Only what the crop touches. What lies beside it comes out wrong, and is never sent."""
        crop = crop or self.size.region
        for widget, (region, clip) in self.visible_widgets.items():
            shown = region.intersection(clip)
            if touched := shown.intersection(crop):
                rows = Region(shown.x, touched.y, shown.width, touched.height)
                yield rows, clip, widget.render_lines(rows.translate(-region.offset))


class _CountedUpdate(CompositorUpdate):
    bytes_sent = 0

    def sequence(self, console: Console) -> str:
        raise NotImplementedError

    def render_segments(self, console: Console) -> str:
        text = self.sequence(console)
        self.bytes_sent = len(text.encode(errors="replace"))
        return text


class _PatchUpdate(_CountedUpdate):
    def __init__(self, origin: Offset, patches: Sequence[Patch], encode: Callable[[Segment], _Run]) -> None:
        self._origin, self._patches, self._encode = origin, patches, encode

    def sequence(self, console: Console) -> str:
        parts, pen, (left, top) = [], _PLAIN, self._origin
        for y, columns, segments in self._patches:
            parts.append(f"\x1b[{top + y + 1};{left + columns.start + 1}H")
            for codes, is_blank, text in map(self._encode, segments):
                change, pen = _change_of_pen(pen, codes, is_blank)
                parts += (change, text)
        return "".join([*parts, _RESET * (pen != _PLAIN)])


@lru_cache(maxsize=8)
def _encoder(
    base: Style, background: Color, filters: tuple[LineFilter, ...], colours: ColorSystem
) -> Callable[[Segment], _Run]:
    """The same few segments come and go with every key, so each is styled and filtered only once."""

    @lru_cache(maxsize=4096)
    def encode(segment: Segment) -> _Run:
        line = [Segment(segment.text, base + segment.style)]
        for each in filters:
            line = each.apply(line, background)
        ((text, style, _),) = line
        return Strip.render_ansi(style, colours) if style else "", text.isspace(), text

    return encode


class _ChangedCellsUpdate(_CountedUpdate, ChopsUpdate):
    def sequence(self, console: Console) -> str:
        parts = []
        for y, left, right in self.spans:
            for end, (start, strip) in zip(self.chop_ends[y], self.chops[y].items(), strict=False):
                if strip is not None and start < right and end > left:
                    first = max(start, left)
                    piece = strip.crop(first - start, min(end, right) - start)
                    parts.append(f"\x1b[{y + 1};{first + 1}H{piece.render(console)}")
        return without_repeats("".join(parts))


@lru_cache(maxsize=1024)
def _pen(codes: str) -> _Pen:
    attributes, foreground, background = [], "39", "49"
    for code in _CODE.findall(codes):
        if code[0] in "39" and len(code) > 1:
            foreground = code
        elif (code[0] == "4" and len(code) > 1) or len(code) == 3:
            background = code
        else:
            attributes.append(code)
    return tuple(attributes), foreground, background


@lru_cache(maxsize=4096)
def _change_of_pen(old: _Pen, codes: str, is_blank: bool) -> tuple[str, _Pen]:
    """The shortest way to a run's pen. Spaces show only their background, so the rest can stay."""
    new = _pen(codes)
    afresh = f"\x1b[{'0;' * (old != _PLAIN)}{codes}m", new
    if {*old[0], *new[0]} - {_BOLD} and old[0] != new[0]:
        return afresh
    is_blank = is_blank and not {*new[0]} - {_BOLD}
    new = (old[0], old[1], new[2]) if is_blank else new
    changes = [_BOLD if new[0] else _NOT_BOLD] * (new[0] != old[0])
    changes += [code for code, before in zip(new[1:], old[1:], strict=True) if code != before]
    change = f"\x1b[{';'.join(changes)}m" if changes else ""
    return (change, new) if len(change) <= len(afresh[0]) else afresh


def without_repeats(text: str) -> str:
    """The same picture, with only the colours that differ from one run to the next."""
    parts: list[str] = []
    pen, position = _PLAIN, 0
    for run in _RUN.finditer(text):
        between = text[position : run.start()]
        if between and pen != _PLAIN and not _MOVE.fullmatch(between):
            between, pen = _RESET + between, _PLAIN
        change, pen = _change_of_pen(pen, run[1], run[2].isspace())
        parts += (between, change, run[2])
        position = run.end()
    return "".join([*parts, _RESET * (pen != _PLAIN), text[position:]])

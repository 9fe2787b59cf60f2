"""Draw and send less for a small change, which is what a slow SSH link feels.

Textual renders whole widgets, repaints from their left edge, and spells out every colour of every run. This uses its
private compositor, which is why pyproject.toml caps Textual's version.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, cast

from rich.console import Console, RenderableType
from rich.segment import Segment
from textual._compositor import ChopsUpdate, Compositor, CompositorUpdate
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


class PartialRepaintApp(PacedApp):
    def _display(self, screen: Screen[Any], renderable: RenderableType | CompositorUpdate | None) -> None:
        if isinstance(renderable, ChopsUpdate):
            renderable = _ChangedCellsUpdate(renderable.chops, renderable.spans, renderable.chop_ends)
        super()._display(screen, cast("RenderableType | None", renderable))
        if isinstance(renderable, _CountedUpdate) and renderable.bytes_sent:
            self.note_output(renderable.bytes_sent)

    def paint_now(self, widget: Widget, patches: Sequence[tuple[Region, list[Segment]]]) -> bool:
        """Send parts of a widget's lines at once, where Textual would wait for a frame and render whole lines.

        The regions count from the widget's content. False if anything may cover it, and so Textual has to do it.
        """
        if self.is_headless or self._batch_count or self._notifications or not widget.is_attached:
            return False
        screen = widget.screen
        region, clip = screen._compositor.visible_widgets.get(widget, (None, None))
        if screen is not self.screen or not (region and clip and clip.contains_region(region)):
            return False
        if screen.get_widget_at(*region.offset)[0] is not widget:
            return False
        inset, background, filters = widget.content_offset, widget.background_colors[1], widget.get_line_filters()
        pieces = []
        for part, segments in patches:
            for each in filters:
                segments = each.apply(segments, background)
            pieces.append((part.offset + inset + region.offset, Strip(segments, part.width)))
        widget._styles_cache.set_dirty(*(part.translate(inset) for part, _ in patches))
        self._display(screen, _PatchUpdate(pieces))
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

    def pieces(self) -> Iterable[tuple[Offset, Strip]]:
        raise NotImplementedError

    def render_segments(self, console: Console) -> str:
        moves = (f"\x1b[{y + 1};{x + 1}H{strip.render(console)}" for (x, y), strip in self.pieces())
        text = without_repeats("".join(moves))
        self.bytes_sent = len(text.encode(errors="replace"))
        return text


class _PatchUpdate(_CountedUpdate):
    def __init__(self, pieces: list[tuple[Offset, Strip]]) -> None:
        self._pieces = pieces

    def pieces(self) -> Iterable[tuple[Offset, Strip]]:
        return self._pieces


class _ChangedCellsUpdate(_CountedUpdate, ChopsUpdate):
    def pieces(self) -> Iterable[tuple[Offset, Strip]]:
        for y, left, right in self.spans:
            for end, (start, strip) in zip(self.chop_ends[y], self.chops[y].items(), strict=False):
                if strip is not None and start < right and end > left:
                    first = max(start, left)
                    yield Offset(first, y), strip.crop(first - start, min(end, right) - start)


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

"""Draw and send less for a small change, which is what a slow SSH link feels.

Textual renders whole widgets, repaints from their left edge, and spells out every colour of every run. This uses its
private compositor, which is why pyproject.toml caps Textual's version.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from rich.console import Console, RenderableType
from textual._compositor import ChopsUpdate, Compositor
from textual.app import App
from textual.geometry import Region
from textual.screen import Screen
from textual.strip import Strip

_RUN = re.compile(r"\x1b\[([\d;]+)m([^\x1b]*)\x1b\[0m")
_CODE = re.compile(r"[34]8;2;\d+;\d+;\d+|[34]8;5;\d+|\d+")
_RESET = "\x1b[0m"


class PartialRepaintApp(App[None]):
    def _display(self, screen: Screen[Any], renderable: RenderableType | None) -> None:
        if isinstance(renderable, ChopsUpdate):
            renderable = _ChangedCellsUpdate(renderable.chops, renderable.spans, renderable.chop_ends)
        super()._display(screen, renderable)


class PartialRepaintScreen(Screen[None]):
    def __init__(self, id: str) -> None:
        super().__init__(id=id)
        self._compositor = _CroppingCompositor()


class _CroppingCompositor(Compositor):
    def _get_renders(self, crop: Region | None = None) -> Iterator[tuple[Region, Region, list[Strip]]]:
        """Only what the crop touches. What lies beside it comes out wrong, and `_LeanUpdate` never sends that."""
        crop = crop or self.size.region
        for widget, (region, clip) in self.visible_widgets.items():
            shown = region.intersection(clip)
            if touched := shown.intersection(crop):
                rows = Region(shown.x, touched.y, shown.width, touched.height)
                yield rows, clip, widget.render_lines(rows.translate(-region.offset))


class _ChangedCellsUpdate(ChopsUpdate):
    def render_segments(self, console: Console) -> str:
        parts = []
        for y, left, right in self.spans:
            for end, (start, strip) in zip(self.chop_ends[y], self.chops[y].items(), strict=False):
                if strip is not None and start < right and end > left:
                    first = max(start, left)
                    changed = strip.crop(first - start, min(end, right) - start)
                    parts.append(f"\x1b[{y + 1};{first + 1}H{without_repeats(changed.render(console))}")
        return "".join(parts)


@lru_cache(maxsize=1024)
def _pen(codes: str) -> tuple[tuple[str, ...], str, str]:
    """Attributes, foreground and background."""
    attributes, foreground, background = [], "39", "49"
    for code in _CODE.findall(codes):
        if code[0] in "39" and len(code) > 1:
            foreground = code
        elif (code[0] == "4" and len(code) > 1) or len(code) == 3:
            background = code
        else:
            attributes.append(code)
    return tuple(attributes), foreground, background


def without_repeats(line: str) -> str:
    """The same picture, with only the colours that differ from one run to the next."""
    parts, pen, position = [], None, 0
    for run in _RUN.finditer(line):
        new = _pen(run[1])
        if pen and run.start() == position and new[0] == pen[0]:
            codes = ";".join(code for code, old in zip(new[1:], pen[1:], strict=True) if code != old)
            parts.append(f"\x1b[{codes}m{run[2]}" if codes else run[2])
        else:
            parts.append(f"{_RESET if pen else ''}{line[position : run.start()]}\x1b[{run[1]}m{run[2]}")
        pen, position = new, run.end()
    return "".join([*parts, _RESET if pen else "", line[position:]])

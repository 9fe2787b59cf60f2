"""Changes to every line on its way to the terminal."""

import math
from functools import lru_cache

from rich.color import Color as RichColor
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from tensorscope.render.ascii import to_ascii
from tensorscope.ui.theme import sixteen_colours


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(to_ascii(text), style, control) for text, style, control in segments]


class SixteenColours(LineFilter):
    """Chooses by meaning. The nearest of sixteen would split one hue's shades, and merge blue with green."""

    def __init__(self, dark: bool, greys_only: bool) -> None:
        from tensorscope.render.tensor.palette import flat_colours  # Too slow to import before the first paint.

        super().__init__()
        self._theme = sixteen_colours(dark, greys_only)
        self._known = self._theme if greys_only else self._theme | flat_colours()
        self._restyled = lru_cache(maxsize=1024)(self._restyle)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(text, style and self._restyled(style), control) for text, style, control in segments]

    def _restyle(self, style: Style) -> Style:
        return style + Style.from_color(self._standard(style.color), self._standard(style.bgcolor))

    def _standard(self, colour: RichColor | None) -> RichColor | None:
        """A blend, such as a placeholder's, counts as the theme's colour that it is closest to."""
        if colour is None or (rgb := colour.triplet) is None:
            return colour
        known = rgb if rgb in self._known else min(self._theme, key=lambda other: math.dist(other, rgb))
        return RichColor.from_ansi(self._known[known])

"""Horizontal bars that still read without colour."""

import math
from collections.abc import Sequence

from rich.text import Text

from tensorscope.render.styles import ACCENT, MUTED, SERIES

_EIGHTHS = " ▏▎▍▌▋▊▉"
_FILLS = "█▓▒░▚▞"


def bar(fraction: float, width: int, style: str = ACCENT) -> Text:
    """A bar on a dotted track. Anything above zero shows at least a sliver."""
    eighths = math.ceil(min(fraction, 1) * width * 8) if fraction > 0 else 0
    filled = "█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()
    return Text.assemble((filled, style), ("·" * (width - len(filled)), MUTED))


def swatch(part: int, width: int = 1) -> Text:
    """The fill of one part of a stacked bar, for its legend."""
    return Text.assemble((_FILLS[part % len(_FILLS)] * width, SERIES[part % len(SERIES)]))


def stacked_bar(parts: Sequence[float], whole: float, width: int) -> Text:
    """Parts side by side, on a track that stands for `whole`."""
    text, total = Text(), 0.0
    for number, part in enumerate(parts):
        total += part
        text += swatch(number, min(width, round(width * total / whole) if whole else 0) - len(text))
    return text.append("·" * (width - len(text)), MUTED)

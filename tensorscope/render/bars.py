"""Horizontal bars that still read without colour."""

import math

from rich.text import Text

from tensorscope.render.styles import ACCENT, MUTED

_EIGHTHS = " ▏▎▍▌▋▊▉"


def bar(fraction: float, width: int, style: str = ACCENT) -> Text:
    """A bar on a dotted track. Anything above zero shows at least a sliver."""
    eighths = math.ceil(min(fraction, 1) * width * 8) if fraction > 0 else 0
    filled = "█" * (eighths // 8) + _EIGHTHS[eighths % 8].strip()
    return Text.assemble((filled, style), ("·" * (width - len(filled)), MUTED))

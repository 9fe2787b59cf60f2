"""Print a renderable outside the app."""

import re
from collections.abc import Callable
from typing import TextIO

from rich.console import Console, RenderableType

from tensorscope.render.ascii import needs_ascii, to_ascii

_WIDEST = 120


def print_to(stream: TextIO, draw: Callable[[int], RenderableType], ascii_only: bool = False) -> None:
    """Print `draw(width)`: in colour on a terminal, and plain when piped."""
    console = Console(file=stream, markup=False, highlight=False, emoji=False, force_jupyter=False)
    console.width = min(console.width, _WIDEST)
    with console.capture() as captured:
        console.print(draw(console.width))
    text = re.sub(r"(?m) +$", "", captured.get())
    stream.write(to_ascii(text) if ascii_only or needs_ascii(console.encoding) else text)
    stream.flush()

"""User text stays text: never markup, never a terminal command."""

import io
from collections.abc import Iterable
from functools import cache

from rich.console import Console
from rich.segment import Segment
from rich.text import Text

from tensorscope.render.styles import MUTED

_INVISIBLE = [*range(0x20), *range(0x7F, 0xA0), 0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_INVISIBLE, *range(0xD800, 0xE000))} | {9: "    ", 10: "\n"}


def printable(text: str) -> str:
    """Spell out control characters. Line feeds stay."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def dotted(parts: Iterable[str | Text]) -> Text:
    """Short facts on one line, with a dot between them. Empty parts are left out."""
    return Text.assemble((" · ", MUTED)).join(plain(part) if isinstance(part, str) else part for part in parts if part)


def wrapped(text: Text, width: int, indent: int = 0) -> list[Text]:
    lines = text.wrap(_measuring_console(), max(width - indent, 8))
    for line in lines:
        line.rstrip()
    return [Text.assemble(" " * indent, line) for line in lines]


def spread(left: Text, right: Text, width: int) -> Text:
    """One line with `right` at its end. `left` gives way."""
    left = left.copy()
    left.truncate(max(width - right.cell_len - 1, 1), overflow="ellipsis", pad=True)
    return Text.assemble(left, " ", right)


def segments(line: Text, width: int) -> list[Segment]:
    """One finished line, cut to the width."""
    console = _measuring_console()
    if line.cell_len > width or "\n" in line.plain:
        line = Text(" ").join(line.split())
        line.truncate(width, overflow="ellipsis")
    # Text.render sorts and stacks styles, which is wasted on the usual row of spans side by side.
    text, base, parts, position = line.plain, console.get_style(line.style), [], 0
    for start, end, style in line.spans:
        if start < position:
            return list(line.render(console))
        parts += [Segment(text[position:start], base), Segment(text[start:end], base + console.get_style(style))]
        position = end
    return [segment for segment in (*parts, Segment(text[position:], base)) if segment.text]


@cache
def _measuring_console() -> Console:
    return Console(file=io.StringIO())

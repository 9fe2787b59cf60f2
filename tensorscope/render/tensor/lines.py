"""Lines as lists of Rich segments. A picture is redrawn on every key, and `Text` is too slow for that."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter

from rich.cells import cached_cell_len
from rich.segment import Segment
from rich.style import Style
from rich.text import Text

from tensorscope.render.styles import MUTED
from tensorscope.render.text import printable, segments

Line = list[Segment]


@lru_cache(maxsize=4096)
def words(text: str, style: str = "") -> Segment:
    return Segment(printable(text).replace("\n", " "), Style.parse(style or "none"))


@lru_cache(maxsize=512)
def gap(width: int) -> Segment:
    return words(" " * width)


def length(line: Iterable[Segment]) -> int:
    return sum(map(cached_cell_len, map(itemgetter(0), line)))


def fitted(line: Line, width: int) -> Line:
    """Padded, or cut with an ellipsis."""
    spare = width - length(line)
    if spare >= 0:
        return [*line, gap(spare)] if spare else line
    return [*Segment.adjust_line_length(line, width - 1), words("…", MUTED)] if width > 0 else []


def of_texts(texts: Iterable[Text], width: int) -> list[Line]:
    return [fitted(segments(text, width), width) for text in texts]


def first_that_fits(choices: Sequence[Line], width: int) -> Line:
    """The last one is cut, if none fits."""
    return next((line for line in choices if length(line) <= width), None) or fitted(choices[-1], width)


def framed(
    body: Sequence[Line],
    size: tuple[int, int],
    title: Line,
    caption: Line,
    style: str = MUTED,
    is_double: bool = False,
) -> list[Line]:
    """The body's lines are already as wide as the inside."""
    width, height = size
    corners, across, down = ("╔╗╚╝", "═", "║") if is_double else ("╭╮╰╯", "─", "│")

    def edge(left: str, text: Line, right: str) -> Line:
        used = length(text)
        if not used or width < 8:
            return [words(left + across * (width - 2) + right, style)]
        if used > width - 5:
            text, used = fitted(text, width - 5), width - 5
        return [words(f"{left}{across} ", style), *text, words(f" {across * (width - used - 5)}{right}", style)]

    side = words(down, style)
    rows = [[side, *line, side] for line in body[: height - 2]]
    rows += [[side, gap(width - 2), side]] * (height - 2 - len(rows))
    return [edge(corners[0], title, corners[1]), *rows, edge(corners[2], caption, corners[3])]


def side_by_side(blocks: Sequence[Sequence[Line]]) -> list[Line]:
    return [list(chain.from_iterable(row)) for row in zip(*blocks, strict=True)]

"""The five things that memory holds, each in a solid colour, or in a texture where there is no colour."""

import os

from rich.text import Text

from tensorscope.core.budget.costs import Held
from tensorscope.core.kinds import MemoryKind
from tensorscope.render.styles import MUTED, SERIES

PARTS = tuple(MemoryKind)
"""In the order of `Held.parts`."""
_FILLS = "█▓▒▚╬"


def fill(part: int, width: int = 1) -> Text:
    """A texture on a background of its own colour looks solid, and shows again in a pipe or a text screenshot."""
    colour = SERIES[part]
    # Under NO_COLOR the app turns backgrounds grey, which would still hide the texture.
    return Text.assemble((_FILLS[part] * width, colour if "NO_COLOR" in os.environ else f"{colour} on {colour}"))


def part_label(part: MemoryKind) -> Text:
    return fill(PARTS.index(part)) + f" {part.in_words}"


def held_bar(held: Held, whole: int, width: int) -> Text:
    """The parts side by side, on a track that stands for `whole` bytes."""
    text, total = Text(), 0
    for part, nbytes in enumerate(held.parts):
        total += nbytes
        text += fill(part, min(width, round(width * total / whole)) - len(text))
    return text.append("·" * (width - len(text)), MUTED)


def ruler(label: str, share: float, width: int) -> Text:
    """A bracket under the first `share` of a bar."""
    cells, label = max(1, round(width * share)), f" {label} "
    if cells < len(label) + 4:
        return Text(("└" + "─" * (cells - 2) + "┘")[-cells:] + label)
    return Text("└" + label.center(cells - 2, "─") + "┘")

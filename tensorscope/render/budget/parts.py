"""The five things that memory holds, each with a fill that reads without colour and on any background."""

from rich.text import Text

from tensorscope.core.budget.costs import Held
from tensorscope.core.kinds import MemoryKind
from tensorscope.render.styles import MUTED, SERIES

PARTS = tuple(MemoryKind)
"""In the order of `Held.parts`."""
_FILLS = "█▓▒▚╬"


def fill(part: int, width: int = 1) -> Text:
    return Text.assemble((_FILLS[part] * width, SERIES[part]))


def part_label(part: MemoryKind) -> Text:
    return fill(PARTS.index(part)) + f" {part}"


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

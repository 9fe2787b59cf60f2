"""One line a variable, grouped by storage."""

from collections.abc import Collection

from rich.text import Text

from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.protocol.tensor import VariableRow
from tensorscope.render.styles import ACCENT, MUTED, STRONG
from tensorscope.render.tensor.band import extent_bar
from tensorscope.render.text import plain, printable

_BRANCHES = {(True, True): "─", (True, False): "┬", (False, False): "├", (False, True): "└"}
_NARROW = 60
_BAR_WIDTH = 8
_BESIDE_SHAPE = 5 + len("bfloat16")
"""The branch, the gaps and a dtype, which a long name must leave room for."""


def column_widths(rows: Collection[VariableRow]) -> tuple[int, int]:
    """Of the names and the shapes."""
    return max((len(row.name) for row in rows), default=1), max((len(_shape(row)) for row in rows), default=0)


def _shape(row: VariableRow) -> str:
    return "" if row.facts.shape is None else clip(str(row.facts.shape), 28)


def variable_line(row: VariableRow, width: int, widths: tuple[int, int]) -> Text:
    """A narrow list leaves out the storage's size and the bar of the slots in use."""
    facts, wide = row.facts, width > _NARROW
    group = f"{row.group:<4} " + f"{units.size(row.group_bytes):>7} " * wide
    names = min(widths[0], max(8, width - len(group) - max(20, (widths[1] + _BESIDE_SHAPE) * wide)))
    name = printable(row.name) if len(row.name) <= names else "…" + printable(row.name)[1 - names :]
    branch = (group if row.first and row.group else " " * len(group)) + _BRANCHES[row.first, row.last]
    line = Text.assemble((branch, MUTED), " ", (name.ljust(names), STRONG), ("* " if row.changed else "  ", "magenta"))
    if wide and width - line.cell_len - widths[1] > 36:
        span = facts.layout.span if facts.layout else range(0)
        line.append_text(extent_bar(span, facts.slots, _BAR_WIDTH)).append(" ")
    line.append(_shape(row).ljust(widths[1] * wide) + " ")
    kind = Text(" ".join([facts.dtype, *[facts.device] * (facts.device != "cpu")]), MUTED)
    if row.role:
        line.append(row.role.value, ACCENT).append(" ")
        kind = kind if len(line) + len(kind) <= width else Text()
    sharing = plain(f"overlaps {', '.join(row.overlaps)}") if row.overlaps else Text("no overlap", MUTED)
    both = kind + " " + sharing
    return line.append_text(
        kind if row.first and row.last else both if len(line) + len(both) <= width and wide else sharing
    )

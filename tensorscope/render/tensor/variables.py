"""One line a variable, grouped by storage."""

from collections.abc import Collection

from rich.text import Text

from tensorscope.core import units
from tensorscope.core.names import clip
from tensorscope.protocol.tensor import VariableRow
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.tensor.strip import extent_bar
from tensorscope.render.text import plain, printable

_BRANCHES = {(True, True): "─", (True, False): "┬", (False, False): "├", (False, True): "└"}
_GROUP_WIDTH = 13
_BAR_WIDTH = 8


def column_widths(rows: Collection[VariableRow]) -> tuple[int, int]:
    """Of the names and the shapes."""
    return max((len(row.name) for row in rows), default=1), max((len(_shape(row)) for row in rows), default=0)


def _shape(row: VariableRow) -> str:
    return "" if row.facts.shape is None else clip(str(row.facts.shape), 28)


def variable_line(row: VariableRow, width: int, widths: tuple[int, int]) -> Text:
    names = min(widths[0], max(8, width - _GROUP_WIDTH - 20))
    facts = row.facts
    group = f"{row.group:<4} {units.size(row.group_bytes):>7}" if row.first and row.group else ""
    name = printable(row.name) if len(row.name) <= names else "…" + printable(row.name)[1 - names :]
    line = Text.assemble(
        (f"{group:<{_GROUP_WIDTH}}{_BRANCHES[row.first, row.last]} ", MUTED), (name.ljust(names), STRONG)
    )
    line.append("* " if row.changed else "  ", "magenta")
    if width - line.cell_len > 36:
        span = facts.layout.span if facts.layout else range(0)
        line.append_text(extent_bar(span, facts.slots, _BAR_WIDTH)).append(" ")
    line.append(_shape(row).ljust(widths[1] if width > 60 else 0) + " ")
    tags = [facts.dtype] * (width > 60 or facts.dtype != "float32") + [facts.device] * (facts.device != "cpu")
    line.append("".join(f"{tag} " for tag in tags), MUTED)
    if row.overlaps:
        line.append_text(plain(f"overlaps {', '.join(row.overlaps)}"))
    elif not (row.first and row.last):
        line.append("no overlap", MUTED)
    return line

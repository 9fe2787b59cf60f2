"""Live memory through one step, stacked by what it holds."""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from rich.text import Text

from tensorscope.core.budget.costs import Held
from tensorscope.core.text.units import size
from tensorscope.protocol.train import Moment
from tensorscope.render.budget.parts import PARTS, fill, part_label
from tensorscope.render.styles import MUTED, STRONG

_NARROWEST_PHASE = 10
_MARGIN = 8


def _columns(moments: Sequence[Moment], width: int) -> list[Held]:
    """A column that stands for several moments shows the highest."""
    starts = [column * len(moments) // width for column in range(width + 1)]
    stretches = (moments[start : max(stop, start + 1)] for start, stop in pairwise(starts))
    return [max((moment.held for moment in stretch), key=lambda held: held.total) for stretch in stretches]


def _phases(timeline: Sequence[Moment], width: int) -> list[tuple[str, list[Held]]]:
    phases = [(name, list(moments)) for name, moments in groupby(timeline, key=lambda moment: moment.phase)]
    least = min(_NARROWEST_PHASE, width // len(phases))
    spare = width - least * len(phases)
    edges = [0, *(spare * done // len(timeline) for done in accumulate(len(moments) for _, moments in phases))]
    return [(name, _columns(moments, least + edges[n + 1] - edges[n])) for n, (name, moments) in enumerate(phases)]


def _main_part(tops: Sequence[int], low: float, high: float) -> int | None:
    """The part that takes the most of a cell, unless the cell is mostly empty."""
    if tops[-1] < (low + high) / 2:
        return None
    shares = [min(top, high) - max(bottom, low) for bottom, top in pairwise([0, *tops])]
    return shares.index(max(shares))


def timeline_lines(timeline: Sequence[Moment], width: int, height: int) -> list[Text]:
    legend = [Text("  ").join(map(part_label, PARTS))]
    if legend[0].cell_len > width:
        legend = [Text("  ").join(map(part_label, parts)) for parts in (PARTS[:3], PARTS[3:])]
    rows, cells = height - len(legend) - 2, width - _MARGIN - 1
    if rows < 2 or cells < 6:
        return legend
    phases = _phases(timeline, cells)
    columns = [held for _, helds in phases for held in helds]
    peak = max(1, *(held.total for held in columns))
    tops = [list(accumulate(held.parts)) for held in columns]

    at, label = max(range(cells), key=lambda column: columns[column].total), f"peak {size(peak)}"
    pointer = " " * at + f"▾ {label}" if at + len(label) + 2 <= cells else f"{label} ▾".rjust(at + 1)
    lines = [*legend, Text(" " * (_MARGIN + 1) + pointer, STRONG)]
    for row in range(rows, 0, -1):
        low, high = peak * (row - 1) / rows, peak * row / rows
        labelled = (rows - row) % max(2, rows // 4) == 0
        text = Text.assemble(((size(high) * labelled).rjust(_MARGIN) + "│┤"[labelled], MUTED))
        for part, run in groupby(_main_part(top, low, high) for top in tops):
            length = len(list(run))
            text.append(fill(part, length) if part is not None else " " * length)
        lines.append(text)
    spans = "".join(f"└{name.center(len(helds) - 2, '─')}┘"[: len(helds)] for name, helds in phases)
    return [*lines, Text(" " * (_MARGIN + 1) + spans, MUTED)]

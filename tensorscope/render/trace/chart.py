"""Live memory through one step, stacked by what it holds."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from rich.text import Text

from tensorscope.core.budget.costs import Held
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.core.text.units import si, size
from tensorscope.protocol.memory import BytesByKind, Moment
from tensorscope.render.budget.parts import fill, held_bar
from tensorscope.render.sheet import GUTTER, beside
from tensorscope.render.styles import MUTED, SERIES, STRONG

_KINDS = tuple(MemoryKind)
_MARGIN = 8
_LEGEND = 22
_NARROWEST_PHASE, _USUAL_PHASES, _MOST_PHASES = 10, 3, 6
_NARROWEST_BESIDE_LEGEND = 32
_EIGHTHS = " ▁▂▃▄▅▆▇"


def kind_label(kind: MemoryKind) -> Text:
    return fill(_KINDS.index(kind)) + f" {kind.in_words}"


def legend_lines(held: BytesByKind, timeline: Sequence[Moment] = ()) -> list[Text]:
    """The bytes of each kind in `held`, top down as the chart stacks them."""
    kinds = [kind for kind in reversed(_KINDS) if held[kind] or any(moment.held[kind] for moment in timeline)]
    return [kind_label(kind) + size(held[kind]).rjust(_LEGEND - len(kind_label(kind))) for kind in kinds]


def chart_lines(timeline: Sequence[Moment], width: int, height: int, when: str = "") -> list[Text]:
    """The legend gives the bytes of each kind at the peak. `when` follows the peak's label."""
    if not timeline:
        return []
    legend = legend_lines(max((moment.held for moment in timeline), key=lambda held: held.total), timeline)
    left = width - _LEGEND - GUTTER
    if left - _MARGIN < _NARROWEST_BESIDE_LEGEND:
        return [*_plot(timeline, width, height - len(legend), when), *legend][:height]
    return beside(_plot(timeline, left, height, when), [Text("at the peak", MUTED), *legend], left)[:height]


def peak_bar_lines(timeline: Sequence[Moment], width: int) -> list[Text]:
    """For where a chart has no room: the kinds at the peak, side by side."""
    held = max((moment.held for moment in timeline), key=lambda held: held.total)
    labels = Text("  ").join(kind_label(kind) for kind in _KINDS if held[kind])
    return [held_bar(Held(*held.parts), max(1, held.total), width), labels]


def _plot(timeline: Sequence[Moment], width: int, height: int, when: str) -> list[Text]:
    rows, cells = height - 2, width - _MARGIN - 1
    if rows < 2 or cells < _MOST_PHASES * 2:
        return []
    spans = _spans(timeline, cells)
    columns = [held for _, helds in spans for held in helds]
    at = max(range(cells), key=lambda column: columns[column].total)
    tick, rows_per_tick = _round_ticks(max(1, columns[at].total), rows)
    tops = [list(accumulate(held.parts)) for held in columns]
    lines = [Text(" " * (_MARGIN + 1) + _pointer(at, f"peak {size(columns[at].total)}", when, cells), STRONG)]
    eighths_used = round(8 * columns[at].total * rows_per_tick / tick)
    for row in range(min(rows, math.ceil(eighths_used / 8)), 0, -1):
        low, high = (tick * edge / rows_per_tick for edge in (row - 1, row))
        axis = "│".rjust(_MARGIN + 1) if row % rows_per_tick else f"{si(high, 'B')} ┤".rjust(_MARGIN + 1)
        text = Text.assemble((axis, MUTED))
        for (part, eighths), run in groupby(_cell(top, low, high) for top in tops):
            length = len(list(run))
            text.append(fill(part, length) if eighths == 8 else Text(_EIGHTHS[eighths] * length, SERIES[part]))
        lines.append(text)
    ruler = "".join(f"└{name.center(len(helds) - 2, '─')[: len(helds) - 2]}┘" for name, helds in spans)
    return [*lines, Text(" " * (_MARGIN + 1) + ruler, MUTED)]


def _pointer(at: int, label: str, when: str, cells: int) -> str:
    for words in (f"{label}{when}", label):
        if at + len(words) + 2 <= cells:
            return " " * at + f"▾ {words}"
        if len(words) + 1 <= at:
            return f"{words} ▾".rjust(at + 1)
    return " " * at + "▾"


def _round_ticks(peak: int, rows: int) -> tuple[float, int]:
    """A round number of bytes, and how many rows it spans, chosen so that the peak comes near the top."""
    choices = []
    for span in range(1 if rows < 6 else 2, max(2, rows // 2) + 1):
        least = max(1, peak * span / rows)
        decade = 10 ** math.floor(math.log10(least))
        choices.append((next(n * decade for n in (1, 2, 2.5, 5, 10) if n * decade >= least), span))
    # One tick alone gives no scale.
    return min(choices, key=lambda choice: (2 * choice[0] > peak, choice[0] / choice[1], -choice[1]))


def _cell(tops: Sequence[int], low: float, high: float) -> tuple[int, int]:
    """The kind in the middle of what fills a cell, and how many eighths of the cell are filled."""
    eighths = max(0, min(8, round(8 * (tops[-1] - low) / (high - low))))
    return bisect_left(tops, (low + min(high, tops[-1])) / 2) if eighths else 0, eighths


def _spans(timeline: Sequence[Moment], width: int) -> list[tuple[str, list[BytesByKind]]]:
    """Each phase with its columns. Every phase gets room for its name."""
    phases = [(name, list(moments)) for name, moments in groupby(timeline, key=_phase_name)]
    if len(phases) == 1 or len(phases) > max(_USUAL_PHASES, min(_MOST_PHASES, width // _NARROWEST_PHASE)):
        name = "each allocation in turn" if len(phases) == 1 else "forward and backward, in turn"
        ending = phases[-1:] if len(phases) > 1 and timeline[-1].phase is Phase.UPDATE else []
        phases = [(name, list(timeline[: len(timeline) - sum(len(moments) for _, moments in ending)])), *ending]
    least = min(_NARROWEST_PHASE, width // len(phases))
    spare = width - least * len(phases)
    edges = [0, *(spare * done // len(timeline) for done in accumulate(len(moments) for _, moments in phases))]
    return [(name, _columns(moments, least + edges[n + 1] - edges[n])) for n, (name, moments) in enumerate(phases)]


def _phase_name(moment: Moment) -> str:
    return Phase.BACKWARD if moment.phase is Phase.RECOMPUTE else moment.phase


def _columns(moments: Sequence[Moment], width: int) -> list[BytesByKind]:
    """A column that stands for several moments shows the highest."""
    starts = [column * len(moments) // width for column in range(width + 1)]
    stretches = (moments[start : max(stop, start + 1)] for start, stop in pairwise(starts))
    return [max((moment.held for moment in stretch), key=lambda held: held.total) for stretch in stretches]

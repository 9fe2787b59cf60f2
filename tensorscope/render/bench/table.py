"""The rows of a run, in as many columns as there is room for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.bench.plan import Case
from tensorscope.core.bench.results import BenchRun, Result, Row, Skipped
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import prefixed
from tensorscope.render.bars import bar
from tensorscope.render.bench.columns import aligned, case_look, mfu_text, short_name, style_of, times
from tensorscope.render.styles import CAUTION, MUTED
from tensorscope.render.text import plain, printable

_SHORTEST_BAR, _LONGEST_BAR = 12, 48
_BUSY = "busy"


@dataclass(frozen=True)
class _Column:
    heading: str
    cell: Callable[[Result], str]
    style: str = ""
    dropped: int = 0
    """When room is short, 1 goes first, then 2. 0 stays."""


class ResultTable:
    """Every bar is FLOP/s on one linear scale. On a rated GPU, its dotted track ends at the peak for its dtype."""

    def __init__(self, run: BenchRun, against: Gpu, width: int, saved: BenchRun | None = None) -> None:
        self._gpu = run.gpu
        self._squares = all(row.case.shape.square for row in run.rows if not row.case.kernel)
        self._labelled = width >= 100
        self._full = max((max(one.flop_per_s, self._peak(one) or 0) for one in run.timed), default=0) or 1
        self._lead = ["M=K=N" if self._squares else "M×K×N", "  dtype"]
        leads = [self._lead, *(self._lead_cells(row.case) for row in run.rows)]
        lead_widths = [max(map(len, column)) for column in zip(*leads, strict=True)]
        widths = {
            column: max(len(text) for text in (column.heading, *map(column.cell, run.timed)))
            for column in _columns(run, against, saved)
        }

        def left_over(gap: int) -> int:
            return width - sum(each + gap for each in (*lead_widths, *widths.values()))

        for column in sorted((column for column in widths if column.dropped), key=lambda column: column.dropped):
            if left_over(2) < max(_SHORTEST_BAR, width // 6):
                del widths[column]
        self._gap = 2 if left_over(2) >= _SHORTEST_BAR else 1
        self._bar_width = max(0, min(_LONGEST_BAR, left_over(self._gap)))
        self._columns = list(widths)
        self._widths = [*lead_widths, *widths.values(), 0]
        self._aligns = (">" if self._squares else "<") + "<" + ">" * len(widths) + "<"

    def heading(self) -> Text:
        cells = [*self._lead, *(column.heading for column in self._columns), self._scale()]
        return Text.assemble(aligned(cells, self._widths, self._aligns, self._gap), style=MUTED)

    def line(self, row: Row, repeats_shape: bool = False) -> Text:
        cells = self._lead_cells(row.case)
        if repeats_shape and not row.case.kernel:
            cells[0].stylize(MUTED)
        if isinstance(row, Skipped):
            lead = aligned(cells, self._widths, self._aligns, self._gap)
            reason = row.reason.partition(";")[0]
            return Text.assemble(lead, " " * self._gap, ("skipped", CAUTION), plain(f", {reason}", MUTED))
        for column in self._columns:
            text = column.cell(row)
            cells.append(Text(text, CAUTION if text == _BUSY else column.style))
        return aligned([*cells, self._bar(row)], self._widths, self._aligns, self._gap)

    def _lead_cells(self, case: Case) -> list[Text]:
        name = Text(case.kernel or str(case.shape.m if self._squares else case.shape))
        label = "×".join(map(str, case.tensor)) if case.kernel and not self._squares else case.shape.label
        if self._labelled and label:
            muted = Text(printable(label[:16]), MUTED)
            name = Text(" ").join([muted, name] if self._squares else [name, muted])
        return [name, Text.assemble(case_look(case), " ", case.series)]

    def _peak(self, result: Result) -> float | None:
        return self._gpu.peak(result.case.rating) if self._gpu else None

    def _scale(self) -> str:
        rate, width = units.flop_rate(self._full), self._bar_width
        wordings = [f"{'dots: up to its peak ·' if self._gpu else 'the best:'} {rate}", rate, prefixed(self._full)]
        return next(("0" + words.rjust(width - 1) for words in wordings if len(words) + 4 <= width), "")

    def _bar(self, result: Result) -> Text:
        end = max(result.flop_per_s, self._peak(result) or self._full)
        whole = bar(result.flop_per_s / self._full, self._bar_width, style_of(result.case.series))
        return whole[: math.ceil(end / self._full * self._bar_width)]


def _spread(result: Result) -> str:
    if result.disturbed:
        return _BUSY
    return f"±{result.spread * 100:.{int(result.spread < 0.0995)}f} %" if result.spread < 0.995 else ">99 %"


def _columns(run: BenchRun, against: Gpu, saved: BenchRun | None) -> list[_Column]:
    def bound(result: Result) -> str:
        roof = own_roof(run, result.case)
        return roof.bound(result.case) if roof else "unknown"

    def mfu(gpu: Gpu | None) -> Callable[[Result], str]:
        return lambda result: mfu_text(result.mfu(gpu)) if result.case.flops else "–"

    def speedup(result: Result) -> str:
        theirs = saved.result_of(result.case) if saved else None
        return times(theirs.seconds / result.seconds) if theirs else "–"

    busy = any(result.disturbed for result in run.timed)
    columns = [
        _Column("FLOPs", lambda result: prefixed(result.case.flops), MUTED, 2),
        _Column("time", lambda result: units.duration(result.seconds)),
        _Column("spread", _spread, MUTED, 8 if busy else 4),
        _Column("calls", lambda result: f"{result.samples:,}", MUTED, 3),
        _Column("first", lambda result: units.duration(result.first_seconds, 2), MUTED, 1),
        _Column("bytes/s", lambda result: prefixed(result.bytes_per_s), MUTED, 5),
        _Column("bound by", bound, MUTED, 7),
        _Column("FLOP/s", lambda result: prefixed(result.flop_per_s)),
    ]
    if run.gpu:
        columns.append(_Column("MFU", mfu(run.gpu)))
    if run.gpu != against:
        columns.append(_Column(f"{short_name(against)} MFU", mfu(against), dropped=6 if run.gpu else 0))
    return [*columns, _Column("vs saved", speedup)] if saved else columns

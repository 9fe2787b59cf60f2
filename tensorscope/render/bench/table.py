"""The rows of a run, in as many columns as there is room for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.bench.plan import Case
from tensorscope.core.bench.results import BenchRun, Result, Row, Skipped
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import prefixed
from tensorscope.render.bars import bar
from tensorscope.render.bench.columns import aligned, mfu_text, short_name, style_of, tagged
from tensorscope.render.styles import CAUTION, MUTED
from tensorscope.render.text import plain, printable

_SHORTEST_BAR, _LONGEST_BAR = 9, 40
_LOG_BELOW = 0.05
_DECADES = 6
_BUSY = "busy"
_REPEATED = 3


@dataclass(frozen=True)
class _Column:
    heading: str
    cell: Callable[[Result], str]
    style: str = ""
    dropped: int = 0
    """When room is short, 1 goes first, then 2. 0 stays."""


class ResultTable:
    """With `shapes` off, the caller writes each shape and its FLOPs above that shape's rows."""

    def __init__(self, run: BenchRun, against: Gpu, width: int, shapes: bool = True) -> None:
        self._run, self._shapes = run, shapes
        self._squares = all(row.case.shape.square for row in run.rows)
        self._labelled = width >= 100
        # The bar shows the last MFU column: the device's own, if it has one.
        self._bar_gpu = run.gpu or against
        self._log = max((result.mfu(self._bar_gpu) or 0 for result in run.results), default=0) < _LOG_BELOW
        self._lead = [*(["M=K=N" if self._squares else "M×K×N"] if shapes else []), "  dtype"]
        leads = [self._lead, *(self._lead_cells(row.case) for row in run.rows)]
        lead_widths = [max(map(len, column)) for column in zip(*leads, strict=True)]
        widths = {
            column: max(len(text) for text in (column.heading, *map(column.cell, run.results)))
            for column in _columns(run, against, shapes)
        }

        def left_over(gap: int) -> int:
            return width - sum(each + gap for each in (*lead_widths, *widths.values()))

        for column in sorted((column for column in widths if column.dropped), key=lambda column: column.dropped):
            # What a row's explanation repeats may go for the sake of air; the rest only for lack of room.
            if left_over(2 if shapes and column.dropped <= _REPEATED else 1) < _SHORTEST_BAR:
                del widths[column]
        self._gap = next((gap for gap in (3, 2) if left_over(gap) >= _SHORTEST_BAR * (gap - 1)), 1)
        self._bar_width = max(0, min(_LONGEST_BAR, left_over(self._gap) - 1))
        self._columns = list(widths)
        self._widths = [*lead_widths, *widths.values(), 0]
        self._aligns = (">" if self._squares else "<") * shapes + "<" + ">" * len(widths) + "<"

    def heading(self) -> Text:
        cells = [*self._lead, *(column.heading for column in self._columns), self._scale()]
        return Text.assemble(aligned(cells, self._widths, self._aligns, self._gap), style=MUTED)

    def line(self, row: Row, repeats_shape: bool = False) -> Text:
        cells = self._lead_cells(row.case)
        if repeats_shape and self._shapes:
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
        shape = Text(str(case.shape.m if self._squares else case.shape))
        if self._labelled and case.shape.label:
            label = Text(printable(case.shape.label[:16]), MUTED)
            shape = Text(" ").join([label, shape] if self._squares else [shape, label])
        return [shape] * self._shapes + [tagged(case.series)]

    def _scale(self) -> str:
        if not self._log:
            return "0" + "100 %".rjust(self._bar_width - 1) if self._bar_width > 6 else ""
        if self._bar_width > 26:
            return "0.0001 %" + "log scale".center(self._bar_width - 13) + "100 %"
        return "log scale" if self._bar_width >= 9 else "log"[: self._bar_width]

    def _bar(self, result: Result) -> Text:
        mfu = result.mfu(self._bar_gpu)
        if mfu is None or not self._bar_width:
            return Text()
        fraction = max(1e-9, 1 + math.log10(mfu) / _DECADES) if self._log else mfu
        return bar(fraction, self._bar_width, style_of(result.case.series))


def _spread(result: Result) -> str:
    if result.disturbed:
        return _BUSY
    return f"±{result.spread * 100:.{int(result.spread < 0.0995)}f} %" if result.spread < 0.995 else ">99 %"


def _columns(run: BenchRun, against: Gpu, shapes: bool) -> list[_Column]:
    def peak(result: Result) -> str:
        rated = against.peak(result.case.rating)
        return f"{units.figures(rated / 1e12, 5)} T" if rated else "none"

    columns = [
        _Column("median", lambda result: units.duration(result.seconds)),
        _Column("spread", _spread, MUTED, 5),
        _Column("calls", lambda result: f"{result.samples:,}", MUTED, 4),
        _Column("first", lambda result: units.duration(result.first_seconds, 2), MUTED, 3),
        _Column("FLOP/s", lambda result: prefixed(result.flop_per_s)),
        _Column("dense peak", peak, MUTED, 1),
        _Column(f"{short_name(against)} MFU", lambda result: mfu_text(result.mfu(against))),
    ]
    if shapes:
        columns.insert(0, _Column("FLOPs", lambda result: prefixed(result.case.shape.flops), MUTED, 2))
    if run.gpu not in (None, against):
        columns.append(_Column("own MFU", lambda result: mfu_text(result.mfu(run.gpu))))
    return columns

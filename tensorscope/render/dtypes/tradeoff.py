"""Formats side by side, as error against size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from tensorscope.core.formats.targets import Target, TargetFormat
from tensorscope.core.text.units import figures, listing, percent, size
from tensorscope.protocol.cast import CastReport
from tensorscope.render.bars import bar
from tensorscope.render.dtypes.losses import error_text
from tensorscope.render.dtypes.tables import Cell, columns, muted, row_label
from tensorscope.render.styles import CAUTION

_FIGURES_ROOM = 58


class _Choice(NamedTuple):
    nbytes: int
    error: float
    target: Target


class Comparison:
    """The targets that a report measured, the smallest first.

    Tensors that lose nothing in any of them, such as attention masks, count in the size and not in the error.
    """

    def __init__(self, report: CastReport, targets: Sequence[Target]) -> None:
        lossless = [{survey.name for survey in report.lossless(each.name, each.judged_scaled)} for each in targets]
        left_out = set.intersection(*lossless)
        lossy = CastReport(tuple(survey for survey in report.measured if survey.name not in left_out)).total()
        self._total = total = report.total()
        self._left_out = sorted(left_out) if lossy.losses else []
        losses = lossy.losses or total.losses
        choices = [
            _Choice(total.bytes_in(target), losses[target.name].of(target.judged_scaled).relative_error, target)
            for target in targets
        ]
        self._choices = sorted(choices, key=lambda choice: (choice.nbytes, choice.error))

    @property
    def formats(self) -> list[TargetFormat]:
        return [choice.target.fmt for choice in self._choices]

    def table(self, current: TargetFormat | None, width: int) -> list[Text]:
        """A heading, and one line for each target."""
        room, heaviest = max(3, min(32, (width - _FIGURES_ROOM) // 2)), self._choices[-1].nbytes or 1
        worst = max((choice.error for choice in self._choices if choice.error < math.inf), default=0) or 1
        rows: list[list[Cell]] = [[muted(title) for title in ("", "scale", "bits a value", "size", "", "error", "")]]
        for nbytes, error, target in self._choices:
            scale = f"per {target.group}" if target.judged_scaled else muted("none")
            bits = figures(self._total.bits_per_value(target) or 0)
            weight, loss = bar(nbytes / heaviest, room), bar(error / worst, room, CAUTION)
            rows.append([row_label(target.fmt, current), scale, bits, size(nbytes), weight, error_text(error), loss])
        return columns(rows, "<<>><><", width - 1, 2)

    def verdicts(self) -> list[str]:
        """Each target but the smallest, against the most exact of those that are no larger."""
        best, *others = self._choices
        sentences = []
        if self._left_out:
            sentences.append(f"These errors leave out {listing(self._left_out, 2)}, where nothing is lost.")
        for choice in others:
            gain = _compared(choice.error, best.error, best.target.fmt.short)
            sentences.append(f"{choice.target.fmt.short} {gain}, and is {_larger(choice.nbytes, best.nbytes)}.")
            best = min(best, choice, key=lambda each: each.error)
        return sentences


def _larger(nbytes: int, other: int) -> str:
    if nbytes - other <= other / 1000:
        return "the same size" if nbytes == other else "about the same size"
    return f"{size(nbytes - other)} ({percent(nbytes / other - 1, 2)}) larger"


def _compared(error: float, other: float, rival: str) -> str:
    if error == other:
        return f"has the same error as {rival}"
    if not error or not other or math.inf in (error, other):
        return f"has an error of {error_text(error)} where {rival} has {error_text(other)}"
    more = "more" if error > other else "less"
    if error >= 2 * other:
        return f"has {figures(error / other, 2)} times the error of {rival}"
    return f"has {percent(abs(1 - error / other), 3 if error < other / 10 else 2)} {more} error than {rival}"

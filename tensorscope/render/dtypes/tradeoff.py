"""Formats side by side, as error against size."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from tensorscope.core.formats.targets import Target, TargetFormat
from tensorscope.core.text.units import figures, listing, percent, size
from tensorscope.protocol.cast import CastReport, Survey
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

    @property
    def caveat(self) -> str:
        return f"These errors leave out {listing(self._left_out, 2)}, where nothing is lost." * bool(self._left_out)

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

    def verdict(self, fmt: TargetFormat) -> str:
        """One format against the smallest. The smallest itself meets the most exact of its width, or the next."""
        smallest, *others = self._choices
        if not others:
            return ""
        alike = [each for each in others if each.target.element.bits == smallest.target.element.bits]
        most_exact = min(alike or others[:1], key=lambda each: each.error)
        return _against(next((each for each in others if each.target.fmt is fmt), most_exact), smallest)

    def verdicts(self) -> list[str]:
        """Each target but the smallest, against the most exact of those that are no larger."""
        best, *others = self._choices
        sentences = []
        for choice in others:
            sentences.append(_against(choice, best))
            best = min(best, choice, key=lambda each: each.error)
        return sentences


def size_table(total: Survey, targets: Sequence[Target], current: TargetFormat, width: int) -> list[Text]:
    """What is known before any value is read: a heading, and one line for each target."""
    room, heaviest = max(3, min(60, width - 50)), max(1, *map(total.bytes_in, targets))
    rows: list[list[Cell]] = [[muted(title) for title in ("", "bits a value", "size", "")]]
    for target in targets:
        bits, nbytes = figures(total.bits_per_value(target) or 0), total.bytes_in(target)
        rows.append([row_label(target.fmt, current), bits, size(nbytes), bar(nbytes / heaviest, room)])
    return columns(rows, "<>><", width - 1, 2)


def _against(choice: _Choice, smaller: _Choice) -> str:
    gain = _compared(choice.error, smaller.error, smaller.target.fmt.short)
    return f"{choice.target.fmt.short} {gain}, and is {_larger(choice.nbytes, smaller.nbytes)}."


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

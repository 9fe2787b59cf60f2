"""What tensors weigh and lose in other formats."""

import math
from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.formats import RealFormat, codec
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.text.units import count, listing, percent, plural, size
from tensorscope.protocol.cast import CastProgress, CastReport, Loss, Losses, Survey
from tensorscope.render.bars import bar
from tensorscope.render.dtypes.numbers import rough
from tensorscope.render.dtypes.ranges import EIGHTHS, LogAxis
from tensorscope.render.dtypes.tables import joined, muted, row_label
from tensorscope.render.styles import ACCENT, BAD, CAUTION, MUTED, STRONG
from tensorscope.render.text import plain, printable

HISTOGRAM_LEGEND = "× zeroed or overflowed · ▂ subnormal · ▆ normal"
_TITLES = ("zeroed", "subnormal", "overflow", "error")
_WIDTHS = (8, 10, 9, 10)
_ROOMY = 104
_NEARBY_POWERS = 16
_RUINOUS = 0.1


class LossColumns:
    """The columns to the right of a name. With little room, the scaled cast shows only its zeros and its error."""

    def __init__(self, width: int) -> None:
        self._scaled = range(4) if width >= _ROOMY else (0, 3)
        self._widths = [*_WIDTHS, *(_WIDTHS[place] + (place == 0) for place in self._scaled)]
        self.left = max(10, min(48, width - sum(self._widths) - 1))

    def heading(self, title: str) -> list[Text]:
        plain_room = sum(_WIDTHS)
        groups = [("plain cast", plain_room), ("with a scale", sum(self._widths) - plain_room)]
        above = "".join("  " + f" {name} ".center(room - 2, "─") for name, room in groups)
        titles = [*_TITLES, *(_TITLES[place] for place in self._scaled)]
        below = "".join(title.rjust(room) for title, room in zip(titles, self._widths, strict=True))
        return [muted(" " * self.left + above), muted(title.ljust(self.left) + below)]

    def row(self, label: Text, losses: Losses | None) -> Text:
        line = Text.assemble(label, " " * (self.left - label.cell_len))
        if losses:
            scaled = _cells(losses.scaled)
            for (text, style), room in zip(
                [*_cells(losses.plain), *(scaled[place] for place in self._scaled)], self._widths, strict=True
            ):
                line.append(text.rjust(room), style)
        return line

    def named(self, survey: Survey, dtype: str, style: str = "") -> Text:
        """The end of a long name tells more than its start."""
        label = plain(printable(survey.name).replace("\n", " ")[-4 * self.left :])
        while label.cell_len > self.left:
            label = Text("…" + label.plain[2:])
        label.stylize(style)
        return self.row(label, survey.losses[dtype])


def _cells(loss: Loss) -> list[tuple[str, str]]:
    counts = ((loss.zeroed, BAD), (loss.subnormal, CAUTION), (loss.overflowed, BAD))
    cells = [(count(amount), style if amount else MUTED) for amount, style in counts]
    error = loss.relative_error
    return [*cells, (_error_text(error), BAD if error >= _RUINOUS else "" if error else MUTED)]


def _error_text(error: float) -> str:
    if error in (0, math.inf):
        return f"{error:g}"
    return f"{rough(error, 2)}×" if error >= 10 else percent(error, 3 if error >= 1e-3 else 2 if error >= 1e-5 else 1)


def tensor_table(survey: Survey, formats: Sequence[RealFormat], current: RealFormat | None, width: int) -> list[Text]:
    """Two lines of heading, and one for each format."""
    table = LossColumns(width)
    bar_room = max(0, table.left - 21)
    heaviest = max(1, *(survey.bytes_in(fmt) for fmt in formats))
    lines = table.heading(f"{'weighs':>18}")
    for fmt in formats:
        label, nbytes = row_label(fmt, current), survey.bytes_in(fmt)
        label += Text(size(nbytes).rjust(18 - label.cell_len))
        if bar_room >= 4:
            label += Text("  ") + bar(nbytes / heaviest, bar_room)
        lines.append(table.row(label, survey.losses.get(fmt.name)))
    return lines


def summary(survey: Survey, fmt: RealFormat) -> str:
    return f"{count(survey.values)} values · {size(survey.nbytes)} → {size(survey.bytes_in(fmt))}"


def dilution(report: CastReport, dtype: str) -> str:
    """Empty unless some tensors lose nothing and the others have a finite error."""
    lossless, error = len(report.lossless(dtype)), report.error_without_lossless(dtype)
    if not (lossless and 0 < error < math.inf):
        return ""
    verb, them = ("loses", "it") if lossless == 1 else ("lose", "them")
    return f"{plural(lossless, 'tensor')} {verb} nothing; without {them} the error is {_error_text(error)}."


def remarks(report: CastReport) -> list[str]:
    """What the totals leave out."""
    reasons: dict[str, list[str]] = {}
    for survey in report.tensors:
        if survey.skipped:
            reasons.setdefault(survey.skipped, []).append(survey.name)
    notes = [f"Skipped {listing(names, 3)}: {'each' if names[1:] else 'it'} {why}." for why, names in reasons.items()]
    if tied := [survey.name for survey in report.measured if survey.same_as]:
        notes.append(f"Totals count shared memory once, and leave out {listing(tied, 3)}.")
    if amount := sum(survey.not_finite for survey in report.measured if not survey.same_as):
        notes.append(f"Left out {plural(amount, 'value')} that {'was' if amount == 1 else 'were'} inf or NaN already.")
    return [printable(note) for note in notes]


def progress_line(update: CastProgress, width: int) -> Text:
    track = bar(update.fraction, max(10, min(40, width // 3)))
    return Text.assemble(" ", track, (f" {update.fraction * 100:3.0f} %  ", STRONG), plain(update.name, MUTED))


def histogram(survey: Survey, fmt: RealFormat, width: int, height: int) -> list[Text]:
    """Magnitudes above the format's range, in `height` lines. Heights are logarithmic, since the tails get lost."""
    if not survey.magnitudes:
        return [muted(" There is no value here but zero, inf or NaN.")]
    limits = limits_of(fmt)
    lowest, normal, highest = (
        codec.binade(edge) for edge in (limits.smallest, limits.smallest_normal or 1, limits.max)
    )
    first, last = min(survey.magnitudes), max(survey.magnitudes)
    powers = [
        first,
        last,
        *(edge for edge in (lowest, highest) if first - _NEARBY_POWERS <= edge <= last + _NEARBY_POWERS),
    ]
    axis = LogAxis(range(min(powers) - 2, max(powers) + 3), max(10, width - 11))
    spans = [axis.powers_in(column) for column in range(axis.width)]
    amounts = [max(survey.magnitudes.get(power, 0) for power in span) for span in spans]
    # Half of the smallest float still rounds up to it.
    floor = lowest - (limits.smallest_normal is not None)
    band = [
        ("×", BAD) if span[-1] < floor or span[0] > highest else ("▂", CAUTION) if span[-1] < normal else ("▆", ACCENT)
        for span in spans
    ]
    rows = max(1, height - 2)
    eighths = [math.ceil(8 * rows * math.log1p(amount) / math.log1p(max(amounts))) for amount in amounts]
    lines = []
    for row in reversed(range(rows)):
        label = count(max(amounts)) if row == rows - 1 else "log count" * (row == 0)
        cells = (
            (EIGHTHS[max(0, min(8, level - 8 * row))], style) for level, (_, style) in zip(eighths, band, strict=True)
        )
        lines.append(Text.assemble((f"{label:>9} ", MUTED), joined(cells)))
    return [*lines, Text.assemble(f"{fmt.short:>9} ", joined(band)), Text(" " * 10) + axis.labels()]

"""What tensors weigh and lose in other formats."""

import math
from collections.abc import Sequence

from rich.text import Text

from tensorscope.core.formats.targets import Group, Target, TargetFormat
from tensorscope.core.text.names import short_name
from tensorscope.core.text.units import count, figures, listing, percent, plural, size
from tensorscope.protocol.cast import CastProgress, CastReport, Loss, Survey
from tensorscope.render.bars import bar
from tensorscope.render.dtypes.numbers import rough
from tensorscope.render.dtypes.tables import Glyph, muted, row_label
from tensorscope.render.styles import BAD, CAUTION, MUTED, STRONG
from tensorscope.render.text import plain, printable

_TITLES = ("zeroed", "subnormal", "overflow", "error")
_WIDTHS = (8, 10, 9, 10)
_BLOCK_COLUMNS = {"absmax": 9, "bits": 6, "zeroed": 9, "clipped": 9, "error": 10}
_ROOMY = 104
_RUINOUS = 0.1
_SORTED_BY = "▾ "
_NOT_FINITE = "✗ "


class LossColumns:
    """The plain and the scaled cast, to the right of a name. With little room, the scaled one has two columns."""

    def __init__(self, width: int, scale: Group | None = None) -> None:
        self._scaled = range(4) if width >= _ROOMY else (0, 3)
        self._widths = [*_WIDTHS, *(_WIDTHS[place] + (place == 0) for place in self._scaled)]
        self._scale = scale
        self.left = _name_room(width, self._widths)

    def heading(self, title: str, sorted_for: Target | None = None) -> list[Text]:
        plain_room, scaled = sum(_WIDTHS), f"scale per {self._scale}" if self._scale else "with a scale"
        groups = [("plain cast", plain_room), (scaled, sum(self._widths) - plain_room)]
        above = "".join(f" {name} ".center(room - 2, "─").rjust(room) for name, room in groups)
        titles = [*_TITLES, *(_TITLES[place] for place in self._scaled)]
        if sorted_for:
            titles[-1 if sorted_for.judged_scaled else len(_TITLES) - 1] = _SORTED_BY + _TITLES[-1]
        return [muted(" " * self.left + above), _titles(title, self.left, titles, self._widths)]

    def row(self, label: Text, survey: Survey, target: Target) -> Text:
        if not (losses := survey.losses.get(target.name)):
            return label
        cells = _cells(losses.scaled)
        scaled = [cells[place] for place in self._scaled]
        if target.is_block:
            note = f"always has a scale per {target.group}", MUTED
            return _row(label, self.left, [note, *scaled], [sum(_WIDTHS), *self._widths[len(_WIDTHS) :]])
        return _row(label, self.left, [*_cells(losses.plain), *scaled], self._widths)


class BlockColumns:
    """The same for a block format, which has no plain cast."""

    def __init__(self, width: int) -> None:
        self._widths = list(_BLOCK_COLUMNS.values())
        self.left = _name_room(width, self._widths)

    def heading(self, title: str, sorted_for: Target) -> list[Text]:
        *others, error = _BLOCK_COLUMNS
        return [_titles(title, self.left, [*others, _SORTED_BY + error], self._widths)]

    def row(self, label: Text, survey: Survey, target: Target) -> Text:
        zeroed, _, clipped, error = _cells(survey.losses[target.name].scaled)
        facts = [(rough(survey.largest), ""), (figures(survey.bits_per_value(target) or 0), "")]
        return _row(label, self.left, [*facts, zeroed, clipped, error], self._widths)


class Ranking:
    """Tensors in one target, a row for each."""

    def __init__(self, target: Target, width: int) -> None:
        self._target = target
        self._columns = BlockColumns(width) if target.is_block else LossColumns(width, target.asked)

    def heading(self) -> list[Text]:
        return self._columns.heading("worst first", self._target)

    def row(self, survey: Survey, is_total: bool = False) -> Text:
        mark = _NOT_FINITE if survey.not_finite and not is_total else ""
        room = self._columns.left - len(mark)
        name = plain(short_name(printable(survey.name).replace("\n", " "), room))
        while name.cell_len > room:
            name = Text("…" + name.plain[2:])
        label = Text.assemble((mark, BAD), (name.plain, STRONG if is_total else ""))
        return self._columns.row(label, survey, self._target)


def _name_room(width: int, widths: Sequence[int]) -> int:
    return max(10, min(48, width - sum(widths) - 1))


def _titles(title: str, left: int, titles: Sequence[str], widths: Sequence[int]) -> Text:
    return _row(muted(title), left, [(title, MUTED) for title in titles], widths)


def _row(label: Text, left: int, cells: Sequence[Glyph], widths: Sequence[int]) -> Text:
    padded = ((text.rjust(room), style) for (text, style), room in zip(cells, widths, strict=True))
    return Text.assemble(label, " " * (left - label.cell_len), *padded)


def _cells(loss: Loss) -> list[Glyph]:
    counts = ((loss.zeroed, BAD), (loss.subnormal, CAUTION), (loss.overflowed, BAD))
    cells = [(count(amount), style if amount else MUTED) for amount, style in counts]
    error = loss.relative_error
    return [*cells, (error_text(error), BAD if error >= _RUINOUS else "" if error else MUTED)]


def error_text(error: float) -> str:
    if error in (0, math.inf):
        return f"{error:g}"
    return f"{rough(error, 2)}×" if error >= 10 else percent(error, 3 if error >= 1e-3 else 2 if error >= 1e-5 else 1)


def tensor_table(survey: Survey, targets: Sequence[Target], current: TargetFormat | None, width: int) -> list[Text]:
    """Two lines of heading, and one for each target."""
    table = LossColumns(width, targets[0].asked)
    bar_room = max(0, table.left - 22)
    heaviest = max(1, *(survey.bytes_in(target) for target in targets))
    lines = table.heading(f"{'weighs':>19}")
    for target in targets:
        label, nbytes = row_label(target.fmt, current), survey.bytes_in(target)
        label += Text(size(nbytes).rjust(19 - label.cell_len))
        if bar_room >= 4:
            label += Text("  ") + bar(nbytes / heaviest, bar_room)
        lines.append(table.row(label, survey, target))
    return lines


def summary(survey: Survey, target: Target) -> str:
    sizes = f"{count(survey.values)} values · {size(survey.nbytes)} → {size(survey.bytes_in(target))}"
    return f"{sizes} · {figures(survey.bits_per_value(target) or 0)} bits a value"


def dilution(report: CastReport, target: Target) -> str:
    """Empty unless some tensors lose nothing and the others have a finite error."""
    lossless = len(report.lossless(target.name, target.judged_scaled))
    error = report.error_without_lossless(target.name, target.judged_scaled)
    if not (lossless and 0 < error < math.inf):
        return ""
    verb, them = ("loses", "it") if lossless == 1 else ("lose", "them")
    return f"{plural(lossless, 'tensor')} {verb} nothing; without {them} the error is {error_text(error)}."


def short_rows(total: Survey, target: Target) -> str:
    """Empty unless groups that are not full add a quarter of a bit to each value."""
    group, bits = target.group, total.bits_per_value(target)
    if not (isinstance(group, int) and bits) or bits < 8 * target.bytes_for({group: 2**20}, 1) / (group * 2**20) + 0.25:
        return ""
    return f"Blocks run along the last dim. Rows that do not fill blocks of {group} spend more bits on scales."


def remarks(report: CastReport) -> list[tuple[str, str]]:
    """What the figures stand for and leave out, the gravest first, with a style for each."""
    notes = []
    if broken := [survey for survey in report.measured if survey.not_finite]:
        amount = plural(sum(survey.not_finite for survey in broken if not survey.same_as), "value")
        note = f"{_NOT_FINITE}{_names(broken)} already {_holds(broken)} NaN or infinity, in {amount} left out here."
        notes.append((note, BAD))
    if coded := [survey for survey in report.tensors if survey.holds_codes]:
        note = f"{_names(coded)} {_holds(coded)} quantized codes, not weights, in a layout that is not decoded here."
        read = any(survey.losses for survey in coded)
        notes.append((f"{note} {'The figures are those of the codes' if read else 'They are left out'}.", CAUTION))
    if scaled := [survey for survey in report.measured if survey.scaled_by]:
        scales = "the scales beside them" if scaled[1:] else f"the scales in {scaled[0].scaled_by}"
        notes.append(
            (f"{_names(scaled)} {_holds(scaled)} quantized codes, which were multiplied by {scales}.", CAUTION)
        )
    applied = {survey.scaled_by for survey in scaled}
    reasons: dict[str, list[Survey]] = {}
    for survey in report.tensors:
        if survey.skipped and not survey.holds_codes and survey.name not in applied:
            reasons.setdefault(survey.skipped, []).append(survey)
    notes += [
        (f"Skipped {_names(some)}: {'each' if some[1:] else 'it'} {why}.", MUTED) for why, some in reasons.items()
    ]
    if tied := [survey for survey in report.measured if survey.same_as]:
        notes.append((f"Totals count shared memory once, and leave out {_names(tied)}.", MUTED))
    return notes


def _names(surveys: Sequence[Survey]) -> str:
    return listing([survey.name for survey in surveys], 3)


def _holds(surveys: Sequence[Survey]) -> str:
    return "hold" if surveys[1:] else "holds"


def progress_line(update: CastProgress, width: int) -> Text:
    track = bar(update.fraction, max(10, min(40, width // 3)))
    return Text.assemble(" ", track, (f" {update.fraction * 100:3.0f} %  ", STRONG), plain(update.name, MUTED))

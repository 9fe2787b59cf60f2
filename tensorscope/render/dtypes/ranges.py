"""Range and precision against magnitude, on one log axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from rich.text import Text

from tensorscope.core.formats import FloatFormat, RealFormat, codec
from tensorscope.core.formats.codec import Number
from tensorscope.core.formats.limits import limits_of, significant_bits
from tensorscope.render.dtypes.numbers import rough
from tensorscope.render.dtypes.tables import Glyph, joined, muted, row_label
from tensorscope.render.styles import ACCENT, CAUTION, MUTED, STRONG

BAR_LEGEND = "▂ subnormal · ▆ normal"
RANGE_LEGEND = f"{BAR_LEGEND} · ┃ your number"
EIGHTHS = " ▁▂▃▄▅▆▇█"
_NAMES = 10
_USUAL_POWERS, _FLOAT64_POWERS = range(-152, 132), range(-1090, 1040)


@dataclass(frozen=True)
class LogAxis:
    """Spreads powers of two over columns."""

    powers: range
    width: int

    def column(self, power: float) -> int:
        return max(0, min(self.width - 1, int((power - self.powers.start) * self.width / len(self.powers))))

    def powers_in(self, column: int) -> range:
        first, last = (-(-edge * len(self.powers) // self.width) for edge in (column, column + 1))
        return self.powers[first:last] or self.powers[first - 1 : first]

    def labels(self) -> Text:
        decades = len(self.powers) * math.log10(2)
        step = next((step for step in (1, 2, 5, 10, 20, 50, 100) if step * self.width / decades >= 7), 200)
        line = ""
        for decade in range(-400 // step * step, 400, step):
            power, label = decade * math.log2(10), "1" if decade == 0 else f"1e{decade}"
            start = self.column(power) - len(label) // 2
            if math.floor(power) in self.powers and len(line) + bool(line) <= start <= self.width - len(label):
                line = line.ljust(start) + label
        return muted(line)


def range_bars(formats: Sequence[RealFormat], current: RealFormat | None, number: Number, width: int) -> list[Text]:
    """One line for each format, then the axis."""
    notes = 20 if width >= 90 or len(formats) > 8 else 0
    axis, mark = _axis(current, number, width - _NAMES - notes - 1)
    return [*_range_lines(tuple(formats), current, axis, mark, bool(notes))]


@lru_cache(maxsize=8)
def _range_lines(
    formats: tuple[RealFormat, ...], current: RealFormat | None, axis: LogAxis, mark: int | None, notes: bool
) -> list[Text]:
    lines = []
    for fmt in formats:
        limits = limits_of(fmt)
        note = f" {rough(limits.smallest, 2):>8} … {rough(limits.max, 2)}" if notes else ""
        lines.append(_line(row_label(fmt, current), _bar(fmt, axis, _style(fmt, current)), mark, muted(note)))
    return [*lines, Text(" " * _NAMES) + axis.labels()]


def precision_rows(fmt: RealFormat) -> int:
    """A cell's eighth stands for one bit, and a little air stays above."""
    return _most_bits(fmt) // 8 + 1


def precision_chart(
    formats: Sequence[RealFormat], current: RealFormat | None, number: Number, width: int
) -> list[Text]:
    """One hill for each format, as high as the bits that it keeps at each magnitude; then the axis."""
    axis, mark = _axis(current, number, width - _NAMES - 21)
    lines = []
    for fmt in formats:
        bits = _most_bits(fmt) if mark is None else significant_bits(fmt, codec.binade(number))
        note = (
            f" {bits:>2} bit{'s' if bits != 1 else ' '} {bits * math.log10(2):>4.1f} digits"
            if bits
            else "  out of range"
        )
        for row in reversed(range(precision_rows(fmt))):
            label = Text() if row else row_label(fmt, current)
            note_style = STRONG if fmt is current else MUTED
            lines.append(
                _line(
                    label,
                    _hill(fmt, axis, row, _style(fmt, current)),
                    mark,
                    Text.assemble(("" if row else note, note_style)),
                )
            )
    return [*lines, Text(" " * _NAMES) + axis.labels()]


def _axis(current: RealFormat | None, number: Number, width: int) -> tuple[LogAxis, int | None]:
    """float64 is so wide that the axis makes room for it only when it is the subject, or the number needs it."""
    power = codec.binade(number) if number and codec.is_finite(number) else None
    wide = (current is not None and current.name == "float64") or (power or 0) not in _USUAL_POWERS
    axis = LogAxis(_FLOAT64_POWERS if wide else _USUAL_POWERS, max(10, width))
    return axis, None if power is None else axis.column(power)


def _line(label: Text, cells: Sequence[Glyph], mark: int | None, note: Text) -> Text:
    marked = (("┃", STRONG) if column == mark else cell for column, cell in enumerate(cells))
    return Text.assemble(label, " " * (_NAMES - label.cell_len), joined(marked), note)


def _most_bits(fmt: RealFormat) -> int:
    return significant_bits(fmt, codec.binade(limits_of(fmt).max))


@lru_cache(maxsize=128)
def _profile(fmt: RealFormat, axis: LogAxis) -> tuple[tuple[int, bool], ...]:
    """For each column, the most bits kept there and whether those are subnormal."""
    heights = [max(significant_bits(fmt, power) for power in axis.powers_in(column)) for column in range(axis.width)]
    # Where there are subnormals, at least one column shows them.
    first = axis.column(codec.binade(limits_of(fmt).smallest)) if heights.count(_most_bits(fmt)) > 1 else None
    thins = isinstance(fmt, FloatFormat) and fmt.has_zero and codec.lowest_power(fmt) in axis.powers
    return tuple((bits, thins and (bits < _most_bits(fmt) or column == first)) for column, bits in enumerate(heights))


def _bar(fmt: RealFormat, axis: LogAxis, style: str) -> list[Glyph]:
    cells = [("▂", CAUTION) if thin else ("▆", style) for _, thin in _profile(fmt, axis)]
    if codec.binade(limits_of(fmt).max) not in axis.powers:
        cells[0], cells[-1] = ("◂", style), ("▸", style)
    return [cell if bits else ("·", MUTED) for cell, (bits, _) in zip(cells, _profile(fmt, axis), strict=True)]


def _hill(fmt: RealFormat, axis: LogAxis, row: int, style: str) -> list[Glyph]:
    ground = " " if row else "·", MUTED
    return [
        (EIGHTHS[max(0, min(8, bits - 8 * row))], CAUTION if thin else style) if bits else ground
        for bits, thin in _profile(fmt, axis)
    ]


def _style(fmt: RealFormat, current: RealFormat | None) -> str:
    return ACCENT if current is None or fmt is current else MUTED

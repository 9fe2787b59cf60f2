"""An element's bits in labelled fields, and which bit lies under the mouse."""

from dataclasses import dataclass
from functools import cache, cached_property

from rich.text import Text

from tensorscope.core.formats import FloatFormat, RealFormat, codec
from tensorscope.core.formats.stored import Element, Stored, part_names
from tensorscope.render.dtypes.tables import Glyph, styled
from tensorscope.render.styles import CURSOR, MUTED, SERIES, STRONG

SIGN, EXPONENT, MANTISSA = SERIES[3], SERIES[2], SERIES[0]
_TAGS = {"real": "re ", "imaginary": "im ", "low": "low  ", "high": "high "}
_TILE = 3
_PITCHES = (6, 4, 3, 2, 1)
_UNLIT = "on black"  # The themes turn black into their surface colour.


@dataclass(frozen=True)
class BitField:
    name: str
    style: str
    bits: range
    """From the highest bit to the lowest."""

    def digits(self, pattern: int) -> str:
        return f"{pattern >> self.bits[-1] & (1 << len(self.bits)) - 1:0{len(self.bits)}b}"


@cache
def fields_of(fmt: RealFormat) -> list[BitField]:
    if isinstance(fmt, FloatFormat):
        sizes = [("sign", SIGN, fmt.sign_bits), ("exponent", EXPONENT, fmt.exponent_bits)]
        sizes.append(("mantissa", MANTISSA, fmt.mantissa_bits))
    else:
        sizes = [("sign", SIGN, int(fmt.signed)), ("value", MANTISSA, fmt.bits - fmt.signed)]
    fields, top = [], fmt.bits - 1
    for name, style, size in sizes:
        fields += [BitField(name, style, range(top, top - size, -1))] if size else []
        top -= size
    return fields


def bit_worth(stored: Stored, bit: int) -> str:
    """What the bit does to the value when it is set."""
    fmt = stored.fmt
    if not isinstance(fmt, FloatFormat):
        return f"is worth {'-' * (fmt.signed and bit == fmt.bits - 1)}{1 << bit if bit < 17 else f'2^{bit}'}"
    if bit >= fmt.mantissa_bits + fmt.exponent_bits:
        return "is the sign"
    if bit >= fmt.mantissa_bits:
        return f"multiplies by 2^{1 << bit - fmt.mantissa_bits}"
    if not codec.is_finite(stored.value):
        return "is in the mantissa"
    return f"is worth 2^{codec.gap_power(fmt, stored.value) + bit}"


def tile(digit: str, style: str, width: int) -> tuple[str, str]:
    """A bit that is lit when it is set."""
    return digit.center(width), f"{CURSOR} {style}" if digit == "1" else f"{style} {_UNLIT}"


class BitRows:
    """One row for each part of the element, and a row of labels for the part that is `active`."""

    def __init__(self, element: Element, active: int, width: int, widest_pitch: int = 6) -> None:
        self._element = element
        self._active = active
        self._fmt = fmt = element.parts[0].fmt
        self._fields = fields_of(fmt)
        self._tags = [_TAGS.get(name, "") for name in part_names(element.fmt)]
        # Room for the longest label, so that the bits stay put when the value changes.
        labels = [len(self._label(field, (1 << fmt.bits) - 1)) for field in self._fields]
        for self._pitch, self._gap in [(pitch, gap) for pitch in _PITCHES if pitch <= widest_pitch for gap in (2, 1)]:
            self._widths = [max(self._span(f), label) for f, label in zip(self._fields, labels, strict=True)]
            if len(self._tags[0]) + sum(self._widths) + self._gap * (len(labels) - 1) <= width:
                break

    def bit_at(self, x: int, row: int) -> tuple[int, int] | None:
        """The part and the bit."""
        for bit, start in self._starts.items():
            if 0 <= row < len(self._tags) and start <= x < start + self._pitch:
                return row, bit
        return None

    def shift_to_show(self, bit: int, width: int) -> int:
        """How many columns to drop on the left, where even the tightest row is too wide."""
        return max(0, self._starts[bit] + 2 - width) if self._starts[0] >= width else 0

    def rows(self, cursor: int | None) -> list[Text]:
        lines = []
        for place, (tag, part) in enumerate(zip(self._tags, self._element.parts, strict=True)):
            runs, end = [(tag, STRONG if place == self._active else MUTED)], len(tag)
            for field in self._fields:
                for bit, digit in zip(field.bits, field.digits(part.pattern), strict=True):
                    cell = self._cell(digit, field.style, bit == cursor and place == self._active)
                    runs += [(" " * (self._starts[bit] - end), ""), cell]
                    end = self._starts[bit] + len(cell[0])
            lines.append(styled(runs))
        return lines

    def numbers(self) -> Text:
        """The bits' own numbers, as many as fit."""
        line = ""
        for bit, start in self._starts.items():
            if self._pitch >= _TILE or bit % 4 == 0:
                line = line.ljust(start + self._tile // 2 + 1 - len(str(bit))) + str(bit)
        return Text(line, MUTED)

    def labels(self) -> Text:
        line = Text(" " * len(self._tags[0]))
        for field, width in zip(self._fields, self._widths, strict=True):
            label = self._label(field, self._element.parts[self._active].pattern)
            label = f"╰{f' {label} '.center(width - 2, '─')}╯" if width >= len(label) + 4 else label.center(width)
            line.append(label + " " * self._gap, field.style)
        line.rstrip()
        return line

    def _cell(self, digit: str, style: str, under_cursor: bool) -> tuple[str, str]:
        if self._pitch < _TILE:
            return digit, CURSOR if under_cursor else f"{STRONG} {style}" if digit == "1" else style
        if under_cursor:
            return f"[{digit}]".center(self._tile), CURSOR
        return tile(digit, style, self._tile)

    @property
    def _tile(self) -> int:
        """An even pitch leaves a gap between the bits."""
        return self._pitch - 1 + self._pitch % 2

    def _span(self, field: BitField) -> int:
        return self._pitch * (len(field.bits) - 1) + self._tile

    @cached_property
    def _starts(self) -> dict[int, int]:
        starts: dict[int, int] = {}
        left = len(self._tags[0])
        for field, width in zip(self._fields, self._widths, strict=True):
            first = left + (width - self._span(field)) // 2
            starts |= {bit: first + place * self._pitch for place, bit in enumerate(field.bits)}
            left += width + self._gap
        return starts

    def _label(self, field: BitField, pattern: int) -> str:
        if field.name == "sign":
            return field.name
        return f"{field.name} {int(field.digits(pattern), 2)}"


def bit_string(stored: Stored, exponent_room: int, room: int) -> Text:
    """The bits on one line, with every format's mantissa starting in the same column."""
    runs: list[Glyph] = []
    fields = {field.name: field for field in fields_of(stored.fmt)}
    for name, width in (("sign", 1), ("exponent", exponent_room), ("mantissa", 0), ("value", 0)):
        if name in fields:
            runs.append((" " * bool(runs) + fields[name].digits(stored.pattern).rjust(width), fields[name].style))
        elif name == "sign":
            runs.append((" ", ""))
    line = styled(runs)
    if len(line) > room:
        line.truncate(room, overflow="ellipsis")
    return line

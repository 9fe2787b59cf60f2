"""A format's values in the order of their bit patterns."""

import math

from rich.text import Text

from tensorscope.core.formats import FloatFormat, RealFormat
from tensorscope.core.formats.stored import Stored
from tensorscope.render.dtypes.numbers import fitted
from tensorscope.render.styles import BAD, CAUTION, CURSOR, MUTED

_KIND_STYLES = {"subnormal": CAUTION, "infinity": BAD, "nan": BAD}


class ValueGrid:
    """Rows of neighbouring patterns. Only the rows asked for are worked out, so float64 is as quick as float8."""

    def __init__(self, fmt: RealFormat, width: int) -> None:
        self._fmt = fmt
        self._digits = math.ceil(fmt.bits / 4)
        self._margin = self._digits + 3
        self.count = 2 if fmt.name == "bool" else 1 << fmt.bits
        least = (
            {4: 4, 6: 7, 8: 8, 16: 12, 19: 12, 32: 15, 64: 24}[fmt.bits]
            if isinstance(fmt, FloatFormat)
            else len(str(fmt.max)) + 1
        )
        fitting = max(1, (width - self._margin - 1) // (max(least, 5 * (self.count == 2)) + 1))
        self.columns = min(16, max(2, self.count // 2), 1 << fitting.bit_length() - 1)
        self._cell = max(6, min(26, (width - self._margin - 1) // self.columns, least + 8))
        self.rows = self.count // self.columns

    def lines(self, rows: range, current: int | None) -> list[Text]:
        """A heading, and one line for each row."""
        heading = "".join(f"+{column:x}".rjust(self._cell) for column in range(self.columns))
        return [Text(" " * self._margin + heading, MUTED), *(self._line(row, current) for row in rows)]

    def pattern_at(self, x: int, row: int) -> int | None:
        column = (x - self._margin) // self._cell
        return row * self.columns + column if 0 <= column < self.columns and 0 <= row < self.rows else None

    def _line(self, row: int, current: int | None) -> Text:
        first = row * self.columns
        line = Text.assemble((f" 0x{first:0{self._digits}x}", MUTED))
        for pattern in range(first, first + self.columns):
            stored = Stored.from_bits(self._fmt, pattern)
            text = fitted(stored.value, self._cell - 1)
            line.append(" " * (self._cell - len(text) - 1))
            line.append(*((f"▸{text}", CURSOR) if pattern == current else (f" {text}", _KIND_STYLES.get(stored.kind))))
        return line

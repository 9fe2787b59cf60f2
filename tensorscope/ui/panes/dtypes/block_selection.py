"""The values that the block view shows, and the one under its cursor."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tensorscope.core.errors import InputError
from tensorscope.core.formats.blocks import BLOCK_FORMATS, MXFP4, BlockFormat
from tensorscope.core.formats.parse import parse_numbers
from tensorscope.core.formats.quantize import EXAMPLE, Block, quantize
from tensorscope.core.text.names import short_name
from tensorscope.protocol.cast import RowPart

MOST_VALUES = max(fmt.size for fmt in BLOCK_FORMATS)
_LEAST_SHOWN = 32


@dataclass(frozen=True)
class Origin:
    """Where in a tensor the values were read."""

    name: str
    part: RowPart

    def place(self, last: str) -> str:
        return f"[{', '.join([*map(str, self.part.index[:-1]), last])}]"


def parse_values(text: str) -> tuple[float, ...]:
    numbers = parse_numbers([text])
    if len(numbers) > MOST_VALUES:
        raise InputError(f"values: {len(numbers):,} are more than the largest block holds, which is {MOST_VALUES}")
    return numbers


class BlockSelection:
    def __init__(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        self._numbers: tuple[float, ...] = EXAMPLE
        self.cursor = 0
        self.fmt = MXFP4
        self.size = MXFP4.size
        """The format's own, unless the user is trying another."""
        self.origin: Origin | None = None

    @property
    def _span(self) -> range:
        length = max(_LEAST_SHOWN, self.fmt.size)
        return range(len(self._numbers))[self.cursor - self.cursor % length :][:length]

    @property
    def numbers(self) -> tuple[float, ...]:
        """The whole blocks around the cursor."""
        return self._numbers[self._span.start : self._span.stop]

    @property
    def place(self) -> int:
        """The cursor's, within `numbers`."""
        return self.cursor - self._span.start

    @property
    def tensor_absmax(self) -> float:
        return (self.origin and self.origin.part.tensor_absmax) or 0.0

    @property
    def blocks(self) -> tuple[Block, ...]:
        return quantize(replace(self.fmt, size=self.size), self.numbers, self.tensor_absmax)

    @property
    def text(self) -> str:
        return repr(self._numbers[self.cursor]).removesuffix(".0")

    @property
    def source(self) -> str:
        if not self.origin:
            return "Example" if self._numbers == EXAMPLE else ""
        start = self.origin.part.start
        place = self.origin.place(f"{start + self._span.start}:{start + self._span.stop}")
        label = short_name(self.origin.name, 24) + place
        return label + " × its scales" * bool(self.origin.part.scaled_by) + ", edited" * self._edited

    @property
    def cursor_name(self) -> str:
        if self.origin:
            return self.origin.place(str(self.origin.part.start + self.cursor))
        return f"{self.cursor + 1} of {len(self._numbers)}"

    @property
    def settings(self) -> dict[str, str]:
        if self.origin and not self._edited:
            index = [*self.origin.part.index[:-1], self.origin.part.start + self.cursor]
            return {"values": "", "tensor": self.origin.name, "index": ",".join(map(str, index))}
        return {"values": " ".join(map(repr, self._numbers)), "index": str(self.cursor)}

    @property
    def _edited(self) -> bool:
        return self.origin is not None and self._numbers is not self.origin.part.values

    def set_format(self, fmt: BlockFormat) -> None:
        self.fmt, self.size = fmt, fmt.size

    def set_size(self, size: int) -> None:
        self.size = size
        self._changed()

    def fill(self, numbers: tuple[float, ...], cursor: int = 0, origin: Origin | None = None) -> None:
        """Without numbers, the example comes back."""
        self._numbers, self.cursor, self.origin = numbers or EXAMPLE, 0, origin
        self.move(cursor)

    def move(self, by: int) -> None:
        self.cursor = max(0, min(self.cursor + by, len(self._numbers) - 1))
        self._changed()

    def enter(self, text: str) -> None:
        """One number replaces that under the cursor, and several replace them all. Raises InputError."""
        numbers = parse_values(text)
        if len(numbers) == 1:
            self._put(numbers[0])
        else:
            self.fill(numbers)

    def multiply(self, factor: float) -> None:
        self._put(self._numbers[self.cursor] * factor)

    def _put(self, number: float) -> None:
        self._numbers = (*self._numbers[: self.cursor], number, *self._numbers[self.cursor + 1 :])
        self._changed()

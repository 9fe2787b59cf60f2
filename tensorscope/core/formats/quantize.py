"""Store a few values in a block format, bit by bit. `engine/cast/` does the same to whole tensors."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from tensorscope.core.formats import codec
from tensorscope.core.formats.blocks import BlockFormat, ElementFormat, ScaleRule, element_values, largest_value
from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.stored import Outcome, Stored
from tensorscope.core.formats.table import E4M3, FLOAT32, FloatFormat

EXAMPLE = (
    *(0.1, 1.0, -2.6, 40.0, 0.7, -1.3, 3.5, -0.4, 1.2, -0.8, 0.5, 1.6, -0.3, 0.9, -1.7, 0.6),
    *(-1.1, 0.4, 1.5, -0.7, 2.4, -0.5, 0.8, -1.4, 0.3, 1.1, -0.9, 1.7, -0.6, 0.2, -1.2, 0.7),
)
"""Ordinary values, and one outlier."""


@dataclass(frozen=True)
class BlockValue:
    wanted: float
    scaled: float
    """`wanted` over the block's scale."""
    pattern: int | None
    """None for inf and NaN. Quantizers treat them in different ways, so they are left out."""
    element: float
    """What the pattern stands for."""
    stored: float
    """`element` times the block's scale."""
    outcome: Outcome | None

    @property
    def erased(self) -> bool:
        return self.outcome is Outcome.UNDERFLOW

    @property
    def relative_error(self) -> float:
        return (self.stored - self.wanted) / (abs(self.wanted) or 1)


@dataclass(frozen=True)
class Block:
    fmt: BlockFormat
    absmax: float
    block_scale: Stored
    tensor_scale: float | None
    """Only where the format has two levels of scale."""
    values: tuple[BlockValue, ...]

    @property
    def scale(self) -> float:
        return self.block_scale.value * (self.tensor_scale or 1)

    @property
    def erases_below(self) -> float:
        """Half of the smallest magnitude that the block can hold."""
        return self.scale * min(abs(value) for value in levels(self.fmt.element) if value) / 2


@lru_cache(maxsize=64)
def quantize(fmt: BlockFormat, numbers: tuple[float, ...], tensor_absmax: float = 0.0) -> tuple[Block, ...]:
    """Cut the numbers into blocks. Without `tensor_absmax`, they are the whole tensor."""
    tensor_scale = None
    if fmt.rule is ScaleRule.TWO_LEVEL:
        both_largest = largest_value(fmt.element) * limits_of(E4M3).max
        tensor_scale = _scale_in(FLOAT32, max(tensor_absmax, _absmax(numbers)) / both_largest).value
    return tuple(_block(fmt, numbers[at : at + fmt.size], tensor_scale) for at in range(0, len(numbers), fmt.size))


def values_of(blocks: Iterable[Block]) -> list[BlockValue]:
    return [value for block in blocks for value in block.values]


def relative_error(values: Sequence[BlockValue]) -> float:
    """‖stored − wanted‖ / ‖wanted‖ of the finite values."""
    unit = _absmax([value.wanted for value in values]) or 1
    pairs = [(value.stored / unit, value.wanted / unit) for value in values if value.pattern is not None]
    norm = math.hypot(*(wanted for _, wanted in pairs))
    return math.hypot(*(stored - wanted for stored, wanted in pairs)) / (norm or 1)


@cache
def levels(element: ElementFormat) -> list[float]:
    """The element's distinct values, rising."""
    return sorted(set(element_values(element).values()))


def _absmax(numbers: Sequence[float]) -> float:
    return max((abs(number) for number in numbers if math.isfinite(number)), default=0.0)


def _scale_in(fmt: FloatFormat, scale: float) -> Stored:
    limits = limits_of(fmt)
    return Stored.from_number(fmt, min(max(scale, limits.smallest_normal or 0), limits.max))


def _block(fmt: BlockFormat, numbers: Sequence[float], tensor_scale: float | None) -> Block:
    absmax, largest = _absmax(numbers), largest_value(fmt.element)
    wanted = absmax / largest / (tensor_scale or 1)
    if fmt.rule is ScaleRule.POWER_OF_TWO and absmax:
        wanted = 2.0 ** (codec.binade(absmax) - codec.binade(largest))
    block_scale = _scale_in(fmt.rule.scale_format, wanted)
    scale = block_scale.value * (tensor_scale or 1)
    return Block(fmt, absmax, block_scale, tensor_scale, tuple(_store(fmt.element, n, scale) for n in numbers))


def _store(element: ElementFormat, number: float, scale: float) -> BlockValue:
    if not math.isfinite(number):
        return BlockValue(number, number, None, math.nan, math.nan, None)
    scaled = number / scale
    pattern = _nearest_pattern(element, scaled)
    value = element_values(element)[pattern]
    # A scale that was rounded to float32 moves the absmax by less than this, and that is no clipping.
    clipped = abs(scaled) > largest_value(element) * (1 + 2**-20)
    outcome = Outcome.SATURATED if clipped else Outcome.ROUNDED if value else Outcome.UNDERFLOW
    exact = value * scale == number
    return BlockValue(number, scaled, pattern, value, value * scale, Outcome.EXACT if exact else outcome)


def _nearest_pattern(element: ElementFormat, number: float) -> int:
    """Clamped to the element's range, with ties to the even pattern."""
    rising, patterns = levels(element), _patterns(element)
    number = min(max(number, rising[0]), rising[-1])
    above = max(1, bisect_left(rising, number))
    nearest = min(rising[above - 1 : above + 1], key=lambda value: (abs(value - number), patterns[value] % 2))
    if isinstance(element, FloatFormat) and codec.is_negative(number):
        return patterns[nearest] | codec.sign_mask(element)  # A float keeps the sign of what it rounds to zero.
    return patterns[nearest]


@cache
def _patterns(element: ElementFormat) -> dict[float, int]:
    """The lowest pattern of each value."""
    return {value: pattern for pattern, value in reversed(element_values(element).items())}

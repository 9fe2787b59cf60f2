"""Block formats, in which a run of small elements shares one scale. Each is one record here."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from tensorscope.core.formats.limits import limits_of
from tensorscope.core.formats.stored import value_of
from tensorscope.core.formats.table import (
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    FLOAT4,
    FLOAT32,
    SPELLINGS,
    FloatFormat,
    Format,
    IntFormat,
    RealFormat,
    look_up,
)


class ScaleRule(Enum):
    """How a block's scale follows from its largest magnitude, the absmax."""

    POWER_OF_TWO = auto()
    """2^(⌊log₂ absmax⌋ − ⌊log₂ element max⌋), as in the OCP's MX formats. The absmax itself may be clipped."""
    TWO_LEVEL = auto()
    """absmax ÷ element max, as an e4m3fn multiple of a float32 scale that the whole tensor shares."""
    ABSMAX = auto()
    """absmax ÷ element max, in float32."""

    @property
    def scale_format(self) -> FloatFormat:
        return {ScaleRule.POWER_OF_TWO: E8M0, ScaleRule.TWO_LEVEL: E4M3, ScaleRule.ABSMAX: FLOAT32}[self]


@dataclass(frozen=True)
class Codebook:
    """An element whose bits are only a place in a rising list of values."""

    short: str
    bits: int
    values: tuple[float, ...]


ElementFormat = RealFormat | Codebook


@dataclass(frozen=True)
class BlockFormat:
    name: str
    element: ElementFormat
    size: int
    """How many values share a scale. Blocks run along the last dim, and a short last block stands alone."""
    rule: ScaleRule
    aliases: tuple[str, ...]
    about: str

    @property
    def short(self) -> str:
        return self.name

    @property
    def bits_per_value(self) -> float:
        """In full blocks, with their scales."""
        return self.element.bits + self.rule.scale_format.bits / self.size


# Quantiles of a normal distribution, from the QLoRA paper (Dettmers et al., 2023).
_NF4_VALUES = (
    *(-1.0, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1.0),
)
_NF4, _INT4 = Codebook("nf4", 4, _NF4_VALUES), IntFormat("int4", 4, True, (), "two's complement")
_MX = ScaleRule.POWER_OF_TWO
MXFP4 = BlockFormat("mxfp4", FLOAT4, 32, _MX, ("mxfp4_e2m1",), "the open standard's 4 bits, as in gpt-oss")
INT4 = BlockFormat("int4", _INT4, 128, ScaleRule.ABSMAX, ("i4",), "even steps from -7 to 7, in groups")
BLOCK_FORMATS = (
    BlockFormat("mxfp8", E4M3, 32, _MX, ("mxfp8_e4m3",), "the open standard's 8 bits"),
    BlockFormat("mxfp8_e5m2", E5M2, 32, _MX, (), "mxfp8 with more range and less precision"),
    BlockFormat("mxfp6", E2M3, 32, _MX, ("mxfp6_e2m3",), "the open standard's 6 bits"),
    BlockFormat("mxfp6_e3m2", E3M2, 32, _MX, (), "mxfp6 with more range and less precision"),
    MXFP4,
    BlockFormat("nvfp4", FLOAT4, 16, ScaleRule.TWO_LEVEL, (), "NVIDIA's 4 bits, with finer scales"),
    BlockFormat("nf4", _NF4, 64, ScaleRule.ABSMAX, ("normalfloat4",), "steps that suit a bell curve, for QLoRA"),
    INT4,
)
_SPELLINGS: dict[str, Format | BlockFormat] = {
    **SPELLINGS,
    **{name: fmt for fmt in BLOCK_FORMATS for name in (fmt.name, *fmt.aliases)},
}


def find_any_format(name: str) -> Format | BlockFormat:
    return look_up(name, _SPELLINGS)


def largest_value(element: ElementFormat) -> float:
    return element.values[-1] if isinstance(element, Codebook) else limits_of(element).max


@cache
def element_values(element: ElementFormat) -> dict[int, float]:
    """What a quantizer may choose from, by bit pattern: no inf or NaN, and as much below zero as above."""
    if isinstance(element, Codebook):
        return dict(enumerate(element.values))
    values = {pattern: float(value_of(element, pattern)) for pattern in range(1 << element.bits)}
    return {pattern: value for pattern, value in values.items() if abs(value) <= largest_value(element)}

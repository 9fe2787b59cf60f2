"""A format's true limits, worked out from its record."""

import math
from dataclasses import dataclass
from functools import cache

from tensorscope.core.formats import codec
from tensorscope.core.formats.table import IntFormat, RealFormat


@dataclass(frozen=True)
class Limits:
    """Named as in `torch.finfo`. None stands for a limit that the format does not have."""

    min: float
    max: float
    largest_gapless_integer: int
    eps: float | None = None
    smallest_normal: float | None = None
    smallest_subnormal: float | None = None
    resolution: float | None = None

    @property
    def smallest(self) -> float:
        """The smallest value above zero."""
        return self.smallest_subnormal or self.smallest_normal or 1


@cache
def limits_of(fmt: RealFormat) -> Limits:
    if isinstance(fmt, IntFormat):
        return Limits(fmt.min, fmt.max, fmt.max)
    largest, eps = codec.decode(fmt, codec.largest_pattern(fmt)), 2.0**-fmt.mantissa_bits
    smallest_normal = 2.0 ** codec.lowest_power(fmt)
    return Limits(
        min=-largest if fmt.sign_bits else smallest_normal,
        max=largest,
        largest_gapless_integer=2 << fmt.mantissa_bits,
        eps=eps,
        smallest_normal=smallest_normal,
        smallest_subnormal=smallest_normal * eps if fmt.has_zero else None,
        resolution=float(f"1e-{int(-math.log10(eps))}"),
    )


def significant_bits(fmt: RealFormat, power: int) -> int:
    """How many bits the format keeps of a number between 2^power and twice that."""
    if power > codec.binade(limits_of(fmt).max):
        return 0
    if isinstance(fmt, IntFormat):
        return max(0, power + 1)
    return max(0, fmt.mantissa_bits + 1 - max(0, codec.lowest_power(fmt) - power))


def special_values(fmt: RealFormat) -> dict[str, float]:
    """The landmarks from zero upwards, by names that can be typed as values."""
    limits = limits_of(fmt)
    if isinstance(fmt, IntFormat):
        return (
            {"0": 0, "1": 1}
            | ({} if fmt.is_bool else {"max": fmt.max})
            | ({"min": fmt.min, "-1": -1} if fmt.min else {})
        )
    landmarks = {
        "0": 0.0,
        "subnormal": limits.smallest_subnormal,
        "tiny": limits.smallest_normal,
        "eps": limits.eps,
        "1": 1.0,
        "gapless": limits.largest_gapless_integer,
        "max": limits.max,
        "inf": math.inf,
        "nan": math.nan,
        "-inf": -math.inf,
        "min": limits.min,
        "-0": -0.0,
    }
    return {
        name: value
        for name, value in landmarks.items()
        if value is not None and repr(codec.nearest(fmt, value)) == repr(float(value))
    }

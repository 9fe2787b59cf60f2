"""A tensor's values in summary: its statistics, and the blocks of a picture that is zoomed out."""

import math
from dataclasses import dataclass

from tensorscope.core.layout.strides import Index

BINS = 24


@dataclass(frozen=True)
class Statistics:
    """`low`, `high` and `mean` are of the finite values. A complex value counts as its magnitude."""

    finite: int = 0
    nan: int = 0
    inf: int = 0
    zeros: int = 0
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    squares: float = 0.0
    """The sum of the squared distances from the mean."""
    histogram: tuple[int, ...] = ()
    """Counts in equal bins from `low` to `high`."""
    first_nans: tuple[Index, ...] = ()
    first_infinities: tuple[Index, ...] = ()
    is_sampled: bool = False
    next_part: int | None = None
    """Set while the work is unfinished. Ask again with this record to go on."""

    @property
    def std(self) -> float | None:
        """With Bessel's correction, as in `torch.std`."""
        return math.sqrt(self.squares / (self.finite - 1)) if self.finite > 1 else None


@dataclass(frozen=True)
class Blocks:
    """One entry for each block, in row-major order."""

    values: list[float]
    """Its mean if that was asked for. Otherwise NaN if it holds one, or else its value furthest from zero."""
    origins: list[tuple[int, float]]
    """The hue and the shade of its first element, if they were asked for."""
    is_sampled: bool
    """Only the first element of each block was read."""

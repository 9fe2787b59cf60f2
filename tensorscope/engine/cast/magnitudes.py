"""The first reading of a tensor: how large its values are, which the scales and the histogram need."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from tensorscope.engine.cast.distinct import Distinct
from tensorscope.engine.cast.source import ChunkReader, Region

_POWERS = range(-1074, 1024)
_LOWEST_FLOAT32_POWER = -126
_SAFE_IN_FLOAT32 = range(-40, 40)
"""Powers of two within which the squares of values, and of their errors, fit float32."""


@dataclass
class Magnitudes:
    absmax: float = 0.0
    non_finite: int = 0
    _counts: np.ndarray = field(default_factory=lambda: np.zeros(len(_POWERS), np.int64))
    _long_rows: dict[tuple[int, ...], float] = field(default_factory=dict)

    @cached_property
    def powers(self) -> dict[int, int]:
        """Once all is read: how many magnitudes lie from each power of two up to the next."""
        return {_POWERS[place]: int(self._counts[place]) for place in self._counts.nonzero()[0].tolist()}

    @property
    def fit_float32(self) -> bool:
        return all(power in _SAFE_IN_FLOAT32 for power in self.powers)

    def add(self, source: ChunkReader, region: Region) -> int:
        """Returns how many values it read."""
        values = source.read(region, source.exact_dtype)
        sizes = values.abs_().view(-1).numpy()
        if not math.isfinite(absmax := float(sizes.max())):
            finite = sizes[np.isfinite(sizes)]
            self.non_finite += len(sizes) - len(finite)
            sizes, absmax = finite, float(finite.max(initial=0))
        self.absmax = max(self.absmax, absmax)
        lowest, counts = _count_powers(sizes)
        self._counts[lowest - _POWERS.start :][: len(counts)] += counts
        if region[-1] != slice(0, source.data.shape[-1]):
            self._long_rows[_row(region)] = max(absmax, self.row_absmax(region) or 0)
        return values.numel()

    def add_distinct(self, distinct: Distinct) -> None:
        sizes = np.abs(distinct.values)
        self.absmax, self.non_finite = float(sizes.max(initial=0)), distinct.non_finite
        np.add.at(self._counts, np.frexp(sizes[sizes > 0])[1] - 1 - _POWERS.start, distinct.counts[sizes > 0])

    def row_absmax(self, region: Region) -> float | None:
        """Only for a row that was read in several chunks."""
        return self._long_rows.get(_row(region))


def _row(region: Region) -> tuple[int, ...]:
    return tuple(span.start for span in region[:-1])


def _count_powers(sizes: np.ndarray) -> tuple[int, np.ndarray]:
    """A power of two, and the counts from there upwards."""
    if sizes.dtype == np.float32:
        exponents = (sizes.view(np.int32) >> 23).astype(np.uint8)
        counts = torch.bincount(torch.from_numpy(exponents), minlength=1).numpy()
        # The lowest exponent field is shared by zero and the subnormals, which need the slow way.
        if not counts[0] or counts[0] == np.count_nonzero(sizes == 0):
            return _LOWEST_FLOAT32_POWER, counts[1:]
    return _POWERS.start, np.bincount(np.frexp(sizes[sizes > 0])[1] - 1 - _POWERS.start)

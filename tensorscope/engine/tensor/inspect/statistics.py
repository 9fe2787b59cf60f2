"""A tensor's statistics, worked out a part at a time so that other requests are answered in between."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscope.core.layout.strides import Index, Layout
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.protocol.values import BINS, Statistics

_PART = 1 << 19
_MOST_READ = 1 << 29
_SAMPLE = 1 << 14
_MOST_PLACES = 64


def as_real(numbers: NDArray[Any]) -> NDArray[Any]:
    kind = numbers.dtype.kind
    return np.abs(numbers) if kind == "c" else numbers.astype(np.uint8) if kind == "b" else numbers


def in_one_go(snapshot: TensorSnapshot, most_elements: int) -> Statistics | None:
    """None for a larger tensor too."""
    if snapshot.layout is None or snapshot.layout.numel > most_elements:
        return None
    found = advance(snapshot, None)
    while found and found.next_part is not None:
        found = advance(snapshot, found)
    return found


def advance(snapshot: TensorSnapshot, so_far: Statistics | None) -> Statistics | None:
    """Read one more part. Every part is read twice, since the histogram needs the range. None if it has no numbers."""
    if snapshot.layout is None:
        return None
    parts = _Parts(snapshot.layout)
    turn = so_far.next_part or 0 if so_far else 0
    with np.errstate(all="ignore"):
        found = parts.read(snapshot, turn % parts.count)
        if found is None:
            return None
        numbers, indices_of = found
        stats = so_far or Statistics(is_sampled=parts.is_sampled)
        if turn < parts.count:
            stats = _with_moments(stats, numbers, parts.repeats, indices_of)
        if turn >= parts.count or parts.count == 1:
            stats = _with_histogram(stats, numbers, parts.repeats)
    is_last = parts.count == 1 or turn == 2 * parts.count - 1
    return replace(stats, next_part=None if is_last else turn + 1)


class _Parts:
    """Cuts a tensor up in the order of its storage. An expanded dim is read once, and counted `repeats` times."""

    def __init__(self, layout: Layout) -> None:
        self._rank = layout.rank
        kept = (dim for dim, size in enumerate(layout.shape) if size == 0 or (size > 1 and layout.stride[dim]))
        self._dims = sorted(kept, key=lambda dim: -abs(layout.stride[dim]))
        self._layout = plain = layout.permuted(self._dims)
        self.is_sampled = plain.numel > _MOST_READ
        self.repeats = 1 if self.is_sampled else layout.numel // max(plain.numel, 1)
        self._steps, room = [1] * plain.rank, _PART
        for dim in reversed(range(plain.rank)):
            self._steps[dim] = max(1, min(plain.shape[dim], room))
            room //= self._steps[dim] if plain.shape[dim] <= room else room + 1
        self._counts = Layout.row_major([-(-size // step) for size, step in zip(plain.shape, self._steps, strict=True)])
        self.count = 1 if self.is_sampled else max(self._counts.numel, 1)

    def read(self, snapshot: TensorSnapshot, number: int) -> tuple[NDArray[Any], Any] | None:
        """A part's values in one dim, and a function from a position among them to its index in the tensor."""
        plain = self._layout
        if not plain.numel:
            return np.zeros(0), None
        if self.is_sampled:
            picked = np.random.default_rng(0).integers(plain.shape, size=(_SAMPLE, plain.rank))
            numbers = snapshot.numbers_at(plain.offset + picked @ plain.stride)
            return None if numbers is None else (as_real(numbers), lambda n: self._whole_index(picked[n].tolist()))
        corner = [i * step for i, step in zip(self._counts.index(number), self._steps, strict=True)]
        part = plain.sliced(
            [range(i, min(i + n, size)) for i, n, size in zip(corner, self._steps, plain.shape, strict=True)]
        )
        numbers = snapshot.numbers(part)

        def index_of(position: int) -> Index:
            return self._whole_index([start + i for start, i in zip(corner, part.index(position), strict=True)])

        return None if numbers is None else (as_real(numbers).ravel(), index_of)

    def _whole_index(self, index: list[int]) -> Index:
        by_dim = dict(zip(self._dims, index, strict=True))
        return tuple(by_dim.get(dim, 0) for dim in range(self._rank))


def _with_moments(stats: Statistics, numbers: NDArray[Any], repeats: int, index_of: Any) -> Statistics:
    is_finite = np.isfinite(numbers)
    if not is_finite.all():
        nans, infinities = np.flatnonzero(np.isnan(numbers)), np.flatnonzero(np.isinf(numbers))

        def places(known: tuple[Index, ...], more: NDArray[Any]) -> tuple[Index, ...]:
            return (*known, *map(index_of, more[: _MOST_PLACES - len(known)].tolist()))

        stats = replace(
            stats,
            nan=stats.nan + nans.size * repeats,
            inf=stats.inf + infinities.size * repeats,
            first_nans=places(stats.first_nans, nans),
            first_infinities=places(stats.first_infinities, infinities),
        )
        numbers = numbers[is_finite]
    if not numbers.size:
        return stats
    wide = numbers.astype(np.float64)
    low, high = (as_builtin(extreme) for extreme in (numbers.min(), numbers.max()))
    mean = float(wide.mean())
    wide -= mean
    # Chan's formula joins the squares of two parts.
    count, before = numbers.size * repeats, stats.finite
    shift = mean - (stats.mean or 0)
    return replace(
        stats,
        finite=before + count,
        zeros=stats.zeros + int(np.count_nonzero(numbers == 0)) * repeats,
        low=low if stats.low is None else min(low, stats.low),
        high=high if stats.high is None else max(high, stats.high),
        mean=(stats.mean or 0) + shift * (count / (before + count)),
        squares=stats.squares
        + float(np.square(wide, out=wide).sum()) * repeats
        + (shift * shift * (before * count / (before + count)) if before else 0),
    )


def as_builtin(value: np.generic) -> float:
    """Whole numbers stay exact."""
    return int(value) if isinstance(value, np.integer) else float(value)


def _with_histogram(stats: Statistics, numbers: NDArray[Any], repeats: int) -> Statistics:
    if stats.low is None or stats.high is None:
        return stats
    # Halved, so that the width of the widest range is still finite.
    low, width = stats.low / 2, stats.high / 2 - stats.low / 2
    places = (numbers[np.isfinite(numbers)].astype(np.float64) / 2 - low) / (width or math.inf) * BINS
    counts = np.bincount(places.astype(np.int64).clip(0, BINS - 1), minlength=BINS).tolist()
    earlier = stats.histogram or (0,) * BINS
    return replace(stats, histogram=tuple(old + new * repeats for old, new in zip(earlier, counts, strict=True)))

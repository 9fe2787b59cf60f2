"""Elements of a tensor given by their indices, and the way between indices and slots."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorscope.core.layout.strides import Layout
from tensorscope.engine.tensor.state.storage import Ints

MOST_ELEMENTS = 1 << 23
"""The most elements of one tensor that are handled one by one."""


class NotFollowed(Exception):
    """Its message is the reason, as a sentence."""


class Span(NamedTuple):
    """A run of indices along one dim."""

    start: Ints | int
    length: int


Indices = tuple[Ints, ...]
"""Some elements: for each dim an array of indices, all of one length. A 0-D tensor's one element is `()`."""
Picks = tuple[Ints | Span, ...]
"""Like `Indices`, but the arrays may broadcast, and each element may stretch along some dims, as a whole row does."""


def whole(shape: Sequence[int]) -> tuple[Span, ...]:
    return tuple(Span(0, size) for size in shape)


def within_limit(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise NotFollowed(f"That would visit over {MOST_ELEMENTS:,} elements.")


def every_index(shape: Sequence[int]) -> Indices:
    """In row-major order."""
    within_limit(math.prod(shape))
    return tuple(np.indices(shape).reshape(len(shape), math.prod(shape)))


def distinct(numbers: Ints) -> Ints:
    """Sorted. Marking them off is much quicker than sorting when they lie close together."""
    if numbers.size < 2 or (numbers[1:] > numbers[:-1]).all():
        return numbers
    low, high = int(numbers.min()), int(numbers.max())
    if high - low > 32 * numbers.size:
        return np.unique(numbers)
    seen = np.zeros(high - low + 1, dtype=bool)
    seen[numbers - low] = True
    return np.flatnonzero(seen) + low


def positions(indices: Sequence[Ints], shape: Sequence[int]) -> Ints:
    """How many elements come before each in row-major order."""
    return _starts(Layout.row_major(shape), tuple(indices))


def distinct_indices(indices: Sequence[Ints], shape: Sequence[int]) -> Indices:
    return np.unravel_index(distinct(positions(indices, shape)), shape) if shape else ()


def _starts(layout: Layout, picks: Picks) -> Ints:
    starts = [pick.start if isinstance(pick, Span) else pick for pick in picks]
    terms = (start * stride for start, stride in zip(starts, layout.stride, strict=True))
    return np.ravel(sum(terms, np.int64(layout.offset)))


def _stretches(layout: Layout, picks: Picks) -> list[tuple[int, int]]:
    return [(pick.length, stride) for pick, stride in zip(picks, layout.stride, strict=True) if isinstance(pick, Span)]


def _stretched(slots: Ints, stretches: Sequence[tuple[int, int]]) -> Ints:
    within_limit(slots.size * math.prod(length for length, _ in stretches))
    for length, stride in stretches:
        slots = (slots[:, None] + np.arange(length) * stride).ravel()
    return slots


def slots_in_order(layout: Layout, picks: Picks) -> Ints:
    """One slot for each picked element, repeats included."""
    return _stretched(_starts(layout, picks), _stretches(layout, picks))


def first_slots(layout: Layout, picks: Picks, most: int) -> tuple[Ints, int]:
    """The start of `slots_in_order`, and its whole length."""
    starts, stretches = _starts(layout, picks), _stretches(layout, picks)
    sizes = (starts.size, *(length for length, _ in stretches))
    if not (count := math.prod(sizes)):
        return starts[:0], 0
    which, *steps = np.unravel_index(np.arange(min(most, count)), sizes)
    return starts[which] + sum(step * stride for step, (_, stride) in zip(steps, stretches, strict=True)), count


def slots_read(layout: Layout, picks: Picks) -> Ints | range:
    """Sorted and distinct. The whole of a tensor without gaps is a range, so it may be of any size."""
    starts = distinct(_starts(layout, picks))
    stretches = [(length, stride) for length, stride in _stretches(layout, picks) if stride or not length]
    count = starts.size * math.prod(length for length, _ in stretches)
    if count == len(layout.span) == layout.without_repeats().numel and layout.is_gapless:
        return layout.span
    return distinct(_stretched(starts, sorted(stretches, key=lambda stretch: -stretch[1])))


def locate(layout: Layout, slots: Ints) -> tuple[Indices, NDArray[np.bool_]]:
    """The elements that lie in some of the slots, and which slots those are. A dim of stride 0 gets index 0."""
    plain = layout.without_repeats()
    dims = [dim for dim in range(layout.rank) if layout.shape[dim] > 1 and layout.stride[dim]]
    dims.sort(key=lambda dim: -abs(layout.stride[dim]))
    reach = 0
    for dim in reversed(dims):
        if abs(layout.stride[dim]) <= reach:
            return _locate_by_search(layout, slots)
        reach += (layout.shape[dim] - 1) * abs(layout.stride[dim])
    rest = slots - layout.span.start
    inside = (rest >= 0) & bool(plain.numel)
    indices = [np.zeros_like(slots)] * layout.rank
    for dim in dims:
        steps, rest = np.divmod(rest, abs(layout.stride[dim]))
        inside &= steps < layout.shape[dim]
        indices[dim] = steps if layout.stride[dim] > 0 else layout.shape[dim] - 1 - steps
    inside &= rest == 0
    return tuple(index[inside] for index in indices), inside


def _locate_by_search(layout: Layout, slots: Ints) -> tuple[Indices, NDArray[np.bool_]]:
    """For dims that interleave or overlap, as after `unfold`. One slot may then be several elements."""
    indices = every_index([size if stride else 1 for size, stride in zip(layout.shape, layout.stride, strict=True)])
    own = _starts(layout, indices)
    found = np.isin(own, slots)
    return tuple(index[found] for index in indices), np.isin(slots, own[found])

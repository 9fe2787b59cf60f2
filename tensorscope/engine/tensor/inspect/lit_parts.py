"""The sources of the element under the cursor, in the forms that the app draws and that JSON lists."""

import math
from itertools import pairwise, product

import numpy as np

from tensorscope.core.layout.slot_runs import SlotRuns
from tensorscope.core.layout.strides import Index, Layout
from tensorscope.engine.tensor.sources.derivation import Derivation, Reading, one_element
from tensorscope.engine.tensor.sources.picks import NotFollowed, distinct, locate
from tensorscope.engine.tensor.sources.working import spellings
from tensorscope.engine.tensor.state.storage import Ints
from tensorscope.protocol.sources import Box, CursorListing, LitPart, SourceListing, Sources

MOST_LISTED = 4096
_MOST_RUNS = 1 << 15
_MOST_BOXES = 512
_QUICK_WORK, _QUICK_ENTRIES = 1 << 15, 32


def sources_of(derivation: Derivation, index: Index) -> Sources:
    try:
        readings, work = derivation.follow(one_element(index))
        parts = tuple(_lit(each.operand.layout, read) for each, read in zip(derivation.inputs, readings, strict=True))
    except NotFollowed as reason:
        return Sources(why=str(reason), is_quick=bool(derivation.obstacle))
    is_quick = work <= _QUICK_WORK and len(derivation.entries) <= _QUICK_ENTRIES
    return Sources(parts, spellings(derivation, index), is_quick=is_quick)


def listing_of(derivation: Derivation, index: Index) -> CursorListing:
    try:
        readings = derivation.follow(one_element(index), by_any_name=True).readings
        sources = [
            _listed(name, operand.layout, reading.slots)
            for (name, operand), reading in zip(derivation.inputs, readings, strict=True)
            if len(reading.slots)
        ]
    except NotFollowed as reason:
        return CursorListing(index, None, None, str(reason))
    return CursorListing(index, next(iter(spellings(derivation, index)), None), tuple(sources), None)


def _listed(name: str, layout: Layout, slots: Ints | range) -> SourceListing:
    if isinstance(slots, range):
        boxes, count = [tuple(map(range, layout.shape))], layout.numel
    else:
        indices = locate(layout, slots)[0]
        size = indices[0].size if indices else 1
        count = size * (layout.numel // layout.without_repeats().numel)
        boxes = _one_box_each(layout, indices) if count <= MOST_LISTED else []
    elements = tuple(sorted(index for box in boxes for index in product(*box))) if count <= MOST_LISTED else None
    return SourceListing(name, count, elements)


def _one_box_each(layout: Layout, indices: tuple[Ints, ...]) -> list[Box]:
    """A slot of an expanded tensor is a whole line of elements."""
    rows = np.stack(indices, axis=1).tolist() if indices else [[]]
    dims = list(zip(layout.shape, layout.stride, strict=True))
    return [
        tuple(range(i, i + 1) if stride else range(size) for i, (size, stride) in zip(row, dims, strict=True))
        for row in rows
    ]


def _lit(layout: Layout, reading: Reading) -> LitPart:
    slots = reading.slots
    if isinstance(slots, range):
        return LitPart(SlotRuns((slots,)), (tuple(map(range, layout.shape)),), reading.repeats)
    if not slots.size:
        return LitPart(SlotRuns(), ())
    indices = locate(layout, slots)[0]
    bounds = [_around(distinct(index)) for index in indices]
    count = indices[0].size if indices else 1
    if math.prod(map(len, bounds)) != count and count <= _MOST_BOXES:
        boxes = _one_box_each(layout, indices)
    else:
        boxes = [
            tuple(
                box if stride else range(n) for box, n, stride in zip(bounds, layout.shape, layout.stride, strict=True)
            )
        ]
    return LitPart(_as_runs(slots), tuple(boxes), reading.repeats)


def _around(indices: Ints) -> range:
    """The shortest range that has them all."""
    return range(int(indices[0]), int(indices[-1]) + 1, int(np.gcd.reduce(np.diff(indices))) or 1)


def _as_runs(slots: Ints) -> SlotRuns:
    """Each run has the smallest step that occurs."""
    gaps = np.diff(slots)
    step = int(gaps.min()) if gaps.size else 1
    edges = [0, *(np.flatnonzero(gaps != step)[: _MOST_RUNS + 1] + 1).tolist(), slots.size]
    if len(edges) > _MOST_RUNS:
        raise NotFollowed(f"Its sources lie in more than {_MOST_RUNS:,} separate runs, which is too many to draw.")
    return SlotRuns(tuple(range(int(slots[first]), int(slots[end - 1]) + 1, step) for first, end in pairwise(edges)))

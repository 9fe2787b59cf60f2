"""The layout model and the view explanation, held against torch."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import blockers, resolve_shape
from tensorscope.engine.diagnose import layout_of


@st.composite
def layouts(draw, least_stride=0):
    shape = draw(st.lists(st.integers(0, 4), max_size=4))
    stride = [draw(st.integers(least_stride, 13)) for _ in shape]
    return Layout(tuple(shape), tuple(stride), draw(st.integers(0, 5)) + 200 * (least_stride < 0))


@st.composite
def derived_tensors(draw):
    """Layouts as people reach them, whose strides often do chain."""
    shape = draw(st.lists(st.integers(1, 4), min_size=1, max_size=5))
    tensor = torch.zeros(shape).permute(
        draw(st.permutations(range(len(shape)))) if draw(st.booleans()) else [*range(len(shape))]
    )
    tensor = tensor[tuple(draw(st.sampled_from([slice(None)] * 3 + [slice(0, None, 2), slice(0, 2)])) for _ in shape)]
    return tensor.expand(2, *tensor.shape) if draw(st.booleans()) else tensor


def numbered(layout):
    return torch.arange(400).as_strided(layout.shape, layout.stride, layout.offset)


@given(layouts())
def test_slots_contiguity_and_overlap_agree_with_torch(layout):
    tensor = numbered(layout)
    slots = tensor.flatten().tolist()
    assert list(layout.slots()) == slots
    assert layout.contiguous == tensor.is_contiguous()
    assert layout.slots_read() == len(set(slots))
    assert layout.overlaps_itself() == (len(set(slots)) < len(slots))
    assert layout.span == (range(min(slots), max(slots) + 1) if slots else range(0))
    assert Layout.row_major(layout.shape).stride == torch.empty(layout.shape).stride()


@given(layouts(least_stride=-9))
def test_readers_are_exactly_the_indices_that_read_a_slot(layout):
    indices = list(itertools.product(*map(range, layout.shape)))
    assert [layout.index(layout.position(index)) for index in indices] == indices
    assert layout.slots_read() == len(set(layout.slots()))
    for slot in range(layout.span.start - 1, layout.span.stop + 1):
        assert layout.readers(slot, most=1000) == [index for index in indices if layout.slot(index) == slot]


def test_readers_need_not_visit_a_trillion_elements():
    assert Layout((10**6, 10**6), (1, 10**6)).readers(123_456_789_012) == [(789_012, 123_456)]
    assert Layout((10**6, 10**6), (0, 0)).readers(0, most=2) == [(0, 0), (0, 1)]


@settings(max_examples=500)
@given(derived_tensors(), st.data())
def test_a_view_fails_exactly_when_we_name_a_blocker(tensor, data):
    left, shape = tensor.numel(), []
    while left > 1:
        shape.append(data.draw(st.sampled_from([n for n in range(1 + (shape[-1:] == [1]), left + 1) if left % n == 0])))
        left //= shape[-1]
    found = blockers(layout_of(tensor), shape)
    if found:
        with pytest.raises(RuntimeError, match="view size is not compatible"):
            tensor.view(shape)
    else:
        assert tensor.view(shape).shape == tuple(shape)
    for pair in found:
        assert (
            pair.found
            == tensor.stride(pair.outer)
            != pair.needed
            == tensor.size(pair.inner) * tensor.stride(pair.inner)
        )


@given(st.lists(st.integers(0, 4), max_size=3), st.lists(st.integers(-2, 6), min_size=1, max_size=3))
def test_a_shape_resolves_as_torch_resolves_it(shape, asked):
    try:
        expected = tuple(torch.zeros(shape).view(asked).shape)
    except RuntimeError:
        expected = None
    assert resolve_shape(asked, math.prod(shape)) == expected

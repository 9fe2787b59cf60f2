import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorscope.core.layout.mismatches import why_no_broadcast, why_no_fit, why_no_matmul

shapes = st.lists(st.integers(1, 3), max_size=4).map(tuple)


def fails(operation, left, right):
    try:
        operation(torch.zeros(left), torch.zeros(right))
    except RuntimeError:
        return True
    return False


@settings(max_examples=300)
@given(shapes, shapes)
def test_there_is_a_reason_exactly_when_torch_refuses(left, right):
    assert bool(why_no_matmul(left, right)) == fails(torch.matmul, left, right)
    assert bool(why_no_broadcast([left, right])) == fails(torch.add, left, right)
    assert bool(why_no_fit(left, right)) == fails(torch.Tensor.add_, left, right)

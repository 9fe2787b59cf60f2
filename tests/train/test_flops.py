import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tensorscope.engine.observe.flops import flops_of, lacks_formula
from tensorscope.engine.observe.torch_private import DispatchMode, op_name


class Counter(DispatchMode):
    def __init__(self):
        super().__init__()
        self.flops, self.unknown = 0, set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        self.flops += flops_of(op, args, kwargs or {}, result)
        self.unknown |= {op_name(op)} if lacks_formula(op) else set()
        return result


def ones(*shape):
    return torch.ones(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("work", "flops"),
    [
        (lambda: ones(3, 4) @ ones(4, 5), 2 * 3 * 4 * 5),
        (lambda: ones(2, 3, 4) @ ones(2, 4, 5), 2 * 2 * 3 * 4 * 5),
        (lambda: torch.zeros(3, 5).addmm_(ones(3, 4), ones(4, 5)), 2 * 3 * 4 * 5),
        (lambda: F.scaled_dot_product_attention(*[ones(2, 3, 5, 8)] * 3, is_causal=True), 4 * 2 * 3 * 5 * 5 * 8),
        (lambda: F.conv2d(ones(2, 4, 5, 5), ones(4, 1, 3, 3), groups=4), 2 * (2 * 4 * 3 * 3) * 9),
        (lambda: F.conv_transpose1d(ones(2, 4, 5), ones(4, 3, 2), groups=2), 2 * (2 * 4 * 5) * 3 * 2),
        (lambda: nn.LSTM(4, 6)(ones(5, 2, 4), (ones(1, 2, 6), ones(1, 2, 6)))[0], 2 * 10 * 24 * (4 + 6)),
    ],
)
def test_backward_is_twice_forward(work, flops):
    with Counter() as counter:
        result = work()
        assert counter.flops == flops
        result.sum().backward()
    assert (counter.flops, counter.unknown) == (3 * flops, set())


def test_vectors_and_grouped_products():
    with Counter() as counter:
        torch.ones(3, 4) @ torch.ones(4) @ torch.ones(3)
    assert counter.flops == 2 * 12 + 2 * 3
    rows, experts = torch.empty(10, 4), torch.empty(3, 4, 6)
    assert flops_of(torch.ops.aten._grouped_mm.default, (rows, experts), {}, None) == 2 * 10 * 4 * 6


def test_heavy_operations_without_a_formula_are_named():
    with Counter() as counter:
        F.bilinear(ones(2, 3), ones(2, 3), ones(4, 3, 3)).cumsum(0).cummax(0).values.lgamma().norm()
        F.interpolate(ones(1, 1, 2, 2), scale_factor=2, mode="bilinear")
        torch.linalg.inv(torch.eye(2))
    assert counter.unknown == {"_trilinear", "linalg_inv_ex"}

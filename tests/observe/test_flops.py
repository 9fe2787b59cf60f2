import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tensorscope.core.budget.recipe import Recipe
from tensorscope.engine.observe import flops
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.train.meter import Meter
from tensorscope.engine.train.update import Updater
from tests.tensor.conftest import Prompt


class Sum(Subscriber):
    def __init__(self):
        self.flops, self.unknown = 0, set()

    def after(self, event):
        self.flops += event.flops or 0
        self.unknown |= {event.info.name} if event.flops is None else set()


def ones(*shape):
    return torch.ones(shape, requires_grad=True)


@pytest.mark.parametrize(
    ("work", "forward"),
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
def test_backward_is_twice_forward(work, forward):
    with Observer(counter := Sum()):
        result = work()
        assert counter.flops == forward
        result.sum().backward()
    assert (counter.flops, counter.unknown) == (3 * forward, set())


def test_vectors_and_grouped_products():
    with Observer(counter := Sum()):
        torch.ones(3, 4) @ torch.ones(4) @ torch.ones(3)
    assert counter.flops == 2 * 12 + 2 * 3
    rows, experts = torch.empty(10, 4), torch.empty(3, 4, 6)
    assert flops.count(torch.ops.aten._grouped_mm.default, "_grouped_mm", (rows, experts), {}, None) == 2 * 10 * 4 * 6


def test_heavy_operations_without_a_formula_are_named():
    with Observer(counter := Sum()):
        F.bilinear(ones(2, 3), ones(2, 3), ones(4, 3, 3)).cumsum(0).cummax(0).values.lgamma().norm()
        F.interpolate(ones(1, 1, 2, 2), scale_factor=2, mode="bilinear")
        torch.linalg.inv(torch.eye(2))
    assert counter.unknown == {"linalg_inv_ex"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    ("work", "want"),
    [
        (lambda links, x: links @ x, 2 * 10 * 4),
        (lambda links, x: links @ x[:, 0], 2 * 10),
        (lambda links, x: torch.sparse.mm(links, x), 2 * 10 * 4),
        (lambda links, x: x.t() @ links, 2 * 10 * 4),
        (lambda links, x: torch.addmm(x, links.to_sparse_csr(), x), 2 * 10 * 4),
        (lambda links, x: F.bilinear(x, x[:, :3], torch.ones(5, 4, 3)), 2 * 10 * 5 * (4 * 3 + 3)),
    ],
)
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_and_bilinear_products(mode, work, want):
    links, x = torch.eye(10).to_sparse(), torch.ones(10, 4)
    with mode(), Observer(counter := Sum()):
        work(links, x)
    assert (counter.flops, counter.unknown) == (want, set())


@pytest.mark.parametrize(
    "layer", [nn.TransformerEncoderLayer(8, 2, 24, batch_first=True), nn.MultiheadAttention(8, 2, batch_first=True)]
)
def test_a_fused_layer_counts_as_its_parts_do(layer):
    inputs = [torch.ones(3, 5, 8)] * (3 if isinstance(layer, nn.MultiheadAttention) else 1)
    with Observer(parts := Sum()):
        layer.train()(*inputs)
    with torch.no_grad(), Observer(fused := Sum()):
        layer.eval()(*inputs)
    assert (fused.flops, fused.unknown) == (parts.flops, set())


def test_train_counts_under_inference_mode_and_names_what_it_cannot():
    module = nn.Linear(4, 4)
    meter = Meter(module, Updater(module, Recipe(), 0.1), [])
    with meter.watching(), meter.forward(), torch.inference_mode():
        torch.linalg.inv(module(torch.eye(4)))
    assert (meter.measurement().flops.forward, meter.measurement().uncounted) == (2 * 4**3, ("linalg_inv_ex",))


def test_a_step_names_what_it_cannot_count():
    assert Prompt().run("torch.fft.rfft(torch.ones(8))").uncounted == ("_fft_r2c",)

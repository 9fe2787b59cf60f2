"""What is said of a step and of a tensor as a whole: costs, short values, statistics and zoomed-out blocks."""

import math
import sys

import pytest
import torch

from tensorscope.api.variables import gather
from tensorscope.engine.tensor.inspect import blocks, statistics
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import ReadBlocks, Summarize, TensorRef


@pytest.mark.parametrize(
    ("code", "moved"),
    [
        ("x.t()", 0),
        ("x.relu()", 96),
        ("x + x[0]", 48 + 16 + 48),
        ("x + x[0].expand(3, 4)", 48 + 16 + 48),
        ("x @ y", 48 + 48 + 36),
        ("y.reshape(-1).half()", 96 + 48 + 24),
        ("x.add_(1)", 96),
        ("x.zero_()", 48),
        ("torch.add(x, 1, out=x)", 96),
        ("torch.zeros_like(x)", 48),
        ("torch.empty(9)", 0),
        ("F.embedding(torch.tensor([1]), x)", 8 + 8 + 16 + 16),
        ("for _ in range(1100): x.add_(1)", 1100 * 96),
    ],
)
def test_moved_bytes(prompt, code, moved):
    assert prompt.run(code).moved == moved


def test_what_an_h100_waits_for_depends_on_the_dtype(prompt):
    def limit(code):
        verdict = prompt.run(code).verdict
        return verdict and verdict.limit

    prompt.run("m = torch.ones(256, 256, device='meta')", "h = m.bfloat16()")
    assert [limit(code) for code in ("m @ m", "h @ h", "m @ m[0]", "m + 1")] == ["compute", *["memory"] * 3]
    assert [limit(code) for code in ("x.t()", "torch.cdist(x, x)", "x.long() @ y.long()")] == [None] * 3


def test_a_step_knows_its_matmul_shapes(prompt):
    prompt.run("q, k = torch.ones(2, 3, 5, 8).bfloat16(), torch.ones(2, 3, 7, 8).bfloat16()")
    assert prompt.run("F.scaled_dot_product_attention(q, k, k)").products == (
        (6, 5, 8, 7, "bf16"),
        (6, 5, 7, 8, "bf16"),
    )
    assert prompt.run("nn.Linear(4, 9)(x) @ torch.ones(9)").products == ((1, 3, 4, 9, "fp32"), (1, 3, 9, 1, "fp32"))


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("days = 6.3e24 / (989.4e12 * 0.5 * 1024 * 86400)", "143.9"),
        ("n = x.numel() * 1000", "12,000"),
        ("n = 10**30", "1e30"),
        ("rows, columns = x.shape", "3, 4"),
        ("s = x.stride()", "(4, 1)"),
        ("kind = x.dtype", "torch.float32"),
        ("n = a.mean()", "2.5"),
        ("loss = x.mean()", "5.5"),
        ("n = 3", ""),
        ("n = 10**5000", ""),
        ("words = 'ab' * 99", ""),
        ("thing = type('T', (), {'__repr__': lambda self: 1 / 0})()", ""),
    ],
)
def test_short_values(prompt, code, value):
    assert prompt.run(code).value == value


def summary(prompt, name):
    found = prompt.ask(Summarize(TensorRef(name)))
    while found.next_part is not None:
        found = prompt.ask(Summarize(TensorRef(name), found))
    return found


@pytest.mark.parametrize("view", ["t", "t.permute(2, 0, 1)", "t[1:, ::2].bfloat16()", "t[3].expand(5, 9, 11)"])
def test_statistics_in_parts_agree_with_torch(prompt, monkeypatch, view):
    monkeypatch.setattr(statistics, "_PART", 25)
    prompt.run("t = (torch.randn(7, 9, 11) + 100).mul(torch.rand(7, 9, 11) > 0.2)", "t[3, 4, 5] = torch.nan")
    prompt.run("t[3, 2, :2] = -torch.inf", f"z = {view}")
    z, found = prompt["z"], summary(prompt, "z")
    finite = z[z.isfinite()].double()
    assert (found.nan, found.inf, found.zeros) == (z.isnan().sum(), z.isinf().sum(), (z == 0).sum())
    assert [found.low, found.high, found.mean, found.std] == pytest.approx(
        [f(finite).item() for f in (min, max, torch.mean, torch.std)]
    )
    assert list(found.histogram) == finite.histc(len(found.histogram)).tolist()
    assert z[found.first_nans[0]].isnan() and z[found.first_infinities[-1]].isinf()


def test_statistics_say_when_they_are_sampled_or_missing(prompt):
    prompt.run("big = torch.arange(65536.).as_strided((32768, 32768), (1, 1))", "m = x.to('meta')")
    assert summary(prompt, "big").is_sampled and prompt.ask(Summarize(TensorRef("m"))) is None
    assert prompt.run("torch.tensor([2**63 - 1])").listing.statistics.high == 2**63 - 1
    assert prompt.run("torch.zeros(0)").listing.statistics.mean is None


def test_a_block_shows_its_nan_or_else_its_most_extreme_value(prompt, monkeypatch):
    prompt.run("z = torch.randn(10, 7).t()", "z[6, 1] = torch.nan")
    request = ReadBlocks(TensorRef("z"), (range(0, 7, 3), range(1, 10, 4)))
    found = prompt.ask(request)
    parts = [part.flatten() for rows in prompt["z"][:, 1:].split(3) for part in rows.split(4, 1)]
    assert found.values == pytest.approx([part[part.abs().argmax()].item() for part in parts], nan_ok=True)
    assert sum(map(math.isnan, found.values)) == 1 and not found.is_sampled
    monkeypatch.setattr(blocks, "_MOST_READ", 10)
    assert prompt.ask(request).is_sampled and prompt.ask(request).values[:3] == prompt["z"][0, 1::4].tolist()


def test_backward_shows_a_gradient_beside_its_leaf(prompt):
    step = prompt.run("net, w = nn.Linear(4, 3), torch.ones(3, requires_grad=True)", "(net(x) * w).sum().backward()")
    assert (step.shown, step.tensor) == ("w.grad", None)
    for details in (prompt.details("w.grad"), prompt.details(step=prompt.count)):
        assert (details.name, [each.name for each in details.beside], details.input_count) == ("w.grad", ["w"], 0)


def test_objects_unfold_without_running_their_code():
    class Layer:
        __slots__ = ("keys", "values")

    class Cache:
        def __init__(self):
            self.layers, self.me, self.words = [Layer()], self, dict.fromkeys(map(str, range(9999)))
            self.layers[0].keys = torch.ones(2)

        def __getattr__(self, name):
            raise SystemExit

    model = torch.nn.ReLU()
    model.cache = Cache()
    assert list(Workspace({"cache": Cache(), "model": model, "torch": torch}).tensors()) == [
        "cache.layers.0.keys",
        "model.cache.layers.0.keys",
    ]


def test_explore_opens_on_the_newest_activation():
    def forward(model):
        x = torch.ones(2, 2)
        hidden = model(x)
        loss = hidden.sum()
        return gather((), {}, sys._getframe()), gather((model, x, loss), {}, sys._getframe())

    assert [next(iter(variables)) for variables in forward(torch.nn.Linear(2, 2))] == ["hidden", "x"]

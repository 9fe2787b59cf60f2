import random

import numpy as np
import pytest
import torch

from tensorscope.protocol.tensor import Complete


@pytest.mark.parametrize(
    "code",
    [
        "z = y.contiguous()",
        "rearrange(y, 'a b -> (a b)')",
        "x @ y + 1",
        "x[x > 3]",
        "x.expand(2, *x.shape)[..., ::2]",
        "torch.randn(2, 3).to(torch.bfloat16)",
        "F.softmax(x, dim=-1)",
        "a.T.reshape(6)",
        "np.arange(6)[::-1]",
        "net[0].weight.t()",
        "y.view(12)",
        "torch.zeros(10**6, 10**6, device='meta').t()",
    ],
)
def test_a_preview_says_what_enter_then_does(prompt, code):
    prompt.run("net = nn.Sequential(nn.Linear(2, 3))")
    seen, ran = prompt.preview(code), prompt.run(code)
    assert (seen.effect, seen.copied, seen.flops) == (ran.effect, ran.copied, ran.flops)
    assert (seen.tensor and seen.tensor.layout) == (ran.tensor and ran.tensor.layout)
    assert (seen.error and seen.error.explanation) == (ran.error and ran.error.explanation)


@pytest.mark.parametrize(
    "code",
    [
        "x.add_(1)",
        "x[0] = 1",
        "x += 1",
        "torch.add(x, 1, out=x)",
        "F.relu(minus, True)",
        "np.concatenate([a[:1], a[:1]], 0, a)",
        "a.sum(0, None, a[0])",
        "(z := x)",
        "spy.view(1)",
        "spy.shape",
        "spy + x",
        "x + spy",
        "x[spy]",
        "len(spy)",
        "[*spy]",
        "reduce(x, 'a b -> a', spy)",
        "einsum(x)",
        "torch.randn(3)",
        "np.random.rand(3)",
        "print(1)",
        "torch.zeros(1, device='cuda')",
    ],
)
def test_a_preview_has_no_side_effect(prompt, code):
    prompt.run(
        "calls = []",
        "note = lambda *args: calls.append(args)",
        "spy = type('Spy', (), dict.fromkeys('view __add__ __radd__ __index__ __len__ __iter__ __call__'.split(), note)"
        " | {'shape': property(note)})()",
        "einsum = note",
        "minus = -x",
    )

    def state():
        values = [prompt[name].tolist() for name in ("x", "a", "minus")]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[2], random.getstate()
        return values, generators, sorted(prompt.context.workspace.names), len(prompt["calls"])

    before = state()
    step = prompt.preview(code)
    assert state() == before
    assert step is None or code == "torch.randn(3)"


@pytest.mark.parametrize(
    "code",
    [
        "torch.zeros(10**5, 10**5)",
        "torch.arange(10**10)",
        "torch.eye(10**5)",
        "x.repeat(10**5, 10**4)",
        "line[:, None] + line",
        "line[:, None] @ line[None]",
        "line.diag()",
        "line.expand(10**5, -1).contiguous()",
        "line.expand(10**5, -1).sum()",
        "np.zeros((10**5, 10**5))",
        "9**9**9",
    ],
)
def test_large_work_waits_for_enter(prompt, code):
    prompt.run("line = torch.zeros(10**5)")
    assert "too large" in prompt.preview(code).output


def test_completion(prompt):
    assert prompt.ask(Complete("z = y.contig")) == ("contiguous",)
    assert prompt.ask(Complete("x.t().is_contig")) == ("is_contiguous",)
    assert prompt.ask(Complete("torch.nn.functional.scaled_dot")) == ("scaled_dot_product_attention",)
    assert prompt.ask(Complete("rearr")) == ("rearrange",)
    assert prompt.ask(Complete("nothing.a")) == ()


def test_completion_follows_indices(prompt):
    prompt.run("net = nn.Sequential(nn.ReLU(), nn.Linear(2, 2))", "parts = {'a': [net]}")
    for typed in ("net[1].wei", "net[-1].wei", "f(parts['a'][0][1].wei"):
        assert prompt.ask(Complete(typed)) == ("weight",)
    for typed in ("x[0].contig", "x[:, 1].contig", "x[0].t().contig"):
        assert prompt.ask(Complete(typed)) == ("contiguous",)

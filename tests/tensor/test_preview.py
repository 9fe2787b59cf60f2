import asyncio
import random
import socket
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tensorscope.engine.router import Context
from tensorscope.engine.server import Server
from tensorscope.engine.tensor.preview import limits
from tensorscope.launch.client import EngineClient
from tensorscope.protocol import wire
from tensorscope.protocol.session import Preview
from tensorscope.protocol.tensor import Complete
from tests.harness import synchronous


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


@pytest.mark.parametrize(
    "code",
    [
        "tokens.unbind()", "torch.unbind(tokens)", "tokens.split(1)", "tokens.split(split_size=1)",
        "tokens.chunk(10**6)", "tokens.view(1, -1).unbind(-1)", "torch.stack([*tokens])", "torch.zeros(*tokens)",
        "torch.cat(tokens)", "np.stack(column)", "np.array(line)", "[line] * 10**7", "line[:, None][:, line.long()]",
        "torch.tensor(column)[:, 0].diag()", "torch.zeros(0, 10**5, 10**5).sum(0)", "line.diag(10**5)",
        "torch.ones(1).diag(10**5)", "a.astype('U9999')", "F.linear(line[:, None], line[:, None])",
        "torch.outer(line, line)", "torch.einsum('i,j->ij', line, line)", "line.tile(10**5)",
        "line.unfold(0, 50_000, 1).flip(0)", "np.broadcast_to(a, (10**9, 2, 3)).copy()",
        "line.expand(10**5, -1).gather(0, line.long().expand(10**5, -1))", "x.new_zeros(10**10)", "'a' * 10**10",
    ],
)  # fmt: skip
def test_a_preview_makes_few_results_and_small_ones(prompt, code):
    for name, value in (
        ("tokens", "torch.zeros(10**6, dtype=torch.uint8)"),
        ("line", "torch.zeros(10**5)"),
        ("column", "np.zeros((10**5, 1))"),
    ):
        if name in code:
            prompt.run(f"{name} = {value}")
    step = prompt.preview(code)
    assert step is None or step.error or "too large" in step.output


def test_a_preview_gives_up_when_its_time_is_spent(prompt, monkeypatch):
    monkeypatch.setattr(limits, "_MOST_SECONDS", -1)
    assert "too large" in prompt.preview("x + 1").output


def test_a_preview_ends_when_the_text_changes(prompt):
    answers = iter([False, True])
    prompt.context.is_cancelled = lambda: next(answers)
    assert prompt.preview("x + 1 + 2 + 3") is None


@synchronous
async def test_the_engine_hears_that_a_reply_is_no_longer_wanted():
    ours, theirs = socket.socketpair()
    context = Context()
    Server(theirs, context)
    engine = EngineClient(SimpleNamespace(connection=ours, interrupt=list, kill=list))
    with closing(engine), theirs:
        asking = asyncio.ensure_future(engine.ask(Preview("x")))
        assert await asyncio.to_thread(wire.receive, theirs) == Preview("x") and not context.is_cancelled()
        asking.cancel()
        await asyncio.wait([asking])
        assert context.is_cancelled()


INDEXING = ["x[index]", "x[[0, 99]]", "x[:, index]", "x.index_select(0, index)", "x.gather(0, index[None])"]


@pytest.mark.parametrize("code", INDEXING)
def test_no_index_is_previewed_on_a_device(prompt, monkeypatch, code):
    prompt.run("index = torch.tensor([0, 99])")
    assert prompt.preview(code).error
    monkeypatch.setattr(limits, "_HOST", ("meta",))  # The CPU stands in for a device.
    assert prompt.preview(code) is None
    assert prompt.preview("x[1, 1:].t()").tensor


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA or ROCm")
def test_a_mistyped_index_leaves_the_gpu_working(prompt):
    prompt.run("x = x.cuda()", "index = torch.tensor([0, 99]).cuda()")
    assert [prompt.preview(code) for code in INDEXING] == [None] * len(INDEXING)
    assert prompt["x"].sum().item() == 66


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

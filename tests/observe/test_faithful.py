"""Watching changes no result: every user of the observer gives plain torch's bits."""

import warnings

import pytest
import torch
from torch import nn

from tensorscope.api.trace import trace
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.steps.script import PRELUDE
from tensorscope.engine.learn.evaluate import evaluate
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.engine.train.meter import Meter
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.learn import Expression

SETUP = """
from torch.nn.attention.flex_attention import flex_attention
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

def work():
    torch.manual_seed(0)
    x, q = torch.randn(4, 6), torch.randn(2, 2, 16, 16)
    c, w = torch.complex(x, x + 1), torch.randn(6, 6, requires_grad=True)
    with {mode}:
        return {code}

def encoder(training, **inputs):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 2).train(training)(torch.randn(2, 5, 16), **inputs)

def gradient(function, w):
    return torch.autograd.grad(function(w).abs().sum(), w)[0]
"""
MODES = [
    "torch.enable_grad()",
    "torch.inference_mode()",
    "torch.autocast('cpu')",
    "torch.inference_mode(), torch.autocast('cpu')",
]
FORWARD = [
    "c @ torch.linalg.pinv(c)",
    "torch.linalg.vecdot(x * 1j, x + 1j)",
    "c.conj().imag * 2 + (c.conj() * c).sum(0) + c.mH.contiguous().t()",
    "torch.tensordot(x, x.t(), 1)",
    "F.bilinear(x, x, torch.ones(2, 6, 6))",
    "torch.cdist(x.repeat(8, 1), x.repeat(8, 1))",
    "F.scaled_dot_product_attention(q, q, q, is_causal=True)",
    "encoder(True)",
    "torch.vmap(torch.ravel)(q.transpose(1, 2))",
    "x.relu().to_sparse().clone().mul_(2).to_dense()",
    "(TwoTensor(x, x + 1).t() * 3).b",
]
ONCE = [
    ("torch.no_grad()", "encoder(False, src_key_padding_mask=torch.arange(5) >= torch.tensor([[3], [5]]))"),
    ("torch.inference_mode()", "x.relu().to_sparse() @ w"),
    ("torch.enable_grad()", "gradient(lambda w: x.relu().to_sparse() @ w, w)"),
    ("torch.enable_grad()", "gradient(lambda w: torch.linalg.solve(w * (1 + 2j), c.mH), w)"),
    ("torch.enable_grad()", "gradient(lambda w: checkpoint(torch.tanh, x @ w, use_reentrant=False), w)"),
    ("torch.autocast('cpu')", "gradient(lambda w: F.layer_norm(F.gelu(x @ w), (6,)).softmax(-1)[0], w)"),
    ("torch.enable_grad()", "torch.func.jvp(torch.sin, (x,), (x,))[1]"),
    ("torch.no_grad()", "torch.cond(torch.tensor(True), lambda a: a + 1, lambda a: a - 1, (x,))"),
    ("torch.no_grad()", "flex_attention(q, q, q)"),
    ("torch.no_grad()", "torch.compile(lambda a: a.sin() * 2, backend='eager', fullgraph=True)(x)"),
    ("torch.enable_grad()", "gradient(torch.compile(lambda w: (x @ w).t().cos(), backend='aot_eager'), w)"),
]


def at_the_prompt(names):
    return run_in(Workspace(), names)


def under_explore(names):
    return run_in(Workspace({}), names)


def run_in(workspace, names):
    workspace.names["work"] = names["work"]
    step = workspace.run("result = work()", 1)
    assert step.error is None
    return workspace.names["result"]


def in_a_trace(names):
    with trace():
        return names["work"]()


def in_trains_meter(names):
    module = nn.Linear(2, 2)
    meter = Meter(module, Updater(module, Recipe(), 0.1), [])
    with meter.watching(), meter.forward():
        return names["work"]()


def in_a_lesson(names):
    workspace, results = Workspace(), []
    workspace.names.update(work=names["work"], results=results)
    value = evaluate(Expression("results.append(work())"), workspace)
    assert results, value.error
    return results[0]


@pytest.mark.parametrize(("mode", "code"), [*((mode, code) for mode in MODES for code in FORWARD), *ONCE])
def test_every_user_gives_plain_torchs_bits(mode, code):
    warnings.simplefilter("ignore")
    names = {}
    exec(PRELUDE + SETUP.format(mode=mode, code=code), names)
    want = names["work"]()
    # A lesson's expression may not run a backward pass.
    for user in [at_the_prompt, under_explore, in_a_trace, in_trains_meter, *[in_a_lesson] * ("gradient" not in code)]:
        got = user(names)
        assert got.dtype == want.dtype and torch.equal(got, want), user.__name__


def test_a_compiled_function_really_is_compiled_at_the_prompt():
    workspace, graphs = Workspace(), []
    workspace.names["backend"] = lambda graph, inputs: graphs.append(graph) or graph
    assert workspace.run("torch.compile(lambda a: a.exp() + 3, backend=backend)(torch.ones(2))", 1).error is None
    assert len(graphs) == 1


def test_a_bug_in_a_subscriber_is_logged_and_the_code_goes_on(bug_log):
    class Broken(Subscriber):
        def after(self, event):
            raise KeyError("ours")

    with Observer(Broken()) as observer:
        assert (torch.ones(2) + 1).tolist() == [2, 2]
    (message,) = observer.bugs
    assert str(bug_log) in message and 'raise KeyError("ours")' in bug_log.read_text()
    bug_log.unlink()


def test_torch_is_left_as_it_was():
    patched = torch.UntypedStorage.resize_, torch.overrides.has_torch_function
    Workspace().run("1 / 0", 1)
    assert (torch.UntypedStorage.resize_, torch.overrides.has_torch_function) == patched

"""A workspace on another program's objects, as `explore()` makes it."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tensorscope.core.errors import InputError
from tensorscope.engine.tensor.inspect.listing import page
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.session import AllowWrites
from tensorscope.protocol.tensor import ListVariables
from tensorscope.session import Session
from tests.harness import InlineEngine, synchronous
from tests.tensor.test_session import enter


@pytest.fixture
def program():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model(torch.randn(4, 2)).square().sum().backward()
    optimizer.step()
    return {"model": model, "optimizer": optimizer, "x": torch.ones(4, 2), "batch": {"ids": np.arange(3)}}


def test_objects_unfold_without_a_copy(program):
    tensors = Workspace(program).tensors()
    assert tensors["model.0.weight"] is tensors["optimizer.params.0"] is program["model"][0].weight
    assert {"model.0.weight.grad", "model.1.running_mean", "optimizer.state.0.momentum_buffer"} <= set(tensors)
    assert np.shares_memory(tensors["batch.ids"], program["batch"]["ids"])


@pytest.mark.parametrize(
    "code",
    [
        "x[0] = 5", "x.t().add_(1)", "x.t_()", "x.data = x * 2", "x.numpy()[0] = 5", "x.requires_grad_()",
        "batch['ids'][0] = 5", "optimizer.step()", "optimizer.zero_grad()", "model(x)", "model[0](x).sum().backward()",
        "model.half()", "torch.add(x, 1, out=x)",
    ],
)  # fmt: skip
def test_writes_are_refused(program, code):
    def state():
        return {name: (repr(value), value.shape) for name, value in Workspace(program).tensors().items()}

    before = state()
    error = Workspace(program).run(code, 1).error
    assert error.type == "WriteRefused" or "read-only" in error.message
    assert state() == before


@synchronous
async def test_allowed_writes_reach_the_caller_once_and_cannot_be_undone(program):
    engine = InlineEngine()
    engine.context.workspace = Workspace(program)
    session = Session(engine)
    assert (await enter(session, "x += 10", "mine = x.clone().add_(1)")).error is None
    await engine.ask(AllowWrites(True))
    await enter(session, "batch['ids'][0] = 5", "x += 1", "mine.zero_()")
    assert await session.undo()
    with pytest.raises(InputError, match="cannot be undone"):
        await session.undo()
    assert (program["x"][0, 0], program["batch"]["ids"][0]) == (2, 5)


def test_the_first_call_draws_no_random_number(tmp_path):
    """Each call is made in a fork, so that it is the first there, and yet torch is imported only once."""
    torch.save({"w": torch.ones(2)}, tmp_path / "w.pt")
    program = """
import os, random, sys, numpy, torch, tensorscope
state = lambda: (random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist())
for call in sys.argv[2:]:
    if not os.fork():
        x, before = torch.eye(3), state()
        exec(call)
        os._exit(state() != before)
    assert os.wait()[1] == 0, call
os._exit(0)
"""
    calls = [
        "tensorscope.show(x)",
        "with tensorscope.trace() as report: x.t().reshape(-1)\nprint(report)",
        "tensorscope.load(sys.argv[1])",
    ]
    subprocess.run([sys.executable, "-c", program, tmp_path / "w.pt", *calls], check=True)


@pytest.mark.parametrize("code", ["torch.autograd.grad(loss, w)", "loss.backward()", "torch.autograd.backward([loss])"])
def test_the_caller_can_still_run_its_backward_pass(code):
    w = torch.ones(3, requires_grad=True)
    loss = (w * w).sum()
    workspace = Workspace({"w": w, "loss": loss})
    workspace.allow_writes("backward" in code)
    assert workspace.run(code, 1).error is None
    assert torch.autograd.grad(loss, w)[0].tolist() == [2, 2, 2]


def test_a_refusal_names_the_tensor(program):
    assert "model.1.num_batches_tracked" in Workspace(program).run("model(x)", 1).error.message


def test_an_optimizer_does_not_hide_the_real_aliases(program):
    def listed(variables, matching):
        return [row.name for row in page(Workspace(variables), ListVariables(matching)).rows.values()]

    assert listed(program | {"row": program["x"][0]}, "shared") == ["x", "row"]
    assert "optimizer.params.0" in listed({"optimizer": program["optimizer"]}, "")

"""The storage table, held against torch's MemTracker."""

import pytest
import torch
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.tensor.workspace import Workspace


class Total(Subscriber):
    now = peak = 0

    def change(self, nbytes):
        self.now += nbytes
        self.peak = max(self.peak, self.now)

    def allocated(self, storage, event):
        self.change(storage.nbytes)

    def resized(self, storage, old_nbytes):
        self.change(storage.nbytes - old_nbytes)

    def freed(self, storage):
        self.change(-storage.nbytes)


def training():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 36, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.randn(5, 3, 8, 8)).square().mean().backward()
    optimizer.step()
    return model, optimizer


def checkpointing():
    w = torch.randn(32, 32, requires_grad=True)
    checkpoint(
        lambda x: (x @ w).tanh().t().reshape(-1).sin(), torch.randn(64, 32), use_reentrant=False
    ).sum().backward()
    return w


def freeing_a_storage_and_taking_it_back():
    gathered = torch.ones(1000)
    gathered.untyped_storage().resize_(0)
    other = torch.ones(600)
    gathered.untyped_storage().resize_(4000)
    gathered.zero_()
    del other
    gathered.untyped_storage().resize_(0)
    return gathered, torch.ones(3)


def wrapping():
    pair = TwoTensor(torch.ones(100), torch.ones(100))
    return (pair + 1).view(10, 10) * 2


@pytest.mark.parametrize("work", [training, checkpointing, freeing_a_storage_and_taking_it_back, wrapping])
def test_the_peak_and_the_end_are_memtrackers(work):
    with MemTracker() as tracker:
        kept = work()
        theirs = [tracker.get_tracker_snapshot(when)[torch.device("cpu")]["Total"] for when in ("peak", "current")]
    with Observer(ours := Total()):
        kept = work()
        assert [ours.peak, ours.now] == theirs
    del kept


def test_out_and_resize_grow_a_storage():
    x = torch.ones(10)
    with Observer(total := Total()):
        out = torch.empty(0)
        torch.cat([x, x], out=out)
        assert total.now == 80
        out.resize_(50)
        assert total.now == 200


def test_a_sparse_tensor_holds_its_values_and_indices():
    dense = torch.eye(5)
    with Observer(total := Total()):
        sparse = dense.to_sparse()
        assert total.now == 5 * 4 + 2 * 5 * 8
        del sparse
        assert total.now == 0


def test_an_operation_that_writes_to_an_argument_may_allocate_its_result_too():
    @torch.library.custom_op("tensorscope_tests::attend", mutates_args=["cache"])
    def attend(x: torch.Tensor, cache: torch.Tensor) -> torch.Tensor:
        return cache.add_(x) * 2

    workspace = Workspace()
    workspace.names["attend"] = attend
    workspace.run("x, cache = torch.randn(6), torch.zeros(6)", 1)
    for number, code in enumerate(["y = F.rrelu(x, training=True)", "y = attend(x, cache)"], 2):
        step = workspace.run(code, number)
        assert (step.effect, step.stages[-1].effect, step.stages[-1].nbytes) == ("new", "new", 24)
    assert (step.allocated, step.changed) == (24, ("cache",))

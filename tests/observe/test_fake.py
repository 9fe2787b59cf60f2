"""A fake run must allocate what CUDA would, take the branches that a real run takes, and damage nothing."""

import copy
import os
import pickle
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tensorscope.core.gpus import REFERENCE
from tensorscope.engine.observe.fake import NeedsValues, fake_mode, kernels
from tensorscope.engine.observe.fake.tensors import GPU, has_values
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.subscriber import Subscriber


class Allocations(Subscriber):
    def __init__(self):
        self.made = []

    def allocated(self, storage, event):
        self.made.append((event and event.info.name, storage.nbytes))


def saved_by(work):
    kept = {}

    def note(tensor):
        kept[id(tensor.untyped_storage())] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        work()
    return [(tensor.dtype, tensor.untyped_storage().nbytes()) for tensor in kept.values()]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_it_allocates_what_a_real_run_does(mode):
    def work():
        with Observer(seen := Allocations()), mode():
            convolutions = nn.Sequential(nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.Flatten(2))
            model = nn.Sequential(convolutions, nn.TransformerEncoderLayer(100, 2, 256, batch_first=True))
            loss = model(torch.randn(2, 3, 12, 12)).mT.reshape(-1).square().mean()
            if loss.requires_grad:
                loss.backward()
                torch.optim.AdamW(model.parameters()).step()
        return seen.made

    real = work()
    with fake_mode(as_on_cuda=False):
        assert work() == real


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(3).cuda(),
        lambda: torch.ones(3).pin_memory().to("cuda:0", non_blocking=True),
        lambda: torch.ones(3).to(0),
        lambda: torch.ones(3, device=torch.device("cuda")),
        lambda: torch.tensor([1.0, 1.0, 1.0], device="cuda", requires_grad=True),
        lambda: torch.as_tensor(np.ones(3), device="cuda"),
        lambda: torch.ones(3).to(torch.empty(10**6).cuda().device),
        lambda: torch.ones(1).cuda().new_tensor([1, 1, 1]),
        lambda: copy.deepcopy(nn.LayerNorm(3).to("cuda")).weight,
    ],
)
def test_every_way_to_the_gpu_keeps_small_values(make):
    with fake_mode(REFERENCE) as run:
        tensor = make()
        assert (tensor.device, tensor.is_leaf, (tensor + 1).cpu().tolist()) == (GPU, True, [2, 2, 2])
        assert not run.made_up


def test_a_default_device_and_a_checkpoint_reach_the_gpu():
    with fake_mode(REFERENCE):
        with torch.device("cuda"):
            layer = nn.Linear(10**5, 10**5)
        shifted = lambda x: layer(x + torch.ones(1, device="cuda")).sin()  # noqa: E731
        checkpoint(shifted, torch.ones(4, 10**5).cuda(), use_reentrant=False).sum().backward()
        assert (layer.weight.grad.device, layer.weight.grad.shape) == (GPU, (10**5, 10**5))


def test_made_up_values_let_a_healthy_run_go_on_and_are_listed():
    with fake_mode(REFERENCE) as run:
        out = nn.Linear(4, 4).cuda()(torch.ones(2, 4).cuda()).detach()
        loss, log = out.mean(), torch.zeros(2)
        assert torch.isfinite(loss) and torch.isfinite(out).all() and not torch.isnan(out).any()
        log[0] = loss
        assert (f"{loss:.1f}", log.numpy().tolist()) == ("1.0", [1, 1])
        assert out[torch.tensor([True, False])].shape == (1, 4)
        with pytest.raises(NeedsValues, match="depends on values"):
            out[out > 0]
    assert {each.code[:12] for each in run.departures().made_up} == {"assert torch", 'assert (f"{l'}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_with_dropout_keeps_no_scores(dtype, masked):
    with fake_mode():
        q = torch.ones(2, 4, 512, 16, dtype=dtype, requires_grad=True)
        mask = torch.ones(512, 512, dtype=torch.bool) if masked else None
        attend = lambda: F.scaled_dot_product_attention(q, q, q, mask, 0.1).sum().backward()  # noqa: E731
        assert max(nbytes for _, nbytes in saved_by(attend)) == (512 * 512 * q.itemsize if masked else q.nbytes)


def test_dropout_keeps_one_byte_for_each_element_on_the_gpu_only():
    with fake_mode(REFERENCE):
        x = torch.ones(1000, requires_grad=True)
        assert saved_by(lambda: F.dropout(x.cuda())) == [(torch.bool, 1000)]
        assert saved_by(lambda: F.dropout(x)) == [(torch.float32, 4000)]


def autocast_dtypes():
    x = torch.ones(4, 4, device="cuda")
    with torch.autocast("cuda"):
        y = x @ x
        results = [y, y.softmax(-1), y.softmax(-1, dtype=y.dtype), y.sum(), y.pow(2), F.layer_norm(y, (4,)), y.tanh()]
        results += [x @ x[0], torch.addcmul(y, y, x), torch.addcmul(y, y, y), F.pad(y[None], (1, 1), "reflect")]
        results += [F.cross_entropy(y, torch.zeros(4, dtype=torch.long, device="cuda"))]
    return "".join({torch.float16: "h", torch.float32: "f"}[result.dtype] for result in results)


def test_autocast_has_cudas_lists_until_the_run_ends():
    with fake_mode(REFERENCE):
        assert autocast_dtypes() == "hfhfffhhfhhf"
    with torch.autocast("cpu"):
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).softmax(-1).dtype == torch.bfloat16


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_fake_autocast_agrees_with_cuda():
    real = autocast_dtypes()
    with fake_mode(REFERENCE):
        assert autocast_dtypes() == real


@pytest.mark.parametrize(
    ("macro", "ours"), [("LOWER_PRECISION_FP", kernels.LOWERED), ("PROMOTE", kernels.WIDEST_INPUT)]
)
def test_the_autocast_lists_are_torchs(macro, ours):
    header = Path(torch.__file__).with_name("include") / "ATen/autocast_mode.h"
    listed = header.read_text().partition(f"#define AT_FORALL_{macro}(_)")[2].partition("\n\n")[0]
    assert set(re.findall(r"_\((\w+)", listed)) == set(ours)


def test_a_loss_scaler_a_loader_and_the_cuda_functions_work():
    with fake_mode(REFERENCE) as run:
        assert torch.cuda.is_available() and torch.cuda.get_device_name(0) == REFERENCE.name
        model = torch.compile(nn.Linear(8, 8).cuda())
        optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cuda")
        start = torch.cuda.Event(enable_timing=True)
        start.record()
        torch.cuda.random.set_rng_state(torch.cuda.random.get_rng_state())
        data = torch.randn(4, 8, generator=torch.Generator("cuda"), device="cuda").cpu()
        for batch in DataLoader(data, 2, shuffle=True, num_workers=1, pin_memory=True):
            with torch.autocast("cuda"), torch.cuda.stream(torch.cuda.Stream()):
                scaler.scale(model(batch.cuda()).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
        assert optimizer.state[model.weight]["step"] == 2 and optimizer.param_groups[0]["foreach"]
    assert not run.made_up and "torch.compile" in next(iter(run.skipped))[1]


def through_open(model, name, mode="wb"):
    with open(name, mode) as file:  # noqa: PTH123
        torch.save(model.state_dict(), file)


def through_a_draft(model, name):
    torch.save(model.state_dict(), "draft.tmp")
    os.replace("draft.tmp", name)  # noqa: PTH105


@pytest.mark.parametrize("name", ["run/model.pt", "run/latest"])
@pytest.mark.parametrize(
    "save",
    [
        lambda model, name: torch.save(model, name),
        lambda model, name: safetensors.torch.save_file(model.state_dict(), name),
        lambda model, name: Path(name).write_bytes(pickle.dumps(model)),
        lambda model, name: shutil.copyfile(__file__, name),
        lambda model, name: Path(name).unlink(),
        lambda model, name: shutil.rmtree("run"),
        lambda model, name: shutil.move("run", "old"),
        through_open,
        partial(through_open, mode="ab"),
        through_a_draft,
    ],
)
def test_no_way_of_saving_damages_a_checkpoint(tmp_path, monkeypatch, save, name):
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()
    torch.save(torch.ones(3), name)
    with fake_mode(REFERENCE) as run:
        save(nn.Linear(4, 4), name)
        Path("log.txt").write_text("step 1")
    assert torch.load(name).tolist() == [1, 1, 1] and run.skipped
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.txt", "run"]


def test_a_checkpoint_loads_to_the_gpu_and_is_not_written_to(tmp_path):
    torch.save({"weight": torch.zeros(100, 100), "step": torch.tensor(7)}, tmp_path / "a.pt")
    with fake_mode(REFERENCE):
        loaded = torch.load(tmp_path / "a.pt", map_location="cuda")
        assert (loaded["weight"].device, loaded["step"].item()) == (GPU, 7)
        assert not has_values(loaded["weight"].add_(1))
    assert not torch.load(tmp_path / "a.pt")["weight"].any()


def test_torch_is_left_as_it_was():
    def patched():
        return (
            torch.save,
            open,
            os.unlink,
            torch.cuda.is_available,
            torch.Generator,
            torch.autocast.__init__,
            os.environ.copy(),
        )

    before = patched()
    with pytest.raises(ZeroDivisionError), fake_mode(REFERENCE):
        1 / 0  # noqa: B018
    assert patched() == before and F.dropout(torch.ones(10**5)).sum() > 0

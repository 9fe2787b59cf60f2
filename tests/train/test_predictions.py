import gc
import math
import weakref
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pytest
import torch
from pytest import approx
from torch.nn.modules.module import register_module_forward_pre_hook

from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.train.job import read_job
from tensorscope.engine.devices import Device
from tensorscope.engine.router import Context, answer
from tensorscope.engine.train import models
from tensorscope.engine.train.task import built_in
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.train import Train
from tests.harness import without_chart
from tests.train.grid import errors, random_job

TOY = "--layers 2 --batch 2 --seq 16"


@pytest.mark.parametrize("seed", [*range(16), 327, 803])
def test_predictions_hold_on_fake_tensors(seed):
    """The first 16 seeds pair each family with four precisions. A third transformer layer only repeats the second."""
    job = random_job(seed)
    if seed < 16 and isinstance(job.model, Transformer):
        job = replace(job, model=replace(job.model, layers=min(job.model.layers, 2)))
    assert max(errors(job)) < 0.05


@pytest.mark.parametrize(
    ("model", "line"),
    [
        ("cruncher", "--precision amp --checkpointing --optimizer rmsprop"),
        ("toy-gpt", f"{TOY} --precision master --attention plain"),
        ("toy-gpt", f"{TOY} --precision bf16 --optimizer momentum"),
        ("toy-llama", f"{TOY} --precision amp"),
        ("cruncher", "--precision fp16 --layers 2"),
        ("toy-llama", f"{TOY} --checkpointing --optimizer adagrad"),
    ],
)
def test_real_steps_cost_what_fake_ones_do(step, model, line):
    real, fake = step(model, line), step(model, f"{line} --fake")
    assert real["measured"]["flops"] == fake["measured"]["flops"] == real["predicted"]["flops"]
    assert real["measured"]["memory"] == approx(fake["measured"]["memory"], rel=0.01)
    assert real["measured"]["memory"] == approx(real["predicted"]["memory"], rel=0.05)
    assert (fake["losses"], fake["speed"]) == ([], None)


def test_the_cruncher_by_hand(step):
    reply = step("cruncher", "--dim 64 --layers 2 --batch 8 --optimizer adagrad")
    assert reply["parameters"] == 8256
    flops = {"forward": 2 * 8 * 8256, "backward": 4 * 8 * 8256 - 2 * 8 * 64 * 64, "recomputed": 0}
    assert reply["measured"]["flops_by_phase"] == flops
    saved = {module["name"]: module["activations"] for module in reply["modules"]}
    assert saved == {"layers.0": 2048, "layers.1": 2048, "head": 2048, "(loss)": 64}


def test_modules_and_the_timeline_add_up(step):
    reply = step("toy-gpt", TOY)
    memory, timeline = reply["measured"]["memory"], reply["timeline"]
    for part in ("parameters", "gradients", "optimizer", "activations"):
        assert sum(module[part] for module in reply["modules"]) == memory[part] == max(at[part] for at in timeline)
    assert list(dict.fromkeys(at.pop("phase") for at in timeline)) == ["forward", "backward", "update"]
    assert max(sum(at.values()) for at in timeline) == memory["peak"]


def test_the_peak_agrees_with_torchs_allocator(step):
    """The profiler sees the allocator itself, so it checks the meter from outside."""
    job = read_job({"optimizer": "sgd", "dim": "256", "batch": "512"})
    task = built_in(job, job.model, torch.device("cpu"))
    batch = task.draw()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        task.loss(batch).backward()
    changes = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    live = peak = sum(tensor.nbytes for tensor in (*task.module.parameters(), *batch))
    for event in sorted(changes, key=lambda event: event.start_ns()):
        live += event.nbytes()
        peak = max(peak, live)
    assert step("cruncher", "--optimizer sgd --dim 256 --batch 512")["measured"]["memory"]["peak"] == approx(
        peak, rel=0.01
    )


def test_the_ways_to_run_a_transformer_agree(step):
    losses = [step("toy-llama", f"{TOY} {way}")["losses"] for way in ("", "--attention plain", "--checkpointing")]
    assert losses[1] == approx(losses[0], rel=1e-4) and losses[2] == approx(losses[0], rel=1e-4)


def test_it_learns_and_the_seed_decides_how(step):
    first, again, other = (step("cruncher", f"--dim 16 --layers 2 --lr 0.02 --steps 40 --seed {s}") for s in "112")
    assert first["losses"] == again["losses"] != other["losses"]
    assert first["losses"][-1] < first["losses"][0] / 10 and first["diverged_at"] is None
    assert first["speed"]["samples"] == 37 and first["speed"]["mfu"] is None
    assert first["speed"]["flop_per_s"] == approx(first["measured"]["flops"] / first["speed"]["seconds"])


@pytest.mark.parametrize(("precision", "weight"), [("bf16", 1), ("master", 0.75)])
def test_master_weights_keep_the_updates_that_bf16_loses(precision, weight):
    module = torch.nn.ParameterList([torch.ones(1, dtype=torch.bfloat16)])
    updater = Updater(module, Recipe("sgd", precision), lr=2**-10)
    for _ in range(256):
        module[0].grad = torch.ones_like(module[0])
        updater.update()
    assert module[0].item() == weight


@pytest.mark.parametrize(("init", "growth"), [("naive", 16), ("scaled", 1), ("truncated", 1)])
def test_naive_weights_grow_the_output_by_the_root_of_the_width(step, init, growth):
    scales = [scale["first"] for scale in step("cruncher", f"--dim 256 --layers 3 --init {init}")["scales"]]
    assert scales[:3] == approx([growth, growth**2, growth**3], rel=0.1)


def test_a_diverging_run_stops_and_says_so(step, cli):
    line = "--dim 16 --optimizer sgd --lr 10 --steps 50"
    reply = step("cruncher", line)
    assert reply["diverged_at"] == 2 and len(reply["losses"]) < 50 and not math.isfinite(float(reply["losses"][-1]))
    assert "diverged at step 2" in cli("step", "cruncher", *line.split()).out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("llama-3.1-405b", "--fake"),
        ("llama-3-8b --fake --batch 1e9 --seq 1e9", "more than torch can count"),
        ("toy-llama --dim 7", "even"),
        ("cruncher --steps 1", "steps"),
        ("cruncher --data x.bin", "reads no token file"),
        ("cruncher --device tpu", "tpu"),
        ("crunch", "did you mean cruncher"),
    ],
)
def test_what_cannot_run_is_refused(cli, line, cause):
    done = cli("step", *line.split())
    assert (done.code, done.out) == (2, "") and cause in done.err


def test_the_printed_page(cli, assert_snapshot):
    assert_snapshot("train/cruncher.txt", without_chart(cli("step", "cruncher", "--fake", "--checkpointing").out))


@pytest.mark.parametrize(("fake", "interrupted"), [("on", False), ("off", False), ("off", True)])
def test_a_run_leaves_torch_as_it_was_and_frees_its_model_at_once(monkeypatch, fake, interrupted):
    def progress(report):
        if interrupted and report.losses:
            raise KeyboardInterrupt

    modules, alive_at_release, before = [], [], (torch.nn.Module._apply, torch.get_default_dtype())
    job = read_job({"precision": "bf16", "steps": "2", "fake": fake, "device": "cpu"})
    monkeypatch.setattr(Device, "release", lambda device: alive_at_release.extend(m() is not None for m in modules))
    with ExitStack() as stack:
        stack.enter_context(register_module_forward_pre_hook(lambda module, _: modules.append(weakref.ref(module))))
        # The CPU's `release` collects nothing, so a cycle would keep the memory from the next run.
        stack.callback(gc.enable)
        gc.disable()
        stack.enter_context(pytest.raises(KeyboardInterrupt) if interrupted else nullcontext())
        answer(Train(job), Context(progress=progress))
    assert alive_at_release and not any(alive_at_release)
    assert (torch.nn.Module._apply, torch.get_default_dtype()) == before


@pytest.mark.parametrize(("steps", "timed"), [(3, 1), (4, 1), (6, 3)])
def test_the_step_that_watches_scales_is_not_timed(step, steps, timed):
    assert step("cruncher", f"--steps {steps}")["speed"]["samples"] == timed


def test_repeating_grouped_heads_changes_no_loss(step, monkeypatch):
    grouped = step("toy-llama", TOY)
    monkeypatch.setattr(models, "repeats_heads", lambda *args: True)
    repeated = step("toy-llama", TOY)
    assert repeated["losses"] == approx(grouped["losses"]) and "repeated" in repeated["notes"][0]
    assert repeated["measured"]["memory"]["activations"] > grouped["measured"]["memory"]["activations"]


@pytest.mark.gpu
@pytest.mark.parametrize("line", ["--attention plain", "--precision amp", "--precision bf16", "--seq 128"])
@pytest.mark.parametrize("model", ["toy-gpt", "toy-llama"])
def test_predictions_hold_on_a_gpu(step, model, line):
    reply = step(model, f"--device gpu --steps 4 {line}")
    assert reply["measured"]["flops"] == reply["predicted"]["flops"]
    assert reply["measured"]["memory"] == approx(reply["predicted"]["memory"], rel=0.15)

"""The formulas and the measurements, held against real steps of transformers' models."""

import gc
from contextlib import contextmanager

import pytest
import torch
from pytest import approx
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import Shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed.fake_pg import FakeStore

from tests.budget.real_steps import add_lora, budget_of, real_model, real_step, saved, tiny


def compare(folder, config, measure="off", precision="fp32", batch=2, seq=64, lora=0, update="fused", **settings):
    dtype = torch.float32 if precision == "fp32" else torch.bfloat16
    model = real_model(config, dtype, settings.get("attention", "fused"), settings.get("checkpointing", "off"))
    parameters = sum(weight.numel() for weight in model.parameters())
    if lora:
        add_lora(model, lora)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, **{update: True})
    real = real_step(model, optimizer, batch, seq, settings.get("accumulate", 1), settings.get("loss", "whole"))
    settings |= {"precision": precision, "batch": batch, "seq": seq, "lora": lora, "update": update}
    budget = budget_of(model=saved(folder, config), measure=measure, **settings)
    assert budget.plan.parameters == parameters
    assert budget.plan.trained_parameters == sum(weight.numel() for weight in trained)
    return budget, real


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_moe", "gemma3_text", "deepseek_v3", "gpt_oss"])
def test_a_few_layers_without_data_stand_for_a_whole_real_step(tmp_path, kind):
    budget, real = compare(tmp_path, tiny(kind), attention="plain")
    assert budget.memory.peak == approx(real.peak, rel=0.02)
    assert budget.step.total == approx(real.flops, rel=0.002)


@pytest.mark.parametrize("measure", ["off", "on"])
@pytest.mark.parametrize(
    "settings",
    [
        {"precision": "bf16"},
        {"lora": 8},
        {"lora": 8, "checkpointing": "on"},
        {"accumulate": 2, "seq": 32},
        {"update": "foreach", "seq": 8},
    ],
    ids=str,
)
def test_each_way_of_training(tmp_path, measure, settings):
    budget, real = compare(tmp_path, tiny("llama"), measure, **settings)
    assert budget.memory.peak == approx(real.peak, rel=0.03)
    assert budget.step.total * settings.get("accumulate", 1) == approx(real.flops, rel=0.01)


def test_a_tied_head_under_accumulation(tmp_path):
    budget, real = compare(tmp_path, tiny("llama", tie_word_embeddings=True, vocab_size=4096), accumulate=2, seq=16)
    assert budget.memory.peak == approx(real.peak, rel=0.01)


def test_a_chunked_loss(tmp_path):
    config = tiny("llama", vocab_size=2048, num_hidden_layers=2)
    budget, real = compare(tmp_path, config, batch=24, seq=128, loss="chunked", checkpointing="on")
    assert budget.memory.peak == approx(real.peak, rel=0.05)
    assert budget.plan.changed(loss="whole").memory().peak > 2 * real.peak


@contextmanager
def first_rank_of(gpus):
    torch.distributed.init_process_group("fake", rank=0, world_size=gpus, store=FakeStore())
    try:
        yield init_device_mesh("cpu", (gpus,))
    finally:
        torch.distributed.destroy_process_group()


def sharded_step(model, gpus, seq, accumulate=1, **options):
    with first_rank_of(gpus) as mesh:
        for part in (*model.model.layers, model):
            fully_shard(part, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32), **options)
        trained = [weight for weight in model.parameters() if weight.requires_grad]
        return real_step(model, torch.optim.AdamW(trained, foreach=False), 1, seq, accumulate)


@pytest.mark.parametrize(
    ("gpus", "seq", "checkpointing", "accumulate"), [(32, 16, "on", 1), (8, 128, "off", 1), (4, 16, "off", 2)]
)
def test_fsdp2_against_one_rank_of_a_group_that_sends_nothing(tmp_path, gpus, seq, checkpointing, accumulate):
    config = tiny("llama", hidden_size=128, intermediate_size=448, head_dim=32, vocab_size=1024)
    real = sharded_step(real_model(config, checkpointing=checkpointing), gpus, seq, accumulate)
    settings = {"model": saved(tmp_path, config), "gpus": gpus, "seq": seq, "checkpointing": checkpointing}
    for measure in ("off", "on"):
        budget = budget_of(**settings, fsdp="on", measure=measure, accumulate=accumulate)
        assert budget.memory.peak == approx(real.peak, rel=0.05)


def test_lora_under_fsdp2(tmp_path):
    model = real_model(tiny("llama"))
    add_lora(model, 8)
    budget = budget_of(model=saved(tmp_path, tiny("llama")), gpus=8, seq=128, fsdp="on", lora=8)
    assert budget.memory.peak == approx(sharded_step(model, 8, 128).peak, rel=0.03)


def test_experts_that_fsdp2_would_pad_get_a_note_whose_cure_works(tmp_path):
    config = tiny("mixtral")
    padded = sharded_step(real_model(config), 16, 16)
    cured = sharded_step(real_model(config), 16, 16, shard_placement_fn=lambda weight: Shard(int(weight.dim() == 3)))
    for measure in ("off", "on"):
        settings = {"model": saved(tmp_path, config), "seq": 16, "fsdp": "on", "measure": measure}
        budget = budget_of(**settings, gpus=16)
        assert budget.memory.peak == approx(cured.peak, rel=0.05) and padded.peak > 2 * cured.peak
        assert "4 stacked experts to 16" in budget.notes[0] and not budget_of(**settings, gpus=4).notes


@pytest.mark.parametrize("seq", [8, 128])
def test_ddp_keeps_its_buckets_through_forward(tmp_path, seq):
    config, real = tiny("llama"), {}
    for as_view in (True, False):
        with first_rank_of(8):
            model = DistributedDataParallel(real_model(config), gradient_as_bucket_view=as_view, init_sync=False)
            model.register_comm_hook(None, noop_hook)
            real[as_view] = real_step(model, torch.optim.AdamW(model.parameters(), fused=True), 2, seq).peak
    settings = {"model": saved(tmp_path, config), "batch": 2, "seq": seq, "precision": "fp32"}
    assert budget_of(**settings, gpus=8).memory.peak == approx(real[True], rel=0.03)
    alone = budget_of(**settings).memory
    assert alone.peak + alone.gradients == approx(real[False], rel=0.03)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="reads CUDA's allocator")
@pytest.mark.parametrize(
    ("kind", "lora", "update"), [("llama", 0, "foreach"), ("qwen3", 0, "fused"), ("qwen3", 16, "fused")]
)
def test_the_peak_is_what_cuda_allocates(tmp_path, kind, lora, update):
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 8, "vocab_size": 32_000}
    config = tiny(kind, **shape, num_attention_heads=16, num_key_value_heads=8, head_dim=64)
    # What earlier tests left would otherwise be freed in the middle of this one.
    gc.collect()
    before = torch.cuda.memory_allocated()
    model = real_model(config, torch.bfloat16)
    if lora:
        add_lora(model, lora)
    trained = [weight for weight in model.cuda().parameters() if weight.requires_grad]
    optimizer, tokens = torch.optim.AdamW(trained, **{update: True}), torch.randint(1, 100, (4, 1024), device="cuda")
    for _ in range(2):
        torch.cuda.reset_peak_memory_stats()
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    peak = torch.cuda.max_memory_allocated() - before
    budget = budget_of(model=saved(tmp_path, config), precision="bf16", batch=4, seq=1024, lora=lora, update=update)
    assert budget.memory.peak == approx(peak, rel=0.1)

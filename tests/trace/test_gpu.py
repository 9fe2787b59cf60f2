"""The trace against CUDA itself."""

import gc

import pytest
import torch

from tests.trace.test_memory import loop

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")]

SCRIPT = """
model = MODEL.cuda()
optimizer = torch.optim.AdamW(model.parameters(), OPTIONS)
for step in range(10**9):
    with torch.autocast("cuda", torch.bfloat16, enabled=AUTOCAST):
        loss = model(torch.randn(SHAPE).cuda()).float().square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""
MLP = "nn.Sequential(nn.Linear(2048, 8192), nn.GELU(), nn.Dropout(), nn.Linear(8192, 2048))", "8192, 2048"
ENCODER = (
    "nn.Sequential(*(nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in 'ab'))",
    "8, 1024, 1024",
)
CASES = {
    "mlp": (*MLP, "foreach=None", "False"),
    "mlp-autocast-fused": (*MLP, "fused=True", "True"),
    "update-is-the-peak": (MLP[0], "2, 2048", "foreach=None", "False"),
    "attention": (*ENCODER, "foreach=None", "False"),
    "attention-autocast": (*ENCODER, "fused=True", "True"),
}


def script(case):
    source = SCRIPT
    for name, text in zip(("MODEL", "SHAPE", "OPTIONS", "AUTOCAST"), CASES[case], strict=True):
        source = source.replace(name, text)
    return source


@pytest.mark.parametrize("case", CASES)
def test_the_peak_is_the_allocators_and_a_fake_run_foretells_it(profile, case):
    # cuBLAS keeps a workspace from its first call on each thread, which is no tensor's.
    profile(script(case), steps="1")
    profile.names = profile.ending = None
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    real = profile(script(case), steps="3")
    assert real.memory.allocator_peak_bytes == torch.cuda.max_memory_allocated()
    assert real.memory.peak_bytes == pytest.approx(torch.cuda.max_memory_allocated() - before, rel=0.05)
    assert (real.memory.device, real.memory.growth, real.notes) == ("cuda:0", [], ())
    fake = profile(script(case), fake="on")
    assert fake.memory.peak_bytes == pytest.approx(real.memory.peak_bytes, rel=0.05)
    assert fake.compute.flops_per_step == real.compute.flops_per_step


def test_backward_on_the_gpus_thread_is_charged_to_the_forward_line_and_rated(profile):
    compute = profile(script("mlp-autocast-fused"), steps="3", time="5").compute
    (row,) = compute.lines
    assert row.code.startswith("loss =") and row.backward_flops > row.flops / 2
    assert (compute.speed.rating, compute.speed.watched) == ("bf16", False)
    assert 0 < (compute.speed.mfu or compute.speed.mfu_against_matmul) < 1.1


def test_a_leak_on_the_gpu(profile):
    source = loop("kept.append(out.detach())").replace("bias=False))", "bias=False)).cuda()")
    (leak,) = profile(source.replace("randn(64, 8)", "randn(64, 8).cuda()"), steps="5").memory.growth
    assert (leak.holder, leak.device, leak.bytes_per_step) == ("kept", "cuda:0", 1024)


def test_an_infinite_gradient_on_the_gpu(profile):
    source = "w = torch.zeros(3, device='cuda', requires_grad=True)\nr = w.sqrt()\nr.sum().backward()"
    first = profile(source, nan="on").non_finite
    assert (first.line, first.backward) == (3, True)


def test_running_out_of_the_gpus_memory(profile):
    memory = profile("kept = torch.ones(1000, device='cuda')\ntorch.empty(10**13, device='cuda')").memory
    assert (memory.device, memory.out_of_memory.line, memory.lines[0].line) == ("cuda:0", 3, 2)


def test_lists_sent_to_the_gpu_and_pinning_are_copies(profile):
    copies = profile("a = torch.tensor([1., 2, 3], device='cuda')\nb = torch.ones(2).pin_memory()").copies
    assert [(row.line, row.bytes, row.parts[0].kind) for row in copies] == [(2, 12, "transfer"), (3, 8, "move")]

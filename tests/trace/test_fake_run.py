"""A script that was written for CUDA, on fake tensors. The stand-ins themselves are tested with the observer."""

import pytest
import torch

from tensorscope.core.errors import InputError
from tensorscope.core.train.trace_options import read_trace_options
from tensorscope.protocol.memory import BytesByKind
from tensorscope.protocol.trace import Compute, Findings, Memory
from tensorscope.render.trace.printed import printed_report
from tests.trace.test_memory import loop

LARGE = """
data = torch.randn(10**10)
with torch.device("cuda"):
    model = nn.Sequential(*(nn.Linear(16384, 16384, bias=False) for _ in range(4)))
optimizer = torch.optim.AdamW(model.parameters())
while True:
    with torch.autocast("cuda", torch.bfloat16):
        loss = model(data[:16384].cuda()).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_it_equals_a_real_run(profile):
    real, fake = profile(loop(), steps="3"), profile(loop(), fake="on")
    assert (fake.memory.by_kind, fake.compute.flops) == (real.memory.by_kind, real.compute.flops)
    assert fake.compute.speed is None


@pytest.mark.parametrize(("gpu", "fits"), [("", True), ("t4", False)])
def test_the_verdict_leaves_the_hosts_data_out_and_has_cudas_update(profile, gpu, fits):
    found = profile(LARGE, fake="on", gpu=gpu)
    # Weights, gradients, two moments, and the square roots that foreach takes of them all at once.
    assert found.memory.peak_bytes == pytest.approx(20 * 4 * 16384**2, rel=0.001)
    assert (found.memory.device, found.memory.fits, found.compute.steps) == ("cuda:0", fits, 3)
    assert {each.dtype for each in found.compute.matmuls} == {"bfloat16"}


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x = torch.ones(9).cuda()", "did no matmul"),
        ("nn.Linear(4, 4).cuda()(torch.ones(4).cuda()); 1 / 0", "before its second step"),
        ("y = nn.Linear(4, 4).cuda()(torch.ones(4).cuda()); y[y > 0]", "depends on values"),
    ],
)
def test_a_run_that_did_too_little_gets_no_verdict(profile, source, words):
    found = profile(source, fake="on")
    text = " ".join(printed_report(found, 100).plain.split())
    assert found.memory.fits is None and words in text and "✓" not in text and "With --fake" not in text


@pytest.mark.parametrize(
    ("held", "words"),
    [
        ((4, 8, 0, 100, 2), "At least 29.5 GB must go, and activations hold 100 GB"),
        ((30, 60, 0, 20, 4), "a smaller batch will not help"),
        ((20, 40, 0, 0, 25), "needs 85 GB; the H100 holds 84.5 GB"),
    ],
)
def test_a_peak_that_does_not_fit_says_what_is_to_blame(held, words):
    by_kind = BytesByKind(*(each * 10**9 for each in held))
    memory = Memory("cuda:0", by_kind.total, None, [], by_kind, [], [], "H100", 85_500_000_000, fits=False)
    text = printed_report(Findings(memory=memory, compute=Compute(3, 0, 0, 0, [], [], [], None)), 300).plain
    assert words in text and ("→" in text) == bool(by_kind.activations)


def test_a_script_that_leaks_fits_only_for_now(profile):
    steady, leaking = (profile(loop(extra), steps="4", gpu="t4") for extra in ("pass", "kept.append(out.detach())"))
    assert "✓ fits" in printed_report(steady, 200).plain
    text = printed_report(leaking, 200).plain
    assert "✓" not in text and "fits for now" in text and "is full after" in text


def test_made_up_values_are_listed(profile):
    (made_up,) = profile(loop("shown = loss.item()"), fake="on").fake.made_up
    assert (made_up.code, made_up.count) == ("shown = loss.item()", 2)


@pytest.mark.parametrize("other", [{"nan": "on"}, {"time": "3"}])
def test_what_needs_values_is_refused(other):
    with pytest.raises(InputError, match="choose one"):
        read_trace_options({"fake": "on", **other})


def test_a_list_sent_to_the_gpu_and_pinning_are_copies(profile):
    copies = profile("a = torch.tensor([1., 2, 3], device='cuda')\nb = torch.ones(2).pin_memory()", fake="on").copies
    assert [(row.line, row.bytes, row.parts[0].kind) for row in copies] == [(2, 12, "transfer"), (3, 8, "move")]


def test_what_needs_a_real_gpu_stops_at_its_line(profile):
    found = profile("x = 1\ntorch.cuda.set_sync_debug_mode(0)", fake="on")
    assert torch.cuda.is_available() or [(each.line, "real GPU" in each.message) for each in found.warnings] == [
        (3, True)
    ]
    assert not found.notes

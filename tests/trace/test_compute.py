"""Steps, their FLOPs and their time, and the copies in each."""

from types import SimpleNamespace

import pytest
import torch

from tensorscope.core.gpus import REFERENCE
from tensorscope.engine.trace.speed import step_speed
from tensorscope.render.trace.compute import bench_settings
from tensorscope.render.trace.printed import printed_report
from tests.trace.test_memory import loop

# The input needs no gradient.
STEP_FLOPS = 2 * 64 * (2 * 8 * 32 + 3 * 32 * 4)


def test_flops_are_of_a_late_step_and_charged_to_the_forward_line(profile):
    compute = profile(loop("if step == 0: model(torch.ones(6400, 8))"), steps="5").compute
    assert (compute.steps, compute.flops_per_step) == (5, STEP_FLOPS)
    (row,) = (row for row in compute.lines if row.code.startswith("out ="))
    assert (row.flops, row.backward_flops) == (5 * STEP_FLOPS, 5 * (STEP_FLOPS - 2 * 64 * (8 * 32 + 32 * 4)))
    assert sum(each.flops for each in compute.matmuls) == compute.flops
    assert bench_settings(compute)["shape"].split()[:2] == ["6400x8x32", "6400x32x4"]


def test_two_optimizers_and_accumulation_make_one_step(profile):
    source = """
        a, b = nn.Linear(4, 4), nn.Linear(4, 4)
        optimizers = [torch.optim.SGD(each.parameters()) for each in (a, b)]
        for _ in range(5):
            for model, optimizer in zip((a, b), optimizers):
                for piece in range(3):
                    model(torch.ones(2, 4)).sum().backward()
                optimizer.step()
    """
    compute = profile(source).compute
    assert (compute.steps, compute.flops_per_step) == (5, 2 * 3 * 2 * (2 * 2 * 4 * 4))


def test_the_time_says_whether_the_steps_were_watched(profile):
    watched = profile(loop(), steps="3")
    assert watched.compute.speed.watched and "the trace slowed" in printed_report(watched, 200).plain
    compute = profile(loop(), steps="3", time="4").compute
    assert (compute.steps, compute.flops, profile.names["step"]) == (3, 3 * STEP_FLOPS, 6)
    assert (compute.speed.watched, compute.speed.samples) == (False, 4)


def test_a_trace_changes_no_bit_and_draws_no_random_number(profile):
    source, plain = loop().replace("10**9", "4"), {}
    profile(source, nan="on")
    state = torch.get_rng_state()
    torch.manual_seed(0)
    exec(source, {"torch": torch, "nn": torch.nn}, plain)
    assert torch.equal(state, torch.get_rng_state())
    assert all(map(torch.equal, plain["model"].parameters(), profile.names["model"].parameters()))


def test_mfu_is_against_the_peak_of_the_format_that_ran():
    device = SimpleNamespace(gpu=REFERENCE)
    half = REFERENCE.peak("bf16") / 2
    speed = step_speed({"bf16": half}, 1.0, 3, device)
    assert (speed.mfu, speed.rating, speed.over_peak) == (pytest.approx(0.5), "bf16", "")
    assert "No boost explains" in step_speed({"fp32": half}, 1.0, 3, device).over_peak


def test_copies_are_given_for_a_step_without_the_noise(profile):
    extra = """
    kept = out.t().reshape(-1)
    once = out.double() if step == 0 else None
    looked_up = F.embedding(torch.arange(4), out)
    joined = torch.cat([out, out])
    cache = torch.cat([cache, out.detach()])
    """
    found = profile(loop(extra.strip()), steps="6")
    rows = {row.code.split(" =")[0].split()[-1]: row for row in found.copies}
    assert rows["kept"].bytes_per_step == 1024
    assert {name for name, row in rows.items() if row.minor} >= {"once", "looked_up"}
    assert rows["joined"].fix is None and "grows step by step" in rows["cache"].fix
    copies = printed_report(found, 200).plain.partition("Copies")[2]
    assert "reshape(-1)" in copies and "looked_up" not in copies and "Left out below" in copies

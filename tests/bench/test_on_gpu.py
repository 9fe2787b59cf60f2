"""Verify the GPU path and its targets on an idle GPU: pytest -m gpu tests/bench"""

import pytest
import torch

from tensorscope.core.bench.plan import parse_plan
from tensorscope.engine.devices import pick_device
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.bench import RunBench

pytestmark = pytest.mark.gpu
cuda_only = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA or ROCm")


def bench(shape, dtype="auto", **plan):
    return answer(RunBench(parse_plan(shape, dtype, **plan)), Context())


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_every_supported_dtype_multiplies_correctly(layout):
    before = torch.backends.cuda.matmul.fp32_precision
    run = bench("1024x512x2048", layout=layout)
    assert not run.machine.is_cpu
    assert [result.case.dtype for result in run.results] == list(run.machine.dtypes), run.rows
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_the_default_run_keeps_its_limit_and_stays_under_the_peak():
    run = bench("square")
    assert run.elapsed < 11 and len(run.results) > len(run.rows) / 2
    # A missing synchronize would show as many times the peak. GeForce cards do reach 1.16.
    assert all((result.mfu(run.gpu) or 0) < 1.25 for result in run.results)


def test_time_grows_with_the_work():
    """This catches a missing synchronize on a device that has no rated peak."""
    small, large = bench("2048 4096", "fp32").results
    assert large.seconds > 3 * small.seconds


def test_a_shape_beyond_memory_is_skipped():
    (row,) = bench("1e6", "fp32").rows
    assert "memory" in row.reason


@cuda_only
def test_tf32_really_switches_on():
    run = bench("2048", "fp32 tf32")
    if "tf32" not in run.machine.dtypes:
        pytest.skip("no tf32")
    fp32, tf32 = run.results
    assert tf32.error > 10 * fp32.error


@cuda_only
def test_transfers_are_measured():
    run = bench("256", "fp32")
    assert run.bandwidth("pinned") > 0.9 * run.bandwidth("pageable") > 1e8
    if run.gpu:
        assert 0.5 < run.bandwidth() / (run.gpu.bandwidth_gb_s * 1e9) < 1.05


@cuda_only
def test_bf16_is_within_3_percent_of_do_bench():
    do_bench = pytest.importorskip("triton.testing").do_bench
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("no bf16")
    a, b, out = torch.randn(3, 8192, 8192, dtype=torch.bfloat16, device="cuda")
    ours, theirs = [], []
    for _ in range(3):
        ours.append(bench("8192", "bf16").results[0].seconds)
        theirs.append(do_bench(lambda: torch.mm(a, b, out=out), return_mode="median") / 1000)
    assert min(ours) == pytest.approx(min(theirs), rel=0.03)


def test_an_h100_reaches_an_mfu_of_three_quarters():
    gpu = pick_device().gpu
    if gpu is None or gpu.name != "H100 SXM":
        pytest.skip("needs an H100 SXM")
    assert max(bench("8192", "bf16").results[0].mfu(gpu) for _ in range(3)) >= 0.75

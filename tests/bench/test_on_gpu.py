"""Verify the GPU path and its targets on an idle GPU: pytest -m gpu -rA tests/bench"""

import statistics
import subprocess
import sys
import time
from functools import partial

import pytest
import torch

from tensorscope.core.bench.kinds import Kernel, TransferKind
from tensorscope.core.bench.plan import KERNEL_DTYPES, parse_plan
from tensorscope.core.bench.results import Skipped
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.gpus import CUDA_ALLOWANCE, REFERENCE
from tensorscope.engine.bench import timing
from tensorscope.engine.bench.sensors import other_users
from tensorscope.engine.devices import lasting_fault, pick_device
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.bench import RunBench
from tensorscope.protocol.bench_file import load_run, save_run
from tensorscope.render.bench.report import report
from tests.harness import printed

pytestmark = pytest.mark.gpu
cuda_only = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA or ROCm")


def bench(shape, dtype="auto", **plan):
    return answer(RunBench(parse_plan(shape, dtype, **plan)), Context())


def skipped(run):
    return [(str(row.case), row.reason) for row in run.rows if isinstance(row, Skipped)]


@pytest.fixture(scope="module")
def bf16_rates():
    """TFLOP/s at 8192³ by Bench and by do_bench, each after the same pauses. It comes first, on a cool card."""
    do_bench = pytest.importorskip("triton.testing").do_bench
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("no bf16")
    a, b, out = torch.randn(3, 8192, 8192, dtype=torch.bfloat16, device="cuda")
    multiply, teraflops = partial(torch.mm, a, b, out=out), 2 * 8192**3 / 1e12
    spans = {"warmup": 1000 * timing._GPU_WARM_UP, "rep": 1000 * timing._GPU_SPAN}
    ours, theirs = [], []
    for _ in range(2):
        ours.append(bench("8192", "bf16").results[0].flop_per_s / 1e12)
        medians = []
        for _ in range(5):
            time.sleep(timing._GPU_WARM_UP + timing._GPU_SPAN)
            medians.append(do_bench(multiply, return_mode="median", **spans) / 1000)
        theirs.append(teraflops / statistics.median(medians))
    time.sleep(0.5)
    calls = timing.Timer(pick_device()).calls(multiply, 300)
    decay = [round(teraflops / statistics.median(calls[first : first + 10])) for first in range(0, 300, 10)]
    print(f"TFLOP/s by Bench {ours}, by do_bench {theirs}; in tens of calls, from an idle card: {decay}")
    return max(ours), max(theirs)


@cuda_only
def test_bf16_is_within_3_percent_of_do_bench(bf16_rates):
    ours, theirs = bf16_rates
    assert ours == pytest.approx(theirs, rel=0.03)


@cuda_only
def test_an_h100_reaches_an_mfu_of_three_quarters(bf16_rates):
    gpu = pick_device().gpu
    if gpu is None or gpu.name not in ("H100 SXM", "H200 SXM"):
        pytest.skip("needs an H100 or H200 SXM")
    assert bf16_rates[0] / gpu.dense_tflops["bf16"] >= 0.75


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_every_supported_dtype_multiplies_correctly(brief, layout):
    before = torch.backends.cuda.matmul.fp32_precision
    run = bench("1024x512x2048 8x64x48x32", layout=layout, seconds="60")
    single, batched = ([one.case.dtype for one in run.results if one.case.shape.batch == size] for size in (1, 8))
    assert not run.machine.is_cpu and single == list(run.machine.dtypes), skipped(run)
    assert batched == [dtype for dtype in single if not dtype.startswith("float8")], skipped(run)
    assert torch.backends.cuda.matmul.fp32_precision == before


def test_every_kernel_is_right_in_every_dtype(brief):
    run = bench("1000x16x3000", "fp64 fp32 fp16 bf16", kernel="all", seconds="60")
    assert len(run.kernels) == len(Kernel) * len({*KERNEL_DTYPES} & {*run.machine.dtypes}), skipped(run)


def test_time_grows_with_the_work(brief):
    """This catches a missing synchronize on a device that has no rated peak."""
    small, large = bench("2048 4096", "fp32", seconds="60").results
    assert large.seconds > 3 * small.seconds


def test_a_shape_beyond_memory_is_skipped():
    (row,) = bench("1e6", "fp32").rows
    assert "memory" in row.reason


@cuda_only
def test_tf32_really_switches_on(brief):
    run = bench("2048", "fp32 tf32", seconds="60")
    if "tf32" not in run.machine.dtypes:
        pytest.skip("no tf32")
    fp32, tf32 = run.results
    assert tf32.error > 10 * fp32.error


@pytest.fixture(scope="module")
def default_run():
    run = bench("square", sustain="3")
    print(printed(report(run, REFERENCE, 120)))
    return run


def test_the_default_run_spends_its_limit_and_keeps_it(default_run):
    assert 8.5 < default_run.elapsed < 11.5
    assert len(default_run.timed) > 0.75 * default_run.planned, skipped(default_run)
    assert min(result.samples for result in default_run.timed if result.seconds < 1e-3) >= 10


def test_no_row_beats_the_roof(default_run):
    # A missing synchronize would show as many times the peak. GeForce cards do reach 1.16.
    assert all((result.mfu(default_run.gpu) or 0) < 1.25 for result in default_run.timed)
    assert len(default_run.kernels) == len(Kernel), skipped(default_run)
    for kernel in default_run.kernels:
        roof = own_roof(default_run, kernel.case)
        assert roof.bound(kernel.case) == "memory" and 0.1 < kernel.bytes_per_s / roof.bytes_per_s < 1.1, kernel


@cuda_only
def test_transfers_are_measured(default_run):
    copy, pageable, pinned = map(default_run.bandwidth, TransferKind)
    assert copy > pinned > 0.9 * pageable > 1e8
    assert default_run.gpu is None or 0.5 < copy / default_run.gpu.bandwidth < 1.05


def test_the_sustained_rate_is_near_the_burst_rate(default_run):
    sustained = default_run.sustained
    assert len(sustained.points) >= 8 and 3 <= sustained.points[-1].at < 4
    assert 0.5 < sustained.settled / default_run.fastest.flop_per_s < 1.2


@cuda_only
def test_the_sensors_and_the_versions_are_read(default_run):
    pytest.importorskip("amdsmi" if torch.version.hip else "pynvml")
    last, machine = default_run.sustained.points[-1], default_run.machine
    assert 200 < last.clock < 4000 and 20 < last.power < 2000 and 10 < last.temperature < 110
    assert machine.toolkit == (torch.version.hip or torch.version.cuda) and machine.driver[0].isdigit()


def test_an_idle_card_gets_no_warning_and_its_run_is_saved_whole(default_run, tmp_path):
    save_run(tmp_path / "run.json", default_run, REFERENCE)
    loaded = load_run(tmp_path / "run.json")
    assert (loaded.rows, loaded.machine, loaded.sustained) == (
        default_run.rows,
        default_run.machine,
        default_run.sustained,
    )
    assert [note for note in default_run.notes if "could not be read" not in note] == []


@cuda_only
def test_the_card_holds_what_the_table_says():
    device = pick_device()
    if device.gpu is None:
        pytest.skip("the card is not in the table")
    # torch's total leaves out what the driver keeps for itself.
    assert -CUDA_ALLOWANCE < torch.cuda.get_device_properties(device.torch).total_memory - device.gpu.usable < 2**32


@cuda_only
def test_a_card_at_work_is_flagged():
    """The work is our own, which the driver cannot tell from another program's."""
    pytest.importorskip("amdsmi" if torch.version.hip else "pynvml")
    device = pick_device()
    a, out = torch.randn(2, 8192, 8192, device=device.torch)
    multiply = partial(torch.mm, a, a, out=out)
    for _ in range(min(900, round(3 / min(device.time(multiply, 2))))):
        multiply()
    time.sleep(1.1)
    flag = other_users(device)
    device.synchronize()
    assert "% busy" in flag and lasting_fault() == ""


SECOND_CARD = """
import torch
from tensorscope.cli.main import main
from tensorscope.engine.devices import lasting_fault
assert main("bench --device cuda:1 --shape 256 --kernel relu --seconds 2 --sustain 0.3".split()) == 0
assert not lasting_fault() and [torch._C._cuda_hasPrimaryContext(card) for card in (0, 1)] == [False, True]
"""


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_run_on_the_second_card_makes_no_context_on_the_first():
    subprocess.run([sys.executable, "-c", SECOND_CARD], check=True)

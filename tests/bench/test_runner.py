import itertools
from dataclasses import replace

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from tensorscope.core.bench.kinds import DeviceKind, Kernel
from tensorscope.core.bench.plan import FP8, KERNEL_DTYPES, TUNED, Case, parse_plan
from tensorscope.core.bench.results import Skipped
from tensorscope.core.bench.shapes import Shape
from tensorscope.engine.bench import contention, probes, runner, sustain, timing
from tensorscope.engine.bench.workloads import prepared, tolerance
from tensorscope.engine.devices import Device
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.bench import RunBench
from tests.bench.samples import CPU

HOST = torch.device("cpu")


class Clockwork(Device):
    """Multiplies for real, but on a clock that moves only by what `rate` says a product costs."""

    kind = DeviceKind.CPU

    def __init__(self, monkeypatch, rate, kind=DeviceKind.CPU):
        super().__init__()
        self.kind = kind
        self.now, self.largest = 0.0, 0
        for module in (runner, probes, timing, sustain):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)
        monkeypatch.setattr(runner, "sleep", lambda seconds: setattr(self, "now", self.now + seconds))
        monkeypatch.setattr(runner, "transfer_kinds", lambda device: ())
        monkeypatch.setattr(runner, "describe", lambda device: replace(CPU, kind=kind))
        monkeypatch.setattr(runner, "other_users", lambda device: "")
        monkeypatch.setattr(timing, "FLUSH_BYTES", 0)
        monkeypatch.setattr(contention, "_waits", dict)
        real = torch.mm

        def mm(a, b, out):
            self.now += 1e-3 + 2 * a.numel() * b.shape[1] / rate
            self.largest = max(self.largest, len(a))
            return real(a, b, out=out)

        monkeypatch.setattr(torch, "mm", mm)

    def time(self, work, calls=1, before=None):
        def once():
            start = self.now
            work()
            return self.now - start

        return [once() for _ in range(calls)]

    def run(self, shape, seconds, **plan):
        return runner.Runner(parse_plan(shape, "fp64", seconds=seconds, **plan), self, lambda update: None).run()


def test_a_slow_product_is_skipped_without_being_started(monkeypatch):
    device = Clockwork(monkeypatch, rate=1e8)
    small, large = device.run("64 1024", "3").rows
    assert small.seconds == pytest.approx(1e-3 + 2 * 64**3 / 1e8)
    assert "too slow: about 2" in large.reason and "time limit" in large.reason
    assert device.largest <= 256 and device.now < 3


@pytest.mark.parametrize("kind", [DeviceKind.CPU, DeviceKind.CUDA])
@pytest.mark.parametrize("seconds", [0.7, 2, 6])
def test_a_sweep_spends_its_time_limit_and_keeps_it(monkeypatch, seconds, kind):
    device = Clockwork(monkeypatch, 2e8, kind)
    run = device.run("8..128 1024", str(seconds))
    assert len(run.rows) == run.planned == 6 and len(run.results) == 5
    assert all(result.samples >= (9 if result.seconds < 0.002 else 3) for result in run.results)
    assert 0.85 * seconds - 0.3 < device.now <= seconds


def test_a_lone_row_does_not_wait_for_a_long_limit(monkeypatch):
    device = Clockwork(monkeypatch, 1e9, DeviceKind.CUDA)
    (row,) = device.run("8", "600").rows
    assert 2 <= device.now < 3 and row.samples > 500


def test_a_sustained_run_follows_a_rate_that_falls(monkeypatch):
    device = Clockwork(monkeypatch, rate=1e12)
    mm = torch.mm

    def throttling(a, b, out):
        device.now += 1e-3 * (device.now > 2)
        return mm(a, b, out=out)

    monkeypatch.setattr(torch, "mm", throttling)
    run = device.run("8", "1", sustain="3")
    first, *_, last = run.sustained.points
    assert run.elapsed <= 1 and 3 <= last.at < 3.2 and last.clock is None
    assert (first.flop_per_s, run.sustained.settled) == pytest.approx((1024e3, 512e3), rel=1e-3)
    assert "no product was timed" in device.run("9e6", "1", sustain="3").notes[0]


def test_a_slow_first_call_is_kept_apart_and_costs_no_samples(monkeypatch):
    device = Clockwork(monkeypatch, rate=1e12)
    mm, delays = torch.mm, [0.9]

    def loading(a, b, out):
        device.now += delays.pop() if delays else 0
        return mm(a, b, out=out)

    monkeypatch.setattr(torch, "mm", loading)
    row = device.run("8 32", "1.5").rows[0]
    assert (row.first_seconds, row.seconds) == pytest.approx((0.901, 0.001), rel=0.01) and row.samples > 5


@pytest.mark.parametrize("layout", ["plain", "transposed"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", FP8])
@pytest.mark.parametrize("shape", [Shape(1, 1, 1), Shape(33, 50, 17)])
def test_the_check_passes_a_right_product_and_fails_a_wrong_one(dtype, layout, shape):
    torch.manual_seed(0)
    case = Case(shape, dtype, layout=layout)
    with prepared(case, HOST) as product:
        result = product.call()
        assert product.a.dtype == getattr(torch, dtype) and result.shape == (shape.m, shape.n)
        assert product.b.stride() == ((shape.n, 1) if layout == "plain" else (1, shape.k))
        assert product.error_of(result) < tolerance(case) < product.error_of(result + 2)


@pytest.mark.parametrize("layout", ["plain", "transposed"])
def test_a_batch_is_multiplied_matrix_by_matrix(layout):
    case = Case(Shape(5, 6, 7, batch=3), "float32", layout=layout)
    with prepared(case, HOST) as product, FlopCounterMode(display=False) as counter:
        expected = product.a @ product.b
        assert counter.get_total_flops() == case.flops
        assert torch.allclose(product.call(), expected) and product.error_of(expected) < tolerance(case)
        assert case.nbytes == product.a.nbytes + product.b.nbytes + expected.nbytes


PLAIN_KERNELS = {
    Kernel.COPY: lambda x, vector: x.clone(),
    Kernel.RELU: lambda x, vector: x.relu(),
    Kernel.GELU: lambda x, vector: torch.nn.functional.gelu(x),
    Kernel.SOFTMAX: lambda x, vector: x.softmax(-1),
    Kernel.SUM: lambda x, vector: x.sum(-1),
    Kernel.MATVEC: lambda x, vector: x @ vector,
}


@pytest.mark.parametrize("kernel", Kernel)
def test_a_kernel_does_what_its_name_says_and_moves_the_bytes_that_it_counts(kernel):
    torch.manual_seed(0)
    for dtype, shape in itertools.product(KERNEL_DTYPES, (Shape(1, 1, 1), Shape(11, 1, 300, batch=2))):
        case = Case(shape, dtype, kernel=kernel)
        with prepared(case, HOST) as work:
            result = work.call()
            assert torch.equal(result, PLAIN_KERNELS[kernel](work.a, work.b))
            assert case.nbytes == work.a.nbytes + result.nbytes + work.b.nbytes * (kernel is Kernel.MATVEC)
            assert work.error_of(result) < tolerance(case) < work.error_of(result + 3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build has no oneDNN")
def test_the_tuned_path_is_true_fp32_and_gives_the_threads_back():
    with prepared(Case(Shape(40, 300, 24), "float32", TUNED, "transposed"), HOST) as product:
        assert product.error_of(product.call()) < 1e-5
    assert torch.get_num_threads() == 1


def bench(shape, dtype, progress=lambda update: None):
    return answer(RunBench(parse_plan(shape, dtype, device="cpu", seconds="60")), Context(progress=progress))


def test_what_cannot_run_is_a_row_with_its_reason(brief):
    reasons = {
        (row.case.shape.m, row.case.dtype): getattr(row, "reason", "") for row in bench("8 9e6", "fp64 tf32 int8").rows
    }
    assert reasons[8, "float64"] == ""
    assert "tensor cores" in reasons[8, "tf32"] and "not supported" in reasons[8, "int8"]
    assert "memory" in reasons[9_000_000, "float64"]


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        (torch.OutOfMemoryError("full"), "memory"),
        (RuntimeError("no kernel\nmore"), "no kernel"),
        (None, "wrong result"),
    ],
)
def test_a_failing_kernel_is_a_skipped_row(brief, monkeypatch, failure, reason):
    def mm(a, b, out):
        if failure:
            raise failure
        return out

    monkeypatch.setattr(torch, "mm", mm)
    (row,) = bench("8", "fp64").rows
    assert isinstance(row, Skipped) and reason in row.reason


def test_what_could_not_be_measured_is_said(brief, monkeypatch):
    def refuse(*args):
        raise RuntimeError("not today\nmore")

    monkeypatch.setattr(runner, "measure_transfer", refuse)
    monkeypatch.setattr(probes.Probes, "baseline", refuse)
    run = bench("8 16", "fp64")
    assert len(run.results) == 2 and run.notes == (
        "The speed of a copy transfer could not be measured: not today",
        "The roof for fp64 could not be measured: not today",
    )


def test_each_update_holds_all_the_rows_so_far(brief):
    updates = []
    run = bench("8 16 32", "fp64", updates.append)
    assert [update.run.rows for update in updates] == [(), (), run.rows[:1], run.rows[:2]]
    assert [update.fraction for update in updates] == sorted(update.fraction for update in updates)


def test_the_cpu_rests_while_the_screen_is_drawn(brief, monkeypatch):
    log = []
    monkeypatch.setattr(runner, "sleep", log.append)
    plan = parse_plan("8", "tf32 int8", device="cpu", seconds="3000")
    answer(RunBench(plan, rest=50), Context(progress=lambda update: log.append(update.draw)))
    assert log == [True, 50, False, False]


def test_the_spread_is_half_the_interquartile_range():
    assert timing.spread([1, 9, 10, 11, 500]) == pytest.approx(0.1)
    assert timing.spread([3]) == 0


@pytest.mark.parametrize(("waited", "seen"), [(0.01, False), (0.5, True)])
def test_a_thread_that_waited_for_a_core_is_noticed(tmp_path, monkeypatch, waited, seen):
    monkeypatch.setattr(contention, "_THREADS", tmp_path)
    monkeypatch.setattr(contention, "perf_counter", iter([10, 11]).__next__)
    (tmp_path / "7").mkdir()
    (tmp_path / "7" / "schedstat").write_text("5 3000000000 1")
    watch = contention.Contention()
    (tmp_path / "7" / "schedstat").write_text(f"9 {round((3 + waited) * 1e9)} 2")
    assert watch.seen() is seen

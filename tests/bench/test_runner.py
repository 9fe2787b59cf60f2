import pytest
import torch

from tensorscope.core.bench.plan import FP8, TUNED, Case, parse_plan
from tensorscope.core.bench.results import Skipped
from tensorscope.core.bench.shapes import Shape
from tensorscope.engine.bench import contention, probes, runner, timing
from tensorscope.engine.bench.products import prepared, tolerance
from tensorscope.engine.devices import Device
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.bench import RunBench

HOST = torch.device("cpu")


class Clockwork(Device):
    """Multiplies for real, but on a clock that moves only by what `rate` says a product costs."""

    def __init__(self, monkeypatch, rate):
        super().__init__()
        self.now, self.largest = 0.0, 0
        for module in (runner, probes, timing):
            monkeypatch.setattr(module, "perf_counter", lambda: self.now)
        monkeypatch.setattr(runner, "measure_transfers", lambda device, seconds: ())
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

    def run(self, shape, seconds):
        return runner.Runner(parse_plan(shape, "fp64", seconds=seconds), self).run(lambda update: None)


def test_a_slow_product_is_skipped_without_being_started(monkeypatch):
    device = Clockwork(monkeypatch, rate=1e8)
    small, large = device.run("64 1024", "3").rows
    assert small.seconds == pytest.approx(1e-3 + 2 * 64**3 / 1e8)
    assert "too slow: about 2" in large.reason and "time limit" in large.reason
    assert device.largest <= 256 and device.now < 3


@pytest.mark.parametrize("seconds", [0.5, 2, 6])
def test_a_sweep_uses_its_time_limit_and_keeps_it(monkeypatch, seconds):
    device = Clockwork(monkeypatch, rate=2e8)
    run = device.run("8..128 512", str(seconds))
    assert len(run.rows) == run.planned == 6
    assert all(result.samples >= 3 for result in run.results)
    assert seconds / 5 < device.now <= seconds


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
        result = product.multiply()
        assert product.a.dtype == getattr(torch, dtype) and result.shape == (shape.m, shape.n)
        assert product.b.stride() == ((shape.n, 1) if layout == "plain" else (1, shape.k))
        assert product.error_of(result) < tolerance(case) < product.error_of(result + 2)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build has no oneDNN")
def test_the_tuned_path_is_true_fp32_and_gives_the_threads_back():
    with prepared(Case(Shape(40, 300, 24), "float32", TUNED, "transposed"), HOST) as product:
        assert product.error_of(product.multiply()) < 1e-5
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
        (None, "wrong product"),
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

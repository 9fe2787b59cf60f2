"""Runs for tests. The files were measured; the times of `made_up` are round numbers for checking arithmetic."""

from dataclasses import replace
from pathlib import Path

from tensorscope.core.bench.kinds import DeviceKind, Kernel, TransferKind
from tensorscope.core.bench.plan import FP8, Case, Machine
from tensorscope.core.bench.results import Baseline, BenchRun, Reading, Result, Sustained, Transfer
from tensorscope.core.bench.shapes import Shape

RECORDED = Path(__file__).with_name("cpu-run.json")
OTHER_CPU = Path(__file__).with_name("other-cpu-run.json")
SCHEMA_1 = Path(__file__).with_name("schema-1.json")
CPU = Machine("cpu", DeviceKind.CPU, "Test CPU", None, 2, "2", ("float64", "float32", "float16", "bfloat16", FP8), True)
A100 = Machine("cuda:0", DeviceKind.CUDA, "Test GPU", "A100 SXM 80GB", 2, "2", ("float32", "tf32", "bfloat16"), False)
H100 = replace(A100, rated_as="H100 SXM", dtypes=(*A100.dtypes, FP8))


def made_up(machine, *timed, dtype="bfloat16"):
    """Each of `timed` is (m, k, n, seconds)."""
    rows = tuple(Result(Case(Shape(m, k, n), dtype), seconds, 0.01, 10, 1.0, 0.001) for m, k, n, seconds in timed)
    transfers = tuple(map(Transfer, TransferKind, (10**9, 10**7, 4 * 10**7), [1e-3] * 3))
    return BenchRun(machine, "2000-01-01", len(rows), rows, (Baseline(dtype, "matmul", 5e-6, 1e14),), transfers, 1.0)


def throttled():
    """An H100 that loses a fifth of its rate, with one kernel and a note."""
    run = made_up(H100, (8192, 8192, 8192, 2 * 8192**3 / 800e12))
    relu = replace(run.rows[0], case=Case(Shape(16384, 1, 16384), "bfloat16", kernel=Kernel.RELU), seconds=4e-4)
    points = [
        Reading(1.0, 800e12, 1980.0, 300.0, 40.0),
        *(Reading(at, 640e12, 1500.0, 700.0, 70.0) for at in (2.0, 3.0)),
    ]
    machine = replace(H100, toolkit="13.0", driver="580.1")
    more = {"rows": (*run.rows, relu), "planned": 2, "planned_kernels": 1, "notes": ("Something else is here.",)}
    return replace(run, machine=machine, sustained=Sustained(run.rows[0].case, 3.0, tuple(points)), **more)

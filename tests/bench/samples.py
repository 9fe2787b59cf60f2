"""Runs for tests. Only RECORDED was measured; the times of `made_up` are round numbers for checking arithmetic."""

from dataclasses import replace
from pathlib import Path

from tensorscope.core.bench.plan import FP8, Case, Machine
from tensorscope.core.bench.results import Baseline, BenchRun, Result, Transfer
from tensorscope.core.bench.shapes import Shape

RECORDED = Path(__file__).with_name("cpu-run.json")
SCHEMA_1 = Path(__file__).with_name("schema-1.json")
CPU = Machine("cpu", "cpu", "Test CPU", None, 2, "2", ("float64", "float32", "float16", "bfloat16", FP8), True)
A100 = Machine("cuda:0", "cuda", "Test GPU", "A100 SXM 80GB", 2, "2", ("float32", "tf32", "bfloat16"), False)
H100 = replace(A100, rated_as="H100 SXM", dtypes=(*A100.dtypes, FP8))


def made_up(machine, *timed, dtype="bfloat16"):
    """Each of `timed` is (m, k, n, seconds)."""
    rows = tuple(Result(Case(Shape(m, k, n), dtype), seconds, 0.01, 10, 1.0, 0.001) for m, k, n, seconds in timed)
    transfers = Transfer("copy", 10**9, 1e-3), Transfer("pageable", 10**7, 1e-3), Transfer("pinned", 4 * 10**7, 1e-3)
    return BenchRun(machine, "2000-01-01", len(rows), rows, (Baseline(dtype, "matmul", 5e-6, 1e14),), transfers, 1.0)

"""Bench, held against independent timers."""

import os
import subprocess
import sys

import torch
from torch.utils.benchmark import Timer

from tensorscope.core.bench.plan import MATMUL, parse_plan
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.bench import RunBench

_NUMPY = """
import numpy, statistics, sys, timeit
side = int(sys.argv[1])
a, b, out = numpy.random.default_rng(0).standard_normal((3, side, side), dtype="float32")
print(statistics.median(timeit.repeat(lambda: numpy.matmul(a, b, out=out), number=1, repeat=120)[20:]))
"""


def multiplying(side=1024, rounds=5):
    """Ratios of fp32 rates, above 1 where ours is higher. Rounds alternate, and each timer's best median counts."""
    plain, best, by_torch, by_numpy = [], [], [], []
    operands = {name: torch.randn(side, side) for name in ("a", "b", "out")}
    timer = Timer("torch.mm(a, b, out=out)", globals=operands, num_threads=torch.get_num_threads())
    # NumPy gets its own process, so that its threads do not meet torch's, and its own choice of kernel.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS_")}
    for _ in range(rounds):
        run = answer(RunBench(parse_plan(str(side), "fp32", device="cpu", seconds="1.5")), Context())
        plain += [result.seconds for result in run.results if result.case.path == MATMUL]
        best += [result.seconds for result in run.results]
        by_torch.append(timer.blocked_autorange(min_run_time=0.6).median)
        by_numpy.append(float(subprocess.check_output([sys.executable, "-c", _NUMPY, str(side)], env=environment)))
    yield "fp32 matmul rate ÷ torch.utils.benchmark's", min(by_torch) / min(plain), "×", "0.95 to 1.05"
    yield "best fp32 matmul rate ÷ NumPy's", min(by_numpy) / min(best), "×", "at least 0.95"


def spending():
    """How the default run uses its time limit."""
    plan = parse_plan()
    run = answer(RunBench(plan), Context())
    yield "Bench's default run ÷ its time limit", run.elapsed / plan.seconds, "×", "0.9 to 1.05"
    quick = [result.samples for result in run.timed if result.seconds < 1e-3]
    yield "fewest samples of a row under 1 ms", min(quick), "", "at least 10"


PARTS = (multiplying, spending)

"""Sums that leap ahead must equal sums that are made one addition at a time."""

import random
from fractions import Fraction

import pytest
import torch

from tensorscope.core.formats import codec, find_format
from tensorscope.core.formats.accumulate import SUMMING_FORMATS, Sum, accumulate


@pytest.mark.parametrize("name", ["float64", "float32", "float16", "bfloat16"])
def test_totals_equal_a_loop_in_torch(name):
    rng, fmt, times = random.Random(0), find_format(name), 1500
    starts = [rng.choice([0, 1, -3, 250, 2040, 60_000, 1e-6]) for _ in range(60)]
    steps = [
        rng.choice([-1, 1]) * rng.choice([1, 1.5, 3, 0.1, rng.random()]) * 2.0 ** rng.randint(-24, 5) for _ in starts
    ]
    total, step = (
        torch.tensor([codec.nearest(fmt, n) for n in ns], dtype=getattr(torch, name)) for ns in (starts, steps)
    )
    history = torch.stack([total := total + step for _ in range(times)]).T.tolist()
    for start, one, totals in zip(starts, steps, history, strict=True):
        run = accumulate(fmt, Sum(Fraction(start), Fraction(one), times))
        assert [run.total_after(done + 1) for done in range(49, times, 50)] == totals[49::50]


@pytest.mark.parametrize("fmt", [fmt for fmt in SUMMING_FORMATS if fmt.bits <= 8], ids=lambda fmt: fmt.name)
def test_small_formats_equal_a_plain_loop(fmt):
    for start, step in ((0, 1), (5, -0.5), (-6, 0.75), (200, 32), (0, 0.002)):
        total = codec.nearest(fmt, start)
        for _ in range(60):
            total = codec.nearest(fmt, total + codec.nearest(fmt, step))
        assert repr(accumulate(fmt, Sum(Fraction(start), Fraction(step), 60)).total + 0) == repr(total + 0)


def test_a_narrow_step_in_a_wide_total_equals_a_loop_in_torch():
    total, step = torch.zeros(()), torch.tensor(0.1, dtype=torch.bfloat16)
    for _ in range(3000):
        total += step
    wide, narrow = (accumulate(find_format("bf16"), Sum.parse("0", "0.1", "3000", into)) for into in ("fp32", ""))
    assert (wide.total, wide.stalled) == (total.item(), False)
    assert (narrow.total, narrow.stalled) == (32, True)


def test_counting_stalls_at_the_largest_gapless_integer():
    runs = [accumulate(find_format(name), Sum.parse("0", "1", "1e18")) for name in ("bf16", "fp16", "fp32", "fp64")]
    assert [(run.total, run.additions, run.stalled) for run in runs] == [(2**n, 2**n, True) for n in (8, 11, 24, 53)]

"""Set up one product with random operands, and check what it gives."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F

from tensorscope.core.bench.plan import TUNED, Case
from tensorscope.engine.bench.internals import scaled_mm

# About ten times the usual error. That of fp32 is below what TF32 gives, which would otherwise pass for it.
_TOLERANCES = {"fp64": 1e-12, "fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 5e-2, "fp8": 5e-2}
_LONGEST_USUAL_SUM = 32768
_CHECKED_LINES = 8


@dataclass(frozen=True)
class Product:
    a: torch.Tensor
    b: torch.Tensor
    multiply: Callable[[], torch.Tensor]

    def error_of(self, result: torch.Tensor) -> float:
        """Compare a grid of elements with float64 on the CPU, relative to the size of a typical one."""
        a, b, got = (whole[-1] if whole.ndim == 3 else whole for whole in (self.a, self.b, result.to_dense()))
        rows, columns = (slice(None, None, math.ceil(side / _CHECKED_LINES)) for side in got.shape)
        a, b, got = (part.cpu().double() for part in (a[rows], b[:, columns], got[rows, columns]))
        typical = float(a.square().sum() * b.square().sum() / len(b)) ** 0.5
        # A floor, since a lone product of two small numbers may underflow without being wrong.
        return float(torch.dist(got, a @ b)) / max(typical, 0.1)


def tolerance(case: Case) -> float:
    return _TOLERANCES[case.rating] * max(1.0, math.sqrt(case.shape.k / _LONGEST_USUAL_SUM))


def memory_needed(case: Case, on_cpu: bool) -> int:
    shape = case.shape
    elements = shape.batch * ((shape.m + shape.n) * shape.k + shape.m * shape.n)
    checked = (min(shape.m, _CHECKED_LINES) + min(shape.n, _CHECKED_LINES)) * shape.k * 16
    # oneDNN has its own copies, fp8 is drawn in float32, and a CPU may widen the narrow dtypes as it works.
    copies = 2 if case.path == TUNED else case.rating == "fp8" or (on_cpu and case.rating in ("fp16", "bf16"))
    return case.nbytes + copies * elements * 4 + checked


@contextmanager
def prepared(case: Case, device: torch.device) -> Iterator[Product]:
    """torch's settings are as the case needs them inside, and as they were afterwards."""
    shape = case.shape
    dtype = torch.float32 if case.dtype == "tf32" else getattr(torch, case.dtype)
    batch = (shape.batch,) if shape.batch > 1 else ()
    a = _random((*batch, shape.m, shape.k), dtype, device)
    if case.layout == "transposed":
        b = _random((*batch, shape.n, shape.k), dtype, device).mT
    else:
        b = _random((*batch, shape.k, shape.n), dtype, device)
    with ExitStack() as settings:
        settings.enter_context(_fp32_precision("tf32" if case.dtype == "tf32" else "ieee"))
        if case.path == TUNED:
            settings.enter_context(_all_threads())
            multiply = partial(F.linear, a.to_mkldnn(), b.t().to_mkldnn())
        elif case.rating == "fp8":
            out = torch.zeros(shape.m, shape.n, dtype=torch.bfloat16, device=device)
            multiply = partial(scaled_mm, a, b, torch.ones((), dtype=torch.float32, device=device), out)
        else:
            out = torch.zeros(*batch, shape.m, shape.n, dtype=dtype, device=device)
            multiply = partial(torch.bmm if batch else torch.mm, a, b, out=out)
        yield Product(a, b, multiply)


def _random(size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Zeros and ones would run faster, because fewer transistors switch. `randn` has no fp8."""
    return torch.randn(size, dtype=dtype if dtype.itemsize > 1 else torch.float32, device=device).to(dtype)


@contextmanager
def _fp32_precision(mode: str) -> Iterator[None]:
    # Only this switch: torch raises when it is mixed with the older `allow_tf32`.
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, mode
    try:
        yield
    finally:
        matmul.fp32_precision = before


@contextmanager
def _all_threads() -> Iterator[None]:
    before = torch.get_num_threads()
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or before
    # Setting the count also turns off MKL's own choice of threads, so leave it alone where possible.
    if usable == before:
        yield
        return
    torch.set_num_threads(usable)
    try:
        yield
    finally:
        torch.set_num_threads(before)

"""Set up one product or kernel with random operands, and check what it gives."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from tensorscope.core.bench.kinds import Kernel
from tensorscope.core.bench.plan import TUNED, Case
from tensorscope.engine.bench.internals import scaled_mm
from tensorscope.engine.devices import restoring_tf32

# About ten times the usual error. That of fp32 is below what TF32 gives, which would otherwise pass for it.
_TOLERANCES = {"fp64": 1e-12, "fp32": 1e-4, "tf32": 1e-2, "fp16": 2e-2, "bf16": 5e-2, "fp8": 5e-2}
_LONGEST_USUAL_SUM = 32768
_CHECKED_LINES = 8
_KERNELS: dict[Kernel, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    Kernel.COPY: lambda x, vector, out: out.copy_(x),
    # This is what relu calls, and it has an `out=`.
    Kernel.RELU: lambda x, vector, out: torch.clamp_min(x, 0, out=out),
    Kernel.GELU: lambda x, vector, out: torch.ops.aten.gelu.out(x, out=out),
    Kernel.SOFTMAX: lambda x, vector, out: torch.softmax(x, 1, out=out),
    Kernel.SUM: lambda x, vector, out: torch.sum(x, 1, out=out),
    Kernel.MATVEC: lambda x, vector, out: torch.mv(x, vector, out=out),
}


@dataclass(frozen=True)
class Workload:
    """For a kernel, `a` is its tensor and `b` a vector, which only matvec reads."""

    a: Tensor
    b: Tensor
    call: Callable[[], Tensor]
    kernel: Kernel | None = None

    def error_of(self, result: Tensor) -> float:
        """Compare some elements with float64 on the CPU, relative to the size of a typical one."""
        a, b, got = (whole[-1] if whole.ndim == 3 else whole for whole in (self.a, self.b, result.to_dense()))
        rows, columns = (slice(None, None, math.ceil(side / _CHECKED_LINES)) for side in (len(got), got.shape[-1]))
        if self.kernel:
            a, b, got = (part.cpu().double() for part in (a[rows], b, got[rows]))
            expected = _KERNELS[self.kernel](a, b, torch.empty_like(got))
            typical = max(float(expected.norm()), float(a.norm()) if got.ndim == 1 else 0)
        else:
            a, b, got = (part.cpu().double() for part in (a[rows], b[:, columns], got[rows, columns]))
            expected, typical = a @ b, float(a.square().sum() * b.square().sum() / len(b)) ** 0.5
        # A floor, since a lone product of two small numbers may underflow without being wrong.
        return float(torch.dist(got, expected)) / max(typical, 0.1)


def tolerance(case: Case) -> float:
    summed = case.shape.n if case.kernel else case.shape.k
    return _TOLERANCES[case.rating] * max(1.0, math.sqrt(summed / _LONGEST_USUAL_SUM))


def memory_needed(case: Case, on_cpu: bool) -> int:
    shape = case.shape
    if case.kernel:
        return case.nbytes + min(case.tensor[0], _CHECKED_LINES) * shape.n * 32
    elements = shape.batch * ((shape.m + shape.n) * shape.k + shape.m * shape.n)
    checked = (min(shape.m, _CHECKED_LINES) + min(shape.n, _CHECKED_LINES)) * shape.k * 16
    # oneDNN has its own copies, fp8 is drawn in float32, and a CPU may widen the narrow dtypes as it works.
    copies = 2 if case.path == TUNED else case.rating == "fp8" or (on_cpu and case.rating in ("fp16", "bf16"))
    return case.nbytes + copies * elements * 4 + checked


def prepared(case: Case, device: torch.device) -> AbstractContextManager[Workload]:
    """torch's settings are as the case needs them inside, and as they were afterwards."""
    dtype = torch.float32 if case.dtype == "tf32" else getattr(torch, case.dtype)
    if case.kernel is None:
        return _product(case, dtype, device)
    x, vector = _random(case.tensor, dtype, device), _random((case.shape.n,), dtype, device)
    out = x.new_zeros(len(x) if case.kernel in (Kernel.SUM, Kernel.MATVEC) else x.shape)
    return nullcontext(Workload(x, vector, partial(_KERNELS[case.kernel], x, vector, out), case.kernel))


@contextmanager
def _product(case: Case, dtype: torch.dtype, device: torch.device) -> Iterator[Workload]:
    shape = case.shape
    batch = (shape.batch,) if shape.batch > 1 else ()
    a = _random((*batch, shape.m, shape.k), dtype, device)
    if case.layout == "transposed":
        b = _random((*batch, shape.n, shape.k), dtype, device).mT
    else:
        b = _random((*batch, shape.k, shape.n), dtype, device)
    with restoring_tf32(), _all_threads() if case.path == TUNED else nullcontext():
        # This switch also sets `fp32_precision`, so the two cannot contradict each other, which torch refuses.
        torch.backends.cuda.matmul.allow_tf32 = case.dtype == "tf32"
        if case.path == TUNED:
            multiply = partial(F.linear, a.to_mkldnn(), b.t().to_mkldnn())
        elif case.rating == "fp8":
            out = torch.zeros(shape.m, shape.n, dtype=torch.bfloat16, device=device)
            multiply = partial(scaled_mm, a, b, torch.ones((), dtype=torch.float32, device=device), out)
        else:
            out = torch.zeros(*batch, shape.m, shape.n, dtype=dtype, device=device)
            multiply = partial(torch.bmm if batch else torch.mm, a, b, out=out)
        yield Workload(a, b, multiply)


def _random(size: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Zeros and ones would run faster, because fewer transistors switch. `randn` has no fp8."""
    return torch.randn(size, dtype=dtype if dtype.itemsize > 1 else torch.float32, device=device).to(dtype)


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

"""A step's FLOP/s and MFU, for the formats that really ran. Train rates its steps here too."""

from collections.abc import Mapping
from functools import cache, partial
from time import perf_counter

import torch

from tensorscope.core.mfu import utilization
from tensorscope.core.text.units import flop_rate
from tensorscope.engine.bench.timing import Timer
from tensorscope.engine.devices import Device, pick_device
from tensorscope.engine.observe import torch_private
from tensorscope.protocol.trace import StepSpeed

_DTYPES = {"fp64": torch.double, "fp32": torch.float, "tf32": torch.float, "bf16": torch.bfloat16, "fp16": torch.half}
_SIDES = (256, 512, 1024, 2048, 4096)
_LONG_ENOUGH, _SPAN = 0.005, 0.01
_OVER_PROBE = "An MFU over 100 % means that the step's kernels beat the square matmul that was timed for comparison."


def step_speed(
    flops: Mapping[str, int], seconds: float, samples: int, device: Device, watched: bool = False, probe: bool = True
) -> StepSpeed:
    """`flops` are a step's, by rating. With `probe`, a device without a rated peak is held against its own matmul."""
    rate, rating = sum(flops.values()) / seconds, max(flops, key=flops.__getitem__, default="fp32")
    speed = partial(StepSpeed, seconds, samples, watched, rate, rating)
    if device.gpu and (used := utilization(flops, seconds, device.gpu)):
        return speed(used.mfu, None, f"the {device.gpu.name}'s {used.peak_in_words}", used.over_peak)
    if not (probe and rate and rating in _DTYPES):
        return speed(None, None, "", "")
    best = _matmul_rate(str(device.torch), rating, torch.get_num_threads())
    basis = f"the {rating} matmul rate measured here, {flop_rate(best)}"
    return speed(None, rate / best, basis, _OVER_PROBE if rate > best else "")


@cache
def _matmul_rate(where: str, rating: str, threads: int) -> float:
    """The best of a few square matmuls, which grow until one takes long enough to trust."""
    device, best = pick_device(where), 0.0
    with torch_private.without_modes():
        timer = Timer(device)
        for side in _SIDES:
            # Random values would move the generator of the code that was traced.
            a = torch.ones(side, side, dtype=_DTYPES[rating], device=device.torch)
            work = partial(torch.mm, a, a, out=torch.empty_like(a))
            (first,), until = timer.calls(work, 1), perf_counter() + _SPAN
            fastest = min(timer.sample(work, first, until, until + 10 * _SPAN))
            best = max(best, 2 * side**3 / fastest)
            if fastest > _LONG_ENOUGH:
                break
    return best

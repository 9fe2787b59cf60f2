"""Warm up, then take samples for a span of time."""

import statistics
from collections.abc import Sequence
from time import perf_counter

import torch

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.engine.devices import Device, Work

FEWEST_SAMPLES, _ENOUGH_SAMPLES = 3, 10
FLUSH_BYTES = 256 * 2**20
_LONG_CALL, _LONGEST_BATCH, _SHORTEST_SPAN = 0.05, 0.1, 0.01
_SHORTEST_HOST_SAMPLE = 50e-6
_LONGEST_WARM_UP, _LONGEST_HOST_SPAN = 0.1, 2.0
# Under a long load a GPU lowers its clock to stay within its power limit. These spans are do_bench's.
_GPU_WARM_UP, _GPU_SPAN = 0.025, 0.1
# A shorter call draws little power, since most of its burst goes into emptying the cache.
_LIGHT_CALL = 50e-6


class Timer:
    def __init__(self, device: Device) -> None:
        self.device = device
        self._has_events = device.kind.has_events
        nbytes = min(FLUSH_BYTES, device.free_memory() // 4) if self._has_events else 0
        self._scratch = torch.empty(nbytes // 4, dtype=torch.int32, device=device.torch)

    def calls(self, work: Work, count: int) -> list[float]:
        """On a GPU, each call starts with a cold cache."""
        return self.device.time(work, count, self._scratch.zero_) if self._has_events else self.device.time(work, count)

    def sample(self, work: Work, first: float, until: float, deadline: float) -> list[float]:
        """Seconds per call. Goes past `until` only to get a few samples, and past `deadline` only to get one."""
        # A long call has been warmed by its first run, unless that was long only because it loaded a library.
        samples = self.calls(work, 1) if first > _LONG_CALL else []
        if samples and samples[0] > first / 4:
            each = samples[0]
        else:
            samples, each = [], self._warm_up(work, (until - perf_counter()) / (4 if self._has_events else 10))
            until = min(deadline, max(until, perf_counter() + _SHORTEST_SPAN))
        longest = _GPU_SPAN if self._has_events else _LONGEST_HOST_SPAN
        until = min(until, perf_counter() + max(longest, _ENOUGH_SAMPLES * each))
        # Reading the host's clock would be a visible part of a call that takes a microsecond.
        repeats = max(1, int(_SHORTEST_HOST_SAMPLE / each)) if self.device.kind is DeviceKind.CPU else 1
        block, pace = repeated(work, repeats), each * repeats
        while True:
            start = perf_counter()
            if samples and start + pace > (until if len(samples) >= FEWEST_SAMPLES else deadline):
                return samples
            count = max(1, int(min(until - start, _LONGEST_BATCH) / pace / 2))
            samples += [seconds / repeats for seconds in self.calls(block, count)]
            pace = (perf_counter() - start) / count

    def cooling(self, call: float) -> float:
        """How long to idle before another burst of calls this long, so that bursts do not add up to a lasting load."""
        return _GPU_WARM_UP + _GPU_SPAN if self._has_events and call > _LIGHT_CALL else 0.0

    def _warm_up(self, work: Work, span: float) -> float:
        """Gives the least wall time of a call."""
        end, walls = perf_counter() + min(span, _GPU_WARM_UP if self._has_events else _LONGEST_WARM_UP), list[float]()
        while (start := perf_counter()) < end or not walls:
            self.calls(work, 1)
            walls.append(perf_counter() - start)
        return min(walls)


def repeated(work: Work, times: int) -> Work:
    def block() -> None:
        for _ in range(times):
            work()

    return work if times == 1 else block


def spread(samples: Sequence[float]) -> float:
    if len(samples) < 2:
        return 0.0
    lower, median, upper = statistics.quantiles(samples, n=4, method="inclusive")
    return (upper - lower) / 2 / median

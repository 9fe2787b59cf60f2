"""Repeat one product without a pause, to see whether the device keeps up its rate."""

from collections.abc import Generator
from time import perf_counter

from tensorscope.core.bench.results import Reading, Result
from tensorscope.engine.bench.sensors import Sensors
from tensorscope.engine.bench.timing import repeated
from tensorscope.engine.bench.workloads import prepared
from tensorscope.engine.devices import Device

_MOST_POINTS, _FEWEST_POINTS = 200, 8
_USUAL_INTERVAL = 0.1
# An interrupt has to wait for the work that is queued.
_LONGEST_QUEUE = 0.25
_UNTIMED_SECONDS = 0.02


def sustain(result: Result, seconds: float, device: Device, sensors: Sensors) -> Generator[Reading, None, None]:
    """The cache is not emptied between calls, as it would not be in a real loop."""
    interval = max(seconds / _MOST_POINTS, min(_USUAL_INTERVAL, seconds / _FEWEST_POINTS))
    with prepared(result.case, device.torch) as work:
        device.time(work.call)
        start, each, at = perf_counter(), result.seconds, 0.0
        while at < seconds:
            calls, busy = 0, 0.0
            while not calls or busy + each < interval:
                count = max(1, round(min(interval - busy, _LONGEST_QUEUE) / each))
                (took,) = device.time(repeated(work.call, count))
                calls, busy, each = calls + count, busy + took, took / count
            at = perf_counter() - start
            if device.kind.has_events:
                # This keeps the card at work while its sensors are read and the point is sent.
                repeated(work.call, max(1, round(_UNTIMED_SECONDS / each)))()
            yield Reading(at, calls * result.case.flops / busy, *sensors.read())
        device.synchronize()

"""Work through a plan within its time limit."""

import math
import statistics
from contextlib import suppress
from dataclasses import replace
from datetime import date
from time import perf_counter, sleep

import torch

from tensorscope.core.bench.plan import BenchPlan, Case, why_unsupported
from tensorscope.core.bench.results import BenchRun, Result, Row, Skipped
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.engine.bench.contention import Contention
from tensorscope.engine.bench.machine import describe
from tensorscope.engine.bench.probes import Cost, Probes
from tensorscope.engine.bench.products import memory_needed, prepared, tolerance
from tensorscope.engine.bench.timing import Timer, spread
from tensorscope.engine.bench.transfers import measure_transfers
from tensorscope.engine.devices import Device
from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.bench import BenchProgress

_USABLE_MEMORY = 0.8
_SAMPLED_PART = 0.9
_MOST_SHARES = 4
_RESTS_APART = 7
_ADVICE = "raise the time limit"


class Runner:
    def __init__(self, plan: BenchPlan, device: Device) -> None:
        self._plan, self._device = plan, device
        self._machine = describe(device)
        # Before the clock starts, since its first tensor makes CUDA set itself up.
        self._timer = Timer(device)
        self._probes = Probes(self._timer)
        self._start = perf_counter()
        self._deadline = self._start + plan.seconds

    def run(self, progress: OnProgress, rest: float = 0.0) -> BenchRun:
        cases = self._plan.cases(self._machine)
        refusals = [self._why_not(case) for case in cases]
        # A larger product gets more of the time, though far less than in proportion.
        weights = [0 if refusal else case.shape.flops**0.25 for case, refusal in zip(cases, refusals, strict=True)]
        run = BenchRun(self._machine, date.today().isoformat(), len(cases))
        rest, drawn = rest * self._machine.is_cpu, -math.inf

        def report(index: int, case: Case | None) -> None:
            nonlocal drawn
            now = perf_counter()
            fraction = max(sum(weights[:index]) / (sum(weights) or 1), (now - self._start) / self._plan.seconds)
            ahead = weights[index] / (sum(weights[index:]) or 1) * (self._deadline - now)
            draw = max(now - drawn, ahead) >= _RESTS_APART * rest
            progress(BenchProgress(run, min(fraction, 1), case, draw))
            if draw:
                drawn = now
                sleep(min(rest, self._plan.seconds / 50))

        report(0, None)
        run = replace(run, transfers=measure_transfers(self._device, self._plan.seconds))
        for index, (case, refusal) in enumerate(zip(cases, refusals, strict=True)):
            report(index, case)
            row = Skipped(case, refusal) if refusal else self._attempt(case, weights[index] / sum(weights[index:]))
            if isinstance(row, Result) and not any((b.dtype, b.path) == (case.dtype, case.path) for b in run.baselines):
                with suppress(RuntimeError):
                    run = replace(run, baselines=(*run.baselines, self._probes.baseline(case)))
            run = replace(run, rows=(*run.rows, row), elapsed=perf_counter() - self._start)
        return run

    def _why_not(self, case: Case) -> str | None:
        if unsupported := why_unsupported(case, self._machine):
            return unsupported
        needed, free = memory_needed(case, self._machine.is_cpu), self._device.free_memory()
        if needed > _USABLE_MEMORY * free:
            return f"too large: needs {units.size(needed / _USABLE_MEMORY)} of memory; {units.size(free)} is free"
        return None

    def _attempt(self, case: Case, part: float) -> Row:
        """`part` is this case's part of the time that is left. It may take some from the others, but not all."""
        start = perf_counter()
        left = self._deadline - start
        if left <= 0:
            return Skipped(
                case, f"the time limit of {units.duration(self._plan.seconds)} was reached", out_of_time=True
            )
        share = part * left
        allowance = max(share, min(_MOST_SHARES * share, left / 2), left / 10)
        try:
            cost = self._probes.estimate(case, allowance)
            if cost.total > min(allowance, self._deadline - perf_counter()):
                return Skipped(case, _too_slow(cost), out_of_time=True)
            return self._measure(case, cost, until=start + _SAMPLED_PART * share)
        except torch.OutOfMemoryError:
            return Skipped(case, "too large: the device ran out of memory")
        except RuntimeError as error:
            return Skipped(case, "torch refused it: " + clip(str(error).strip().partition("\n")[0], 160))

    def _measure(self, case: Case, estimate: Cost, until: float) -> Row:
        start = perf_counter()
        with prepared(case, self._device.torch) as product:
            self._device.synchronize()
            setup, outputs = perf_counter() - start, list[torch.Tensor]()
            (first,) = self._timer.calls(lambda: outputs.append(product.multiply()), 1)
            error = product.error_of(outputs.pop())
            if not error <= tolerance(case):
                return Skipped(case, f"wrong product: it is off by {units.percent(error)} from the same in float64")
            # A product too small to need an estimate has a slow first call only because a library loads.
            if estimate.call and perf_counter() + first > self._deadline:
                return Skipped(
                    case, f"too slow: the first call took {units.duration(first)}; {_ADVICE}", out_of_time=True
                )
            contention = Contention()
            samples = self._timer.sample(product.multiply, first, until, self._deadline)
            disturbed = self._machine.is_cpu and contention.seen()
        self._probes.known[case] = Cost(setup, min(samples), disturbed)
        return Result(case, statistics.median(samples), spread(samples), len(samples), first, error, disturbed)


def _too_slow(cost: Cost) -> str:
    if cost.disturbed:
        return f"too slow while other programs use the CPU; wait for them, or {_ADVICE}"
    if cost.setup > cost.total / 2:
        return f"too slow: about {units.duration(cost.setup, 2)} to fill the operands; {_ADVICE}"
    return f"too slow: about {units.duration(cost.call, 2)} a call; {_ADVICE}"

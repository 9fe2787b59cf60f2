"""Work through a plan within its time limit."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import date
from time import perf_counter, sleep

import torch

from tensorscope.core.bench.plan import BenchPlan, Case, why_unsupported
from tensorscope.core.bench.results import BenchRun, Reading, Result, Row, Skipped, Sustained
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.engine.bench.contention import Contention
from tensorscope.engine.bench.machine import describe
from tensorscope.engine.bench.probes import Cost, Probes
from tensorscope.engine.bench.sensors import Sensors, other_users
from tensorscope.engine.bench.sustain import sustain
from tensorscope.engine.bench.timing import Timer, spread
from tensorscope.engine.bench.transfers import measure_transfer, transfer_kinds
from tensorscope.engine.bench.workloads import memory_needed, prepared, tolerance
from tensorscope.engine.devices import Device
from tensorscope.protocol.base import OnProgress
from tensorscope.protocol.bench import BenchProgress, BenchStage

_USABLE_MEMORY = 0.8
_SAMPLED_PART = 0.9
_MOST_SHARES = 4
_ENOUGH_SECONDS = 2.0
"""A row that has had this much of the time gets no further turn."""
_SHORTEST_TURN = 0.02
_RESTS_APART = 7
_ADVICE = "raise the time limit"


class Runner:
    """Each row gets a turn, within its share of the limit. Time that is left over goes into further turns."""

    def __init__(self, plan: BenchPlan, device: Device, progress: OnProgress, rest: float = 0.0) -> None:
        self._plan, self._device, self._progress = plan, device, progress
        self._machine = machine = describe(device)
        self._cases = plan.cases(machine)
        self._run = BenchRun(
            machine,
            date.today().isoformat(),
            len(self._cases),
            planned_kernels=sum(bool(case.kernel) for case in self._cases),
            notes=tuple(filter(None, [machine.note, other_users(device)])),
        )
        self._rows: dict[Case, Row] = {}
        self._samples: dict[Case, list[float]] = defaultdict(list)
        self._disturbed_samples: Counter[Case] = Counter()
        self._spent: dict[Case, float] = defaultdict(float)
        self._rest, self._drawn = rest if machine.is_cpu else 0, -math.inf
        # Before the clock starts, since its first tensor makes CUDA set itself up.
        self._timer = Timer(device)
        self._probes = Probes(self._timer)
        if machine.kind.has_events:
            self._load_libraries()
        self._start = perf_counter()
        self._deadline = self._start + plan.seconds

    def run(self) -> BenchRun:
        self._report(BenchStage.MEMORY, 0, None)
        for kind in transfer_kinds(self._device):
            with self._noting_failure(f"The speed of a {kind} transfer"):
                transfer = measure_transfer(self._device, kind, self._plan.seconds)
                self._run = replace(self._run, transfers=(*self._run.transfers, transfer))
        self._first_turns()
        self._second_chances()
        while self._further_turns():
            pass
        if self._plan.sustain:
            self._sustain()
        return self._run

    def _load_libraries(self) -> None:
        """From a cold disk, cuBLAS can take several seconds of the limit."""
        for case in {case.dtype: case for case in self._cases if not why_unsupported(case, self._machine)}.values():
            with self._noting_failure(f"A first product in {case.series}"):
                self._probes.overhead(case)

    @property
    def _left(self) -> float:
        return self._deadline - perf_counter()

    def _first_turns(self) -> None:
        # The kernels go first, so that slow products cannot leave the roofline without its left side.
        cases = sorted(self._cases, key=lambda case: not case.kernel)
        refusals = [self._why_not(case) for case in cases]
        weights = [0 if refusal else _weight(case) for case, refusal in zip(cases, refusals, strict=True)]
        for index, (case, refusal) in enumerate(zip(cases, refusals, strict=True)):
            part = weights[index] / (sum(weights[index:]) or 1)
            self._report(BenchStage.ROWS, self._time_used, case, ahead=part * self._left)
            if refusal:
                self._keep(Skipped(case, refusal))
            else:
                # A row may take some time from the others, but not all.
                share, left = part * self._left, self._left
                self._turn(case, share, allowance=max(share, min(_MOST_SHARES * share, left / 2), left / 10))

    def _second_chances(self) -> None:
        """A row that was too slow for its share may fit in what the others have left."""
        for row in self._run.rows:
            if isinstance(row, Skipped) and row.out_of_time and self._left > _SHORTEST_TURN:
                self._report(BenchStage.MORE_SAMPLES, self._time_used, row.case)
                self._turn(row.case, share=0, allowance=_SAMPLED_PART * self._left)

    def _further_turns(self) -> bool:
        """One more for each row that wants it and fits, those with the fewest samples first. False if none did."""
        timed = sorted(self._run.timed, key=lambda result: result.samples)
        wanting = [result.case for result in timed if self._spent[result.case] < _ENOUGH_SECONDS]
        taken = False
        for index, case in enumerate(wanting):
            cost = self._probes.known[case]
            cooling = self._timer.cooling(cost.call)
            if cost.total + cooling + _SHORTEST_TURN < self._left / 2:
                share = min(self._left / (len(wanting) - index), _ENOUGH_SECONDS)
                self._report(BenchStage.MORE_SAMPLES, self._time_used, case, ahead=share)
                sleep(cooling)
                self._spent[case] += cooling
                self._turn(case, max(share, _SHORTEST_TURN), allowance=self._left)
                taken = True
        return taken

    def _sustain(self) -> None:
        best, seconds, sensors = self._run.fastest, self._plan.sustain, Sensors(self._device)
        if best is None:
            self._note("There was no sustained run, since no product was timed.")
            return
        points: tuple[Reading, ...] = ()
        with self._noting_failure("The sustained rate"), closing(sustain(best, seconds, self._device, sensors)) as each:
            for point in each:
                points += (point,)
                self._run = replace(self._run, sustained=Sustained(best.case, seconds, points))
                self._note(sensors.failure)
                self._report(BenchStage.SUSTAIN, point.at / seconds, best.case)

    def _why_not(self, case: Case) -> str | None:
        if unsupported := why_unsupported(case, self._machine):
            return unsupported
        needed, free = memory_needed(case, self._machine.is_cpu), self._device.free_memory()
        if needed > _USABLE_MEMORY * free:
            return f"too large: needs {units.size(needed / _USABLE_MEMORY)} of memory; {units.size(free)} is free"
        return None

    def _turn(self, case: Case, share: float, allowance: float) -> None:
        """Sample for `share` seconds, unless the fewest samples would take over `allowance`."""
        start, earlier = perf_counter(), self._rows.get(case)
        row = self._attempt(case, start + _SAMPLED_PART * share, allowance)
        self._spent[case] += perf_counter() - start
        if isinstance(earlier, Result) and isinstance(row, Skipped):
            self._spent[case] = math.inf
            self._note("" if row.out_of_time else f"A later turn of one row failed ({row.reason}).")
            return
        if isinstance(row, Result) and not any(
            (b.dtype, b.path) == (case.dtype, case.path) for b in self._run.baselines
        ):
            with self._noting_failure(f"The roof for {case.series}"):
                self._run = replace(self._run, baselines=(*self._run.baselines, self._probes.baseline(case)))
        self._keep(row)

    def _attempt(self, case: Case, until: float, allowance: float) -> Row:
        if self._left <= 0:
            reason = f"the time limit of {units.duration(self._plan.seconds)} was reached"
            return Skipped(case, reason, out_of_time=True)
        try:
            cost = self._probes.known[case] if self._samples[case] else self._probes.estimate(case, allowance)
            if cost.total > min(allowance, self._left):
                return Skipped(case, _too_slow(cost), out_of_time=True)
            return self._measure(case, cost, until)
        except torch.OutOfMemoryError:
            return Skipped(case, "too large: the device ran out of memory")
        except RuntimeError as error:
            return Skipped(case, f"torch refused it: {_first_line(error)}")

    def _measure(self, case: Case, estimate: Cost, until: float) -> Row:
        """The result covers the samples of all of this case's turns."""
        start = perf_counter()
        with prepared(case, self._device.torch) as work:
            self._device.synchronize()
            setup, outputs = perf_counter() - start, list[torch.Tensor]()
            (first,) = self._timer.calls(lambda: outputs.append(work.call()), 1)
            error = work.error_of(outputs.pop())
            if not error <= tolerance(case):
                return Skipped(case, f"wrong result: it is off by {units.percent(error)} from the same in float64")
            # A product too small to need an estimate has a slow first call only because a library loads.
            if estimate.call and first > self._left:
                reason = f"too slow: the first call took {units.duration(first)}; {_ADVICE}"
                return Skipped(case, reason, out_of_time=True)
            contention = Contention()
            fresh = self._timer.sample(work.call, first, until, self._deadline)
            busy = self._machine.is_cpu and contention.seen()
        self._probes.known[case] = Cost(setup, min(fresh), busy)
        samples = self._samples[case]
        samples += fresh
        self._disturbed_samples[case] += len(fresh) if busy else 0
        if isinstance(earlier := self._rows.get(case), Result):
            first = earlier.first_seconds
        # Fewer than a quarter move neither the median nor the spread by much.
        disturbed = self._disturbed_samples[case] > len(samples) / 4
        return Result(case, statistics.median(samples), spread(samples), len(samples), first, error, disturbed)

    def _keep(self, row: Row) -> None:
        self._rows[row.case] = row
        rows = tuple(self._rows[case] for case in self._cases if case in self._rows)
        self._run = replace(self._run, rows=rows, elapsed=perf_counter() - self._start)

    def _note(self, sentence: str) -> None:
        if sentence and sentence not in self._run.notes:
            self._run = replace(self._run, notes=(*self._run.notes, sentence))

    @contextmanager
    def _noting_failure(self, what: str) -> Iterator[None]:
        """The rest of the run is still worth having."""
        try:
            yield
        except RuntimeError as error:
            self._note(f"{what} could not be measured: {_first_line(error)}")

    @property
    def _time_used(self) -> float:
        return (perf_counter() - self._start) / self._plan.seconds

    def _report(self, stage: BenchStage, fraction: float, case: Case | None, ahead: float = 0.0) -> None:
        """`ahead` is how long the next update will be in coming."""
        now = perf_counter()
        draw = max(now - self._drawn, ahead) >= _RESTS_APART * self._rest
        self._progress(BenchProgress(self._run, stage, min(fraction, 1), case, draw))
        if draw and self._rest:
            self._drawn = now
            sleep(min(self._rest, self._plan.seconds / 50))


def _weight(case: Case) -> float:
    """A larger case gets more of the time, though far less than in proportion. A byte costs about 30 FLOPs."""
    return math.sqrt(math.sqrt(max(case.flops, 30 * case.nbytes)))


def _first_line(error: RuntimeError) -> str:
    return clip(str(error).strip().partition("\n")[0], 160)


def _too_slow(cost: Cost) -> str:
    if cost.disturbed:
        return f"too slow while other programs use the CPU; wait for them, or {_ADVICE}"
    if cost.setup > cost.total / 2:
        return f"too slow: about {units.duration(cost.setup, 2)} to fill the operands; {_ADVICE}"
    return f"too slow: about {units.duration(cost.call, 2)} a call; {_ADVICE}"

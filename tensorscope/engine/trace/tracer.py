"""Everything that a trace watches for, behind one observer."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from torch.optim import Optimizer

from tensorscope.core.kinds import WarningKind
from tensorscope.core.text.units import size
from tensorscope.core.train.trace_options import TraceOptions
from tensorscope.engine.devices import pick_device
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.fake import FakeRun, fake_mode
from tensorscope.engine.observe.ledger import Allocations
from tensorscope.engine.observe.lost_writes import LostWrites
from tensorscope.engine.observe.mode import Observer, note_bug
from tensorscope.engine.trace import failures
from tensorscope.engine.trace.compute import FlopCounts
from tensorscope.engine.trace.copies import Copies
from tensorscope.engine.trace.first_non_finite import FirstNonFinite
from tensorscope.engine.trace.growth import TracedAllocation
from tensorscope.engine.trace.memory import MemoryByLine
from tensorscope.engine.trace.peak import AllocatorPeaks, judged, memory_findings
from tensorscope.engine.trace.speed import step_speed
from tensorscope.engine.trace.steps import StepClock, StepCounter, StepsDone, optimizer_hooks
from tensorscope.engine.trace.totals import LineTotals
from tensorscope.protocol.trace import Findings, StepSpeed

_COMPILED = (
    "torch.compile was used. The memory, FLOPs and copies of its fused kernels are not seen; "
    "to see them as eager code makes them, run with TORCHDYNAMO_DISABLE=1."
)


class Tracer:
    """Enter `observer`, once, around the code to trace."""

    def __init__(self, options: TraceOptions | None = None) -> None:
        self._options = options = options or TraceOptions()
        storages = Allocations(TracedAllocation)
        self._totals = totals = LineTotals()
        self._lost_writes = LostWrites(storages, lambda line, told: totals.warn(line, WarningKind.LOST_WRITE, told))
        self._failure = failures.LastFailure()
        self._memory = memory = MemoryByLine(storages, options.began_midway)
        self._allocator = AllocatorPeaks()
        self._flops = FlopCounts()
        self._non_finite = FirstNonFinite(storages, lambda: memory.step)
        subscribers = [memory, Copies(totals), self._flops, self._lost_writes, self._failure]
        self._mode = Observer(*subscribers, *[self._non_finite] * options.nan, storages=storages)
        self._counter, self._clock = StepCounter(), StepClock()
        self._compiler_use = torch_private.CompilerUse()
        self._fake: FakeRun | None = None
        self._resume: Callable[[], None] | None = None
        """Set while steps are being timed without the observer."""
        self.observer = self._watching()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._options.fake:
                self._fake = stack.enter_context(fake_mode(self._options.gpu))
            stack.enter_context(optimizer_hooks(self._before_update, self._after_update))
            stack.enter_context(self._memory.noticing_parameters())
            stack.enter_context(self._compiler_use.watching())
            stack.enter_context(self._mode)
            try:
                yield
            finally:
                if self._resume:
                    self._resume()

    def _before_update(self, optimizer: Optimizer) -> None:
        self._keeping_books(lambda: self._memory.before_update(optimizer))

    def _after_update(self, optimizer: Optimizer) -> None:
        self._keeping_books(lambda: self._memory.after_update(optimizer))
        if not self._counter.ends_step(optimizer):
            return
        self._clock.stop(self._memory.device)
        self._keeping_books(self._end_step)
        steps, options = self._counter.steps, self._options
        if options.steps and steps >= options.steps + options.timed_steps:
            raise StepsDone
        if steps == options.steps:
            self._resume = torch_private.step_aside(self._mode)
        self._clock.start(watched=self._resume is None)

    def _end_step(self) -> None:
        for part in (self._memory, self._flops, self._totals):
            part.end_step()
        self._allocator.read(self._memory.device)

    def _keeping_books(self, work: Callable[[], None]) -> None:
        """As in the observer, a bug of ours must not reach the script."""
        try:
            if self._resume is None:
                with torch_private.unwatched(), torch_private.without_modes():
                    work()
        except Exception as error:
            note_bug(self._mode.bugs, error)

    def progress(self) -> str:
        """May be called from another thread."""
        peak = self._memory.ledgers.get(self._memory.device)
        return f"in step {self._memory.step}, with a peak of {size(peak.peak if peak else 0)} so far"

    def findings(self, ending: BaseException | None = None) -> Findings:
        """`ending` is the exception that ended the traced code."""
        self._lost_writes.settle()
        memory = memory_findings(self._memory, self._allocator, ending)
        compute = self._flops.findings(self._memory.step - 1, self._speed(ending))
        notes = [_COMPILED] if self._compiler_use else []
        warnings = [*self._totals.warnings(), *self._failure.explain(ending)]
        if self._fake:
            warnings += failures.beyond_fake_tensors(ending)
        else:
            notes += failures.advice_on(ending)
        return Findings(
            self._totals.copies(),
            warnings=tuple(warnings),
            notes=(*notes, *self._mode.bugs),
            memory=judged(memory, compute, self._options.gpu, ending),
            compute=compute,
            checked_finite=self._options.nan,
            non_finite=self._non_finite.found,
            fake=self._fake.departures() if self._fake else None,
        )

    def _speed(self, ending: BaseException | None) -> StepSpeed | None:
        clock, step, device = self._clock, self._flops.late_step, self._memory.device
        if self._fake or step is None or not clock.samples or device.type not in ("cpu", "cuda", "mps"):
            return None
        # A GPU that has run out of memory, or failed, cannot time a matmul.
        probe = device.type == "cpu" or ending is None or isinstance(ending, StepsDone)
        return step_speed(step.by_rating, clock.median, clock.samples, pick_device(str(device)), clock.watched, probe)

"""`with tensorscope.trace() as report:`, for tests and notebooks."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tensorscope.core.text.quantities import parse_size
from tensorscope.core.train.trace_options import TraceOptions
from tensorscope.engine.trace.tracer import Tracer
from tensorscope.protocol.trace import Compute, Findings, LineCopies, LineWarning, Memory, NonFinite
from tensorscope.render.console import print_to
from tensorscope.render.trace.printed import printed_report
from tensorscope.render.trace.report import limits_passed

Size = int | float | str | None


class Report:
    """What the block has done so far, with the JSON's fields as attributes. Printing it gives the command's report."""

    def __init__(self, findings: Callable[[], Findings]) -> None:
        self._findings = findings

    @property
    def memory(self) -> Memory:
        """The peak, what was alive at it, and what grows."""
        memory = self._findings().memory
        assert memory is not None
        return memory

    @property
    def compute(self) -> Compute:
        """FLOPs by step, by line and by matmul shape."""
        compute = self._findings().compute
        assert compute is not None
        return compute

    @property
    def non_finite(self) -> NonFinite | None:
        """The first NaN or infinity. It is looked for only with `nan=True`."""
        return self._findings().non_finite

    @property
    def copies(self) -> list[LineCopies]:
        """One row for each line and direction, largest first."""
        return list(self._findings().copies)

    @property
    def warnings(self) -> list[LineWarning]:
        return list(self._findings().warnings)

    @property
    def notes(self) -> list[str]:
        """What the trace could not see."""
        return list(self._findings().notes)

    @property
    def total_bytes(self) -> int:
        """Of all copies."""
        return self._findings().total_bytes

    def __repr__(self) -> str:
        text = io.StringIO()
        print_to(text, lambda width: printed_report(self._findings(), width))
        return text.getvalue().rstrip()


@contextmanager
def trace(
    max_copied: Size = None, *, max_memory: Size = None, nan: bool = False, gpu: str | None = None
) -> Iterator[Report]:
    """Profile what this thread does inside the block: its memory, its FLOPs and its copies, by line.

    `max_copied` and `max_memory` are numbers of bytes, or sizes such as "10MB". A block that copies more, or has a
    higher peak, raises AssertionError. `nan` looks for the first NaN or infinity, and `gpu` names a card to fit.

    >>> import torch, tensorscope
    >>> with tensorscope.trace(max_memory="1MB") as report:
    ...     y = torch.ones(100, 100) @ torch.ones(100, 10)
    >>> report.memory.peak_bytes, report.compute.flops
    (48000, 200000)
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    try:
        given = {"max_copied": max_copied, "max_memory": max_memory}
        limits = [None if limit is None else parse_size(str(limit), name) for name, limit in given.items()]
        tracer = Tracer(TraceOptions(nan=nan, gpu=find_gpu(gpu) if gpu else None, began_midway=True))
    except InputError as error:
        raise ValueError(str(error)) from None
    report = Report(tracer.findings)
    failure = None
    try:
        with tracer.observer:
            yield report
    except BaseException as error:
        failure = error
        raise
    finally:
        findings = tracer.findings(failure)
        report._findings = lambda: findings
        # The exception's traceback holds this frame, and with it the caller's tensors.
        del failure
    if passed := limits_passed(findings, *limits):
        raise AssertionError(f"{'; '.join(passed.values())}\n\n{report}")

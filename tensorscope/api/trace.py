"""`with tensorscope.trace() as report:`, for tests and notebooks."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tensorscope.core.errors import InputError
from tensorscope.core.text.quantities import parse_size
from tensorscope.engine.trace.tracer import Tracer
from tensorscope.protocol.trace import Findings, LineCopies, LineWarning
from tensorscope.render.console import print_to
from tensorscope.render.trace import draw_findings, over_limit


class Report:
    """What the block has copied so far. Printing it gives the table of `tensorscope trace`."""

    def __init__(self, findings: Callable[[], Findings]) -> None:
        self._findings = findings

    @property
    def copies(self) -> list[LineCopies]:
        """One row for each line and direction, largest first."""
        return list(self._findings().copies)

    @property
    def warnings(self) -> list[LineWarning]:
        return list(self._findings().warnings)

    @property
    def total_bytes(self) -> int:
        return self._findings().total_bytes

    def __repr__(self) -> str:
        text = io.StringIO()
        print_to(text, lambda _: draw_findings(self._findings(), hint="; see .copies"))
        return text.getvalue().rstrip()


@contextmanager
def trace(max_copied: int | float | str | None = None) -> Iterator[Report]:
    """Collect the copies that this thread makes inside the block.

    `max_copied` is a number of bytes, or a size such as "10MB". A block that copies more raises AssertionError.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    try:
        limit = None if max_copied is None else parse_size(str(max_copied), "max_copied")
    except InputError as error:
        raise ValueError(str(error)) from None
    tracer = Tracer()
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
    if limit is not None and findings.total_bytes > limit:
        raise AssertionError(f"{over_limit(findings, limit)}\n\n{report}")

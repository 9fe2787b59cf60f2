"""Run `tensorscope trace` on a script, in a process of its own, since a script takes over the one that it runs in."""

import asyncio
import os
import signal
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TextIO

from tensorscope.core.errors import UserCodeError
from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import load_report

_LINES_KEPT = 200
_LONGEST_LINE = 400
_SECONDS_BETWEEN_LOOKS = 0.1
_MOST_BYTES_READ = 200_000


class ScriptProcess:
    def __init__(self) -> None:
        self.output: deque[str] = deque([""], maxlen=_LINES_KEPT)
        """The last lines that the script has printed."""
        self.is_stopping = False
        self._process: asyncio.subprocess.Process | None = None

    async def run(self, arguments: Sequence[str], folder: Path | None, printed: Callable[[], None]) -> TraceReport:
        """Raises UserCodeError if the process ends without a report."""
        with tempfile.TemporaryDirectory(prefix="tensorscope-trace-") as place:
            report, log = Path(place, "report.json"), Path(place, "output.txt")
            command = [sys.executable, "-u", "-m", "tensorscope", "trace", "--quiet", "--report", str(report)]
            # A file, and not a pipe, which the script's own children could hold open for ever.
            with log.open("wb") as written, log.open(errors="replace", newline="") as read:
                try:
                    self._process = process = await asyncio.create_subprocess_exec(
                        *command,
                        *arguments,
                        cwd=folder,
                        stdin=asyncio.subprocess.DEVNULL,
                        stdout=written,
                        stderr=written,
                        start_new_session=True,
                        # An app that was started in the background ignores SIGINT, and the script would inherit that.
                        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
                    )
                    while True:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(process.wait(), _SECONDS_BETWEEN_LOOKS)
                        has_ended = process.returncode is not None
                        if text := _newest_output(read):
                            self._keep(text)
                            printed()
                        if has_ended:
                            break
                    if report.exists():
                        return load_report(report)
                except asyncio.CancelledError:
                    self.kill()
                    raise
        raise UserCodeError(_ending(process.returncode or 0))

    def stop(self) -> None:
        """The first time, the script is interrupted and still gives its report. The second time, it is killed."""
        self._signal(signal.SIGKILL if self.is_stopping else signal.SIGINT)
        self.is_stopping = True

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, number)

    def _keep(self, text: str) -> None:
        for line in (self.output.pop() + text).replace("\r\n", "\n").split("\n")[-_LINES_KEPT:]:
            # A progress bar draws itself again after a carriage return.
            self.output.append(line[line.rfind("\r", 0, -1) + 1 :][:_LONGEST_LINE])


def _newest_output(log: TextIO) -> str:
    """A script that prints without end must not stall the app, so what could not be shown anyway is skipped."""
    size = os.fstat(log.fileno()).st_size
    if size - log.tell() > _MOST_BYTES_READ:
        log.seek(size - _MOST_BYTES_READ)
    return log.read(_MOST_BYTES_READ)


def _ending(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The script was killed before it gave a report. The system does that when memory runs out."
    how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    return f"The script {how} before it gave a report."

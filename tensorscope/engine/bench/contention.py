"""Notice when other programs take the CPU. The spread can miss it: a starved call may be slow very evenly."""

from contextlib import suppress
from pathlib import Path
from time import perf_counter

_THREADS = Path("/proc/self/task")
_MOST_WAITING = 0.15


class Contention:
    """Watches from the moment it is made. Only Linux tells, so elsewhere it sees nothing."""

    def __init__(self) -> None:
        self._before, self._start = _waits(), perf_counter()

    def seen(self) -> bool:
        longest = max((wait - self._before.get(thread, 0) for thread, wait in _waits().items()), default=0)
        return longest > _MOST_WAITING * (perf_counter() - self._start)


def _waits() -> dict[str, float]:
    """The seconds for which each of our threads was ready to run, and had no core."""
    waits = {}
    for path in _THREADS.glob("*/schedstat"):
        with suppress(OSError, ValueError, IndexError):
            waits[path.parent.name] = int(path.read_text().split()[1]) / 1e9
    return waits

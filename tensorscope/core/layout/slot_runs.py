"""A set of slots as evenly spaced runs, so that a row or a column of any length is one range."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter

_START = attrgetter("start")


@dataclass(frozen=True)
class SlotRuns:
    """The runs are in order, and each ends before the next starts.

    >>> slots = SlotRuns((range(1, 10, 4), range(20, 22)))
    >>> len(slots), 5 in slots, 6 in slots, list(slots.starting_at(6))
    (5, True, False, [9, 20, 21])
    """

    runs: tuple[range, ...] = ()

    def __contains__(self, slot: int) -> bool:
        after = bisect_right(self.runs, slot, key=_START)
        return after > 0 and slot in self.runs[after - 1]

    def __bool__(self) -> bool:
        return bool(self.runs)

    def __len__(self) -> int:
        return sum(map(len, self.runs))

    @property
    def span(self) -> range:
        return range(self.runs[0][0], self.runs[-1][-1] + 1) if self.runs else range(0)

    def starting_at(self, slot: int) -> Iterator[int]:
        first = max(bisect_right(self.runs, slot, key=_START) - 1, 0)
        runs = (self.runs[number] for number in range(first, len(self.runs)))
        return chain.from_iterable(run[bisect_left(run, slot) :] for run in runs)

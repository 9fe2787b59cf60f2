"""The bytes that are alive on one device, their peak, and what was alive at that peak.

Nothing here grows with the length of a run. The peak is not copied when it is reached: what was alive then is what is
older and still alive, and what is older and has been freed since.
"""

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import takewhile
from operator import add
from typing import Any

import torch

from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.observe.sites import NOWHERE, Blame, blame_on, blamed
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.protocol.memory import BytesByKind, LiveLine, LivePart, Moment

_MOST_MOMENTS = 256
_MOST_PARTS = 6
_SERIAL, _TOTAL, _PHASE = range(3)
_PLACES = {kind: place for place, kind in enumerate(MemoryKind, start=3)}
_SCRATCH, _FORWARD, _NO_LINE = MemoryKind.SCRATCH, Phase.FORWARD, blame_on(*NOWHERE)
_Point = list[Any]
"""A moment as it is recorded, with the three entries above and then the bytes of each kind."""


class Allocation(Storage):
    """A storage with what a report says of it. What it is for is often learned later, so `kind` may change."""

    __slots__ = ("blame", "device", "dtype", "kind", "ledger", "phase", "serial", "shape", "was_seen_made")

    def __init__(self, owner: Any, nbytes: int, forget: Callable[[object], None], holder: Any, made: bool) -> None:
        # Every allocation pays for this, so the base class's two lines are not reached through a call.
        self.owner, self.nbytes = weakref.ref(owner, forget), nbytes
        self.shape: tuple[int, ...] = () if holder.is_nested else holder.shape
        self.dtype: torch.dtype = holder.dtype
        self.device: torch.device = owner.device
        self.was_seen_made = made
        self.kind, self.phase, self.blame = _SCRATCH, _FORWARD, _NO_LINE
        self.ledger: Ledger | None = None
        self.serial = 0
        """Its place among the device's allocations. 0 for what was there before the watching began."""


class Allocations(StorageTable):
    """A table whose records are of the class `Allocation`, or of a subclass."""

    def __init__(self, record_type: type[Allocation] = Allocation) -> None:
        super().__init__()
        self._new_record = record_type  # type: ignore[method-assign]


class _Timeline:
    """Memory after each allocation. When it gets long, the highest moment of each stretch stands for it."""

    def __init__(self) -> None:
        self.points: list[_Point] = []
        self.stretch = 1
        self.room, self.phase, self.highest = 0, _FORWARD, 0
        """Of the last point: how many more allocations it stands for, its phase and its total."""

    def thin(self) -> None:
        pairs = (self.points[start : start + 2] for start in range(0, len(self.points), 2))
        self.points = [max(pair, key=lambda point: point[_TOTAL]) for pair in pairs]
        self.stretch *= 2

    def close(self) -> None:
        """What lies between the last backward pass and the optimizer, such as clipping, counts as the update."""
        tail = list(takewhile(lambda point: point[_PHASE] is not Phase.BACKWARD, reversed(self.points)))
        if len(tail) < len(self.points):
            kept = self.points[-len(tail) - 1][_PLACES[MemoryKind.ACTIVATIONS]]
            for point in takewhile(lambda point: point[_PLACES[MemoryKind.ACTIVATIONS]] <= kept, tail):
                point[_PHASE] = Phase.UPDATE


class Ledger:
    def __init__(self) -> None:
        self._from_the_start = dict.fromkeys(MemoryKind, 0)
        """Kept apart from the totals and the timeline, so that meeting a weight late changes neither."""
        self._total = self._peak = 0
        self.peak_made_by: Allocation | None = None
        self.peak_step = self.step = 1
        self.alive: dict[Allocation, None] = {}
        self._by_kind = dict.fromkeys(MemoryKind, 0)
        self._serial = self._peak_serial = 0
        self._to_beat = 0
        self._freed_since_peak: list[Allocation] = []
        self._timeline = self._peak_timeline = _Timeline()

    def add(self, allocation: Allocation) -> None:
        allocation.ledger = self
        allocation.serial = self._serial = self._serial + 1
        self.alive[allocation] = None
        self._by_kind[allocation.kind] += allocation.nbytes
        self._total = total = self._total + allocation.nbytes
        if total > self._to_beat:
            self._peak = self._to_beat = total
            self._peak_serial, self.peak_made_by, self.peak_step = self._serial, allocation, self.step
            self._freed_since_peak, self._peak_timeline = [], self._timeline
        timeline = self._timeline
        if timeline.room and total <= timeline.highest and allocation.phase is timeline.phase:
            timeline.room -= 1
        else:
            self.note_moment(allocation.phase)

    def add_from_the_start(self, allocation: Allocation) -> None:
        """For what turns out to have been there all along, such as the weights of a model that was built earlier."""
        allocation.ledger = self
        self.alive[allocation] = None
        self._from_the_start[allocation.kind] += allocation.nbytes

    def remove(self, allocation: Allocation) -> None:
        del self.alive[allocation]
        self._total -= allocation.nbytes
        self._by_kind[allocation.kind] -= allocation.nbytes
        if allocation.serial <= self._peak_serial:
            self._freed_since_peak.append(allocation)

    def resize(self, allocation: Allocation, old_nbytes: int) -> None:
        before = copy.copy(allocation)
        before.nbytes = old_nbytes
        self.alive[before] = None
        self.remove(before)
        self.add(allocation)

    def reclassify(self, allocation: Allocation, kind: MemoryKind) -> None:
        """As of its allocation."""
        if (old := allocation.kind) is not kind:
            allocation.kind = kind
            self._by_kind[old] -= allocation.nbytes
            self._by_kind[kind] += allocation.nbytes
            for point in self._points_since(allocation.serial):
                point[_PLACES[old]] -= allocation.nbytes
                point[_PLACES[kind]] += allocation.nbytes

    def note_moment(self, phase: Phase) -> None:
        timeline = self._timeline
        if timeline.room and phase is timeline.phase and self._total > timeline.highest:
            timeline.room -= 1
            timeline.points.pop()
        else:
            if len(timeline.points) >= _MOST_MOMENTS:
                timeline.thin()
            timeline.room = timeline.stretch - 1
        timeline.points.append([self._serial, self._total, phase, *self._by_kind.values()])
        timeline.phase, timeline.highest = phase, self._total

    def end_step(self) -> None:
        self.note_moment(Phase.UPDATE)
        self._timeline.close()
        self._timeline = _Timeline()
        self.step += 1
        # The first step also builds the model, so the second tells more if it reaches the same peak.
        self._to_beat = self._peak - 1 if self.step == 2 else self._peak

    def timeline(self) -> list[Moment]:
        """Of the step that holds the peak."""
        return [
            Moment(phase, BytesByKind(*map(add, by_kind, self._from_the_start.values())))
            for _, _, phase, *by_kind in self._peak_timeline.points
        ]

    @property
    def peak(self) -> int:
        return self._peak + sum(self._from_the_start.values())

    @property
    def peak_phase(self) -> Phase:
        points = self._peak_timeline.points
        phase: Phase = max(points, key=lambda point: point[_TOTAL])[_PHASE] if points else Phase.FORWARD
        return phase

    def at_peak(self) -> list[Allocation]:
        older = [allocation for allocation in list(self.alive) if allocation.serial <= self._peak_serial]
        return [*older, *self._freed_since_peak]

    def _points_since(self, serial: int) -> list[_Point]:
        points = []
        for timeline in {self._timeline, self._peak_timeline}:
            for point in reversed(timeline.points):
                if point[_SERIAL] < serial:
                    break
                points.append(point)
        return points


def bytes_by_kind(allocations: Iterable[Allocation]) -> BytesByKind:
    totals = dict.fromkeys(MemoryKind, 0)
    for allocation in allocations:
        totals[allocation.kind] += allocation.nbytes
    return BytesByKind(*totals.values())


def live_lines(allocations: Iterable[Allocation]) -> list[LiveLine]:
    """One row for each line, largest first."""
    by_line: dict[Blame, list[Allocation]] = defaultdict(list)
    for allocation in allocations:
        if allocation.nbytes:
            by_line[allocation.blame].append(allocation)
    return sorted((_live_line(*each) for each in by_line.items()), key=lambda row: (-row.bytes, row.file, row.line))


def _live_line(blame: Blame, allocations: list[Allocation]) -> LiveLine:
    sizes: dict[tuple[MemoryKind, tuple[int, ...], torch.dtype, bool], list[int]] = defaultdict(list)
    for each in allocations:
        sizes[each.kind, each.shape, each.dtype, each.phase is Phase.BACKWARD].append(each.nbytes)
    parts = [
        LivePart(kind, sum(group), len(group), tuple(shape), str(dtype).removeprefix("torch."), backward)
        for (kind, shape, dtype, backward), group in sizes.items()
    ]
    parts.sort(key=lambda part: (-part.bytes, part.kind, part.shape))
    held = bytes_by_kind(allocations)
    kinds = sorted((kind for kind in MemoryKind if held[kind]), key=lambda kind: -held[kind])
    made_earlier = not any(each.was_seen_made for each in allocations)
    largest = parts[0].shape, parts[0].dtype
    return LiveLine(*blamed(blame), held.total, len(allocations), *largest, kinds, parts[:_MOST_PARTS], made_earlier)

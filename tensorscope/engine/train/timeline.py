"""Every allocation and free during a step, and the picture of memory that follows from them."""

import math
from collections import Counter
from dataclasses import dataclass

from tensorscope.core.budget.costs import Held
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.observe.storages import Storage
from tensorscope.protocol.train import Moment

_MOST_MOMENTS = 400


@dataclass(eq=False)
class Allocation:
    """What a storage was for is often known only later, so `kind` and `module` may change."""

    nbytes: int
    kind: MemoryKind
    module: str
    phase: Phase | None
    """None for what was there before the step."""


class MemoryTimeline:
    def __init__(self) -> None:
        self.phase: Phase | None = None
        self.alive: dict[Storage, Allocation] = {}
        self._changes: list[tuple[Allocation, int]] = []

    def add(self, storage: Storage, kind: MemoryKind, module: str) -> None:
        if storage not in self.alive:
            self.alive[storage] = allocation = Allocation(storage.nbytes, kind, module, self.phase)
            self._changes.append((allocation, storage.nbytes))

    def remove(self, storage: Storage) -> Allocation | None:
        if allocation := self.alive.pop(storage, None):
            self._changes.append((allocation, -allocation.nbytes))
        return allocation

    def moments(self) -> list[Moment]:
        """Memory after each allocation, and at the end. In a long step, the highest of each stretch stands for it."""
        live: Counter[MemoryKind] = Counter()
        moments = []

        def note(phase: Phase) -> None:
            moments.append(Moment(phase, Held(*(live[kind] for kind in MemoryKind))))

        for allocation, change in list(self._changes):
            live[allocation.kind] += change
            if change > 0 and allocation.phase:
                note(allocation.phase)
        note(Phase.UPDATE)
        stretch = math.ceil(len(moments) / _MOST_MOMENTS)
        thinned = [
            max(moments[start : start + stretch], key=lambda moment: moment.held.total)
            for start in range(0, len(moments) - 1, stretch)
        ]
        return [*thinned, moments[-1]]

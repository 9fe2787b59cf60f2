"""The birth and death of every storage during a step, and the picture of memory that follows from them."""

import weakref
from collections import Counter
from dataclasses import dataclass
from functools import partial

import torch

from tensorscope.core.budget.costs import Held
from tensorscope.engine.train.internals import storages_of
from tensorscope.protocol.train import Moment

_MOST_MOMENTS = 400


@dataclass(eq=False)
class Allocation:
    """One storage. What it was for is often known only later, so `kind` and `module` may change."""

    nbytes: int
    kind: str
    module: str
    phase: str
    watcher: object = None
    """A weak reference only calls back while it is itself alive."""


class MemoryTimeline:
    def __init__(self) -> None:
        self.phase = "before"
        self.alive: dict[int, Allocation] = {}
        self._events: list[tuple[Allocation, int]] = []

    def find(self, tensor: torch.Tensor) -> list[Allocation]:
        return [self.alive[id(storage)] for storage in storages_of(tensor) if id(storage) in self.alive]

    def enter(self, tensor: torch.Tensor, kind: str, module: str) -> None:
        """Record the storages that are new, or that have been resized."""
        for storage in storages_of(tensor):
            key, nbytes = id(storage), storage.nbytes()
            if key in self.alive:
                if self.alive[key].nbytes == nbytes:
                    continue
                self._died(key)
            # torch keeps a storage's Python object for as long as the storage lives.
            watcher = weakref.ref(storage, partial(self._died, key))
            self.alive[key] = record = Allocation(nbytes, kind, module, self.phase, watcher)
            self._events.append((record, nbytes))

    def _died(self, key: int, watcher: object = None) -> None:
        record = self.alive.pop(key)
        record.watcher = None
        self._events.append((record, -record.nbytes))

    def timeline(self) -> list[Moment]:
        """Memory after each allocation, and at the end. The highest moment of each stretch stands for it."""
        live: Counter[str] = Counter()
        moments = []

        def note(phase: str) -> None:
            kinds = ("parameters", "optimizer", "gradients", "activations", "scratch")
            moments.append(Moment(phase, Held(*(live[kind] for kind in kinds))))

        for record, change in list(self._events):
            live[record.kind] += change
            if change > 0 and record.phase != "before":
                note(record.phase)
        note("update")
        stretch = -(-len(moments) // _MOST_MOMENTS)
        thinned = [
            max(moments[start : start + stretch], key=lambda moment: moment.held.total)
            for start in range(0, len(moments) - 1, stretch)
        ]
        return [*thinned, moments[-1]]

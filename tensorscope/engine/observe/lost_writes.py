"""Notice copies that the code takes for the original: one whose result is dropped, and one that is written to."""

import weakref
from collections import deque

import torch

from tensorscope.engine.observe.bytecode import ASSIGNMENT, INDEXING
from tensorscope.engine.observe.sites import Blame, Line
from tensorscope.engine.trace.totals import LineTotals

# Each of these reads as if it changed the tensor, and on a module most of them do.
_LOOK_IN_PLACE = {"contiguous", "to", "cuda", "cpu", "type", "float", "double", "half", "bfloat16", "long", "reshape"}
_COPIES_PER_STATEMENT = 8

StorageRef = weakref.ref[torch.UntypedStorage]


class WasteWatch:
    """A write counts as lost only when it is certain: one statement makes the copy, writes to it and frees it.

    A copy with a name may be read where torch cannot see it, as by `print`, `tolist` or a custom kernel.
    """

    def __init__(self, ledger: LineTotals) -> None:
        self._ledger = ledger
        self._recent: deque[tuple[StorageRef, Blame]] = deque(maxlen=_COPIES_PER_STATEMENT)
        self._suspect: tuple[StorageRef, Line, str] | None = None

    def copied(self, blame: Blame, result: torch.Tensor) -> None:
        if blame.action is None:
            return
        if blame.direct and blame.action.dropped and blame.call in _LOOK_IN_PLACE:
            message = f"{blame.call}() returns a copy and leaves the tensor as it was, but its result is dropped."
            self._ledger.warn(blame.line, "dropped-result", f"{message} Assign it to a variable.")
        self._recent.append((weakref.ref(result.untyped_storage()), blame))

    def origin(self, target: torch.Tensor) -> Blame | None:
        """Where the target's memory was made, if it is a recent copy."""
        storage = target.untyped_storage()
        return next((blame for copy, blame in self._recent if copy() is storage), None)

    def written(self, blame: Blame, target: torch.Tensor, origin: Blame) -> None:
        action = blame.action
        if not action or not origin.action or (origin.code, origin.action.statement) != (blame.code, action.statement):
            return
        if action.dropped and (blame.direct or action.name == ASSIGNMENT or action.name.endswith("_")):
            self._suspect = weakref.ref(target.untyped_storage()), blame.line, origin.call

    def settle(self) -> None:
        """Call between operations. A copy that has outlived the write to it is in use."""
        if self._suspect is None:
            return
        (copy, line, maker), self._suspect = self._suspect, None
        if copy() is None:
            fix = "Index once, as in x[mask, 1] = 0." if maker == INDEXING else "Write to the original, or to a view."
            message = f"The write goes into a temporary copy made by {maker or 'this line'}, and changes nothing."
            self._ledger.warn(line, "lost-write", f"{message} {fix}")

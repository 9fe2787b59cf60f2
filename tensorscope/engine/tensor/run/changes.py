"""Which variables a step changed, and which of their bytes.

Version counters and the dispatcher both miss NumPy writes, so the bytes are compared wherever that is cheap.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import SMALL, Bytes, Ints, StepStorage, array_at
from tensorscope.engine.tensor.state.variables import Variable, Variables

_MOST_COMPARED_BYTES = 32_000_000
_MOST_COMPARED_ELEMENTS = 1 << 20


@dataclass
class Changes:
    variables: list[Variable] = field(default_factory=list)
    masks: dict[StepStorage, Bytes] = field(default_factory=dict)
    """One byte of 0 or 1 for each byte of memory."""
    regions: list[TensorSnapshot] = field(default_factory=list)
    """What was written to memory too large to compare."""
    first_added: str | None = None
    rebound: list[str] = field(default_factory=list)
    """Top-level names that held tensors, and now hold others."""

    def written(self, snapshot: TensorSnapshot, slots: Ints) -> NDArray[np.bool_]:
        mask = self.masks.get(snapshot.storage) if snapshot.storage else None
        if mask is not None:
            return np.asarray(mask.take(snapshot.offsets(slots), mode="clip").any(axis=1))
        kind = (snapshot.storage, snapshot.itemsize)
        layouts = [r.layout for r in self.regions if r.layout and (r.storage, r.itemsize) == kind][:8]
        return np.array([any(layout.readers(slot) for layout in layouts) for slot in slots.tolist()], dtype=bool)

    def shrink(self) -> None:
        """Once a later step has run, only small masks are worth their memory."""
        self.masks = {storage: mask for storage, mask in self.masks.items() if mask.size <= SMALL}


class Before:
    """The state to compare with afterwards."""

    def __init__(self, variables: Iterable[Variable], compared: Sequence[Iterable[Variable]]) -> None:
        """The bytes of the `compared` are copied while there is room: the first group first, and the smallest."""
        self._variables = list(variables)
        self._bytes: dict[StepStorage, Bytes] = {}
        room = _MOST_COMPARED_BYTES
        for group in compared:
            storages = dict.fromkeys(v.snapshot.storage for v in group if v.snapshot.storage)
            for storage in sorted(storages, key=lambda storage: storage.nbytes):
                limit = room if storage.device == "cpu" else min(room, SMALL)
                if (
                    storage not in self._bytes
                    and storage.nbytes <= limit
                    and (copy := storage.copy_bytes()) is not None
                ):
                    self._bytes[storage] = copy
                    room -= copy.size

    def compare(self, now: Variables, writes: Iterable[TensorSnapshot], written_ids: Container[int]) -> Changes:
        """`written_ids` decide for the tensors whose bytes cannot be compared, such as sparse ones."""
        changes = Changes(regions=list(writes))
        for storage, old in self._bytes.items():
            new = storage.copy_bytes()
            if new is not None and new.size == old.size and not np.array_equal(old, new):
                changes.masks[storage] = (old != new).view(np.uint8)
        changes.variables = [
            old
            for old in self._variables
            if self._differs(old, now.get(old.name), changes)
            or (old.snapshot.layout is None and old.identity in written_ids)
        ]
        known = {(old.name, old.identity) for old in self._variables}
        changes.first_added = next((new.name for new in now if (new.name, new.identity) not in known), None)
        gone = (old for old in self._variables if (kept := now.get(old.name)) is None or kept.identity != old.identity)
        changes.rebound = list(dict.fromkeys(old.root for old in gone))
        return changes

    def _differs(self, old: Variable, new: Variable | None, changes: Changes) -> bool:
        was, storage = old.snapshot, old.snapshot.storage
        if storage is None or was.layout is None or new is None:
            return False
        if new.identity == old.identity and (new.snapshot.place != was.place or new.snapshot.dtype != was.dtype):
            return self._moved_to_other_values(was, new.snapshot)
        if storage not in self._bytes:
            return was.dtype is not None and any(was.overlaps(region) for region in changes.regions)
        mask = changes.masks.get(storage)
        if mask is None or not was.byte_span or was.byte_span.start < 0 or was.byte_span.stop > mask.size:
            return False
        plain = was.layout.without_repeats()
        if plain.numel > _MOST_COMPARED_BYTES:
            return bool(mask[was.byte_span.start : was.byte_span.stop].any())
        address = mask.ctypes.data + was.byte_offset + plain.offset * was.itemsize
        steps = [stride * was.itemsize for stride in plain.stride]
        return bool(array_at(address, 1, [*plain.shape, was.itemsize], [*steps, 1], mask).any())

    def _moved_to_other_values(self, was: TensorSnapshot, now: TensorSnapshot) -> bool:
        """After `t_()`, `resize_` or `.data =`, compare the elements in row-major order."""
        old = self._bytes.get(was.storage) if was.storage else None
        if old is None or was.dtype is None or not was.layout or not now.layout:
            return True
        if not was.layout.numel == now.layout.numel <= _MOST_COMPARED_ELEMENTS:
            return True
        new = now.read(now.all_slots())
        return new is None or not np.array_equal(old.take(was.offsets(was.all_slots()), mode="clip"), new)

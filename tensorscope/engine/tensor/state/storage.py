"""Allocations: their identity, their bytes, and where their elements came from.

A data pointer is no identity, since addresses are reused and meta tensors have none. The storage object is.
"""

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorscope.engine.arrays import Array
from tensorscope.protocol.tensor import HUES

Owner = torch.UntypedStorage | np.ndarray[Any, Any]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

SMALL = 32_768
"""Up to this many bytes, the values of each step are kept for browsing."""
BEFORE_ANY_STEP = -1


@dataclass(frozen=True)
class Origin:
    """How a copy was filled."""

    itemsize: int
    sources: tuple[tuple["StepStorage", int], ...]
    """Each with the size of its elements."""
    locate: Callable[[Ints], tuple[Ints, Ints]]
    """For slots of the copy: which source, or -1 when none is known, and the slot there."""


class _Window:
    """Lets NumPy see memory at an address. `Tensor.numpy()` would make the storage unresizable for good."""

    def __init__(self, owner: object, address: int, itemsize: int, shape: Iterable[int], steps: Iterable[int]) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "typestr": "|u1" if itemsize == 1 else f"|V{itemsize}",
            "shape": tuple(shape),
            "strides": tuple(steps),
        }


def array_at(address: int, itemsize: int, shape: Iterable[int], steps: Iterable[int], owner: object = None) -> Bytes:
    return np.asarray(_Window(owner, address, itemsize, shape, steps))


def _extent(owner: Owner) -> tuple[int, int]:
    """The address and the length."""
    if isinstance(owner, np.ndarray):
        reaches = [(size - 1) * step for size, step in zip(owner.shape, owner.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        length = sum(map(abs, reaches)) + owner.itemsize if owner.size else 0
        return owner.__array_interface__["data"][0] + low, length
    return (0 if owner.device.type == "meta" else owner.data_ptr()), owner.nbytes()


class StepStorage:
    """One storage, or one NumPy buffer. Holds it weakly, so that looking keeps nothing alive."""

    def __init__(self, owner: Owner, created_in_step: int, itemsize: int, forget: Callable[[object], object]) -> None:
        self.owner = weakref.ref(owner, forget)
        self.device = "cpu" if isinstance(owner, np.ndarray) else str(owner.device)
        self.address, self.nbytes = _extent(owner)
        self.created_in_step = created_in_step
        self.itemsize = max(itemsize, 1)
        self.label = ""
        self.base = self
        """The oldest allocation that this one overlaps, as when `from_numpy` borrows a buffer."""
        self.origin: Origin | None = None
        self.depth = 0
        """How many copies lie between this and the allocation that its elements were born in."""
        self.last_written = BEFORE_ANY_STEP
        self.first_hue = 0
        self.run = 0
        """How many neighbouring slots share a hue."""
        self._kept: Bytes | None = None

    def update(self) -> Owner | None:
        """Catch up with a resize, and give the owner while it lives."""
        owner = self.owner()
        if owner is not None:
            self.address, self.nbytes = _extent(owner)
        return owner

    def _raw(self) -> Bytes | torch.Tensor | None:
        owner = self.update()
        if owner is None or not self.address:
            return None
        if self.device == "cpu":
            return array_at(self.address, 1, [self.nbytes], [1], owner)
        assert isinstance(owner, torch.UntypedStorage)
        return torch.empty(0, dtype=torch.uint8, device=self.device).set_(owner)

    def copy_bytes(self) -> Bytes | None:
        raw = self._raw()
        return raw.cpu().numpy() if isinstance(raw, torch.Tensor) else None if raw is None else raw.copy()

    def freeze(self) -> Bytes | None:
        """The bytes as they are now, when small. Steps that saw the same bytes share one copy."""
        now = self.copy_bytes() if self.nbytes <= SMALL else None
        if now is None or self._kept is None or now.tobytes() != self._kept.tobytes():
            self._kept = now
        return self._kept

    def gather(self, offsets: Ints) -> Bytes | None:
        """The bytes at these offsets; nothing else leaves the device."""
        raw = self._raw()
        if raw is None or (offsets.size and (offsets.min() < 0 or offsets.max() >= self.nbytes)):
            return None
        return (
            raw[torch.from_numpy(offsets).to(raw.device)].cpu().numpy()
            if isinstance(raw, torch.Tensor)
            else raw[offsets]
        )

    def colours(self, offsets: Ints) -> tuple[Ints, NDArray[np.float64]]:
        """The hue and shade that the elements at these byte offsets were born with."""
        if self.base is not self:
            return self.base.colours(np.maximum(offsets + (self.address - self.base.address), 0))
        run = self.run or _usual_run(self.nbytes // self.itemsize)
        runs, places = np.divmod(offsets // self.itemsize, run)
        period = min(run, 16)
        # Each round of the hues starts one later, or the channels of a 224-row image would all look alike.
        hues = runs + runs // HUES + runs // HUES**2 + self.first_hue
        shades = places % period / max(period - 1, 1)
        if self.origin and self.depth < 64:
            which, slots = self.origin.locate(offsets // self.origin.itemsize)
            for number in np.unique(which[which >= 0]):
                (source, itemsize), mine = self.origin.sources[number], which == number
                hues[mine], shades[mine] = source.colours(slots[mine] * itemsize)
        return hues, shades

    def copied_by(self, origin: Origin) -> None:
        self.origin = origin
        self.depth = 1 + max(source.depth % 64 for source, _ in origin.sources)


def _usual_run(count: int) -> int:
    """For elements born in one dim: the row length that they will most likely be viewed with."""
    if count <= 4 or count > 256:
        return 1 if count <= 4 else 16
    root = math.isqrt(count - 1) + 1
    return next((run for run in range(root, count // 2 + 1) if count % run == 0), root)


class StepStorages:
    """Gives the same Memory for the same allocation, for as long as that lives."""

    def __init__(self) -> None:
        self._by_owner: dict[int, StepStorage] = {}
        self._borrowers = False
        self.labelled = 0

    def of(self, value: Array, created_in_step: int) -> StepStorage:
        """`born` is the step to credit if the allocation is unknown so far."""
        owner = _owner(value)
        key = id(owner)
        storage = self._by_owner.get(key)
        if storage is not None and storage.owner() is owner:
            storage.update()
            return storage
        known = self._by_owner
        storage = known[key] = StepStorage(owner, created_in_step, value.itemsize, lambda _: known.pop(key, None))
        self._borrowers |= owner.base is not None if isinstance(owner, np.ndarray) else not owner.resizable()
        return storage

    def label(self, storage: StepStorage) -> None:
        if not storage.label.startswith("S"):
            storage.first_hue = 3 * self.labelled
            self.labelled += 1
            storage.label = f"S{self.labelled}"

    def find_bases(self) -> None:
        """Join up different storages that lie over the same bytes."""
        if not self._borrowers:
            return
        self._borrowers = False
        living = [
            storage for storage in list(self._by_owner.values()) if storage.update() is not None and storage.address
        ]
        age = {storage: number for number, storage in enumerate(living)}
        clusters: list[list[StepStorage]] = []
        end = 0
        for storage in sorted((m for m in living if m.nbytes), key=lambda m: (m.device, m.address)):
            if not clusters or storage.device != clusters[-1][0].device or storage.address >= end:
                clusters.append([])
                end = 0
            clusters[-1].append(storage)
            # On MPS the pointer is a handle, and no range of addresses follows it.
            end = max(end, storage.address + (1 if storage.device.startswith("mps") else storage.nbytes))
        for cluster in clusters:
            base = min(cluster, key=lambda m: (m.created_in_step, not m.label, age[m]))
            for storage in cluster:
                storage.base = base


def _owner(value: Array) -> Owner:
    if isinstance(value, torch.Tensor):
        return value.untyped_storage()
    owner, base = value, value.base
    while base is not None:
        if isinstance(base, torch.Tensor):
            return base.untyped_storage()
        if isinstance(base, np.ndarray):
            owner = base
        base = getattr(base, "base", None)
    return owner

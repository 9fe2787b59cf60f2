"""The workspace's storages: their bytes, their labels, and the step that made each.

NumPy buffers are storages here too, since a tensor and an array can share memory.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from numpy.typing import NDArray

from tensorscope.engine.arrays import Array
from tensorscope.engine.observe.storages import Storage, StorageTable, identity

if TYPE_CHECKING:
    from tensorscope.engine.tensor.state.origins import Origin

Owner = torch.UntypedStorage | np.ndarray[Any, Any]
Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

SMALL = 32_768
"""Up to this many bytes, the values of each step are kept for browsing."""
BEFORE_ANY_STEP = -1
_LARGEST_KEPT, _MOST_KEPT = 1 << 22, 16


class _RawMemory:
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
    return np.asarray(_RawMemory(owner, address, itemsize, shape, steps))


def _extent(owner: Owner) -> tuple[int, int]:
    """The address and the length."""
    if isinstance(owner, np.ndarray):
        reaches = [(size - 1) * step for size, step in zip(owner.shape, owner.strides, strict=True)]
        low = sum(reach for reach in reaches if reach < 0)
        length = sum(map(abs, reaches)) + owner.itemsize if owner.size else 0
        return owner.__array_interface__["data"][0] + low, length
    return (0 if owner.device.type == "meta" else owner.data_ptr()), owner.nbytes()


class StepStorage(Storage):
    """A training loop makes thousands of these, so whatever has a default is not set until it is needed."""

    device = ""
    address = 0
    """This and `device` are set by `update`."""
    label = ""
    """S1, S2 … once a variable holds it, and T1, T2 … for a step's temporaries."""
    origin: "Origin | None" = None
    """Where its elements came from, if it is a copy."""
    last_written = BEFORE_ANY_STEP
    first_hue = 0
    slots_per_hue = 0
    _base: "StepStorage | None" = None
    _kept: Bytes | None = None

    def __init__(self, owner: Owner, nbytes: int, forget: Callable[[object], None], step: int, itemsize: int) -> None:
        Storage.__init__(self, owner, nbytes, forget)  # Quicker than super(), and this runs for every allocation.
        self.created_in_step = step
        self.itemsize = itemsize or 1

    @property
    def base(self) -> "StepStorage":
        """The oldest storage over the same bytes. That is itself, unless `from_numpy` or the like borrowed them."""
        return self._base or self

    def update(self) -> Owner | None:
        """Catch up with a resize, and give the owner while it lives."""
        owner: Owner | None = self.owner()
        if owner is not None:
            self.address, self.nbytes = _extent(owner)
            self.device = self.device or ("cpu" if isinstance(owner, np.ndarray) else str(owner.device))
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
        if isinstance(raw, torch.Tensor):
            return raw[torch.from_numpy(offsets).to(raw.device)].cpu().numpy()
        return raw[offsets]

    def strided(self, start: int, shape: Sequence[int], steps: Sequence[int]) -> Bytes | None:
        """The bytes of an array that lies inside. On the CPU nothing is copied, so do not keep them."""
        raw = self._raw()
        if isinstance(raw, torch.Tensor):
            return raw.as_strided(shape, steps, start).contiguous().cpu().numpy()
        return None if raw is None else array_at(self.address + start, 1, shape, steps, raw)


class StepStorages(StorageTable):
    """The observer's table, kept from one step to the next."""

    def __init__(self) -> None:
        super().__init__()
        self.running_step = BEFORE_ANY_STEP
        """The step that is credited with what operations allocate."""
        self.labelled = 0
        self._has_new_borrowers = False
        self._kept: deque[Bytes] = deque(maxlen=_MOST_KEPT)

    def keep_for_now(self, storage: StepStorage) -> Bytes | None:
        """A copy of bytes that are too many to freeze. Only the newest few stay alive, so hold it weakly."""
        copy = storage.copy_bytes() if storage.nbytes <= _LARGEST_KEPT else None
        if copy is None:
            return None
        # Every layer of a model is given the same mask.
        same = next((kept for kept in self._kept if np.array_equal(kept, copy)), None)
        self._kept.extend([copy] if same is None else [])
        return copy if same is None else same

    def of(self, value: Array, created_in_step: int) -> StepStorage:
        """The storage of a strided tensor or an array. `created_in_step` counts only if it is unknown so far."""
        owner = _owner(value)
        storage = cast(StepStorage | None, self._records.get(identity(owner)))
        if storage is None:
            storage = cast(StepStorage, self._add(owner, 0, value, None))
            storage.created_in_step = created_in_step
        if not storage.device:
            self._has_new_borrowers |= (
                owner.base is not None if isinstance(owner, np.ndarray) else not owner.resizable()
            )
        storage.update()
        return storage

    def _new_record(
        self, owner: Any, nbytes: int, forget: Callable[[object], None], holder: Any, made: bool
    ) -> Storage:
        return StepStorage(owner, nbytes, forget, self.running_step if made else BEFORE_ANY_STEP, holder.itemsize)

    def label(self, storage: StepStorage) -> None:
        if not storage.label.startswith("S"):
            storage.first_hue = 3 * self.labelled
            self.labelled += 1
            storage.label = f"S{self.labelled}"

    def find_bases(self) -> None:
        """Join up different storages that lie over the same bytes, by sweeping through them in address order."""
        if not self._has_new_borrowers:
            return
        self._has_new_borrowers = False
        living = [each for each in cast(Iterable[StepStorage], self) if each.update() is not None and each.address]
        age = {storage: number for number, storage in enumerate(living)}
        clusters: list[list[StepStorage]] = []
        end = 0
        for storage in sorted((each for each in living if each.nbytes), key=lambda each: (each.device, each.address)):
            if not clusters or storage.device != clusters[-1][0].device or storage.address >= end:
                clusters.append([])
                end = 0
            clusters[-1].append(storage)
            # On MPS the pointer is a handle, and no range of addresses follows it.
            end = max(end, storage.address + (1 if storage.device.startswith("mps") else storage.nbytes))
        for cluster in clusters:
            base = min(cluster, key=lambda each: (each.created_in_step, not each.label, age[each]))
            for storage in cluster:
                storage._base = None if storage is base else base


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

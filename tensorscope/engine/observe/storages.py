"""The only identity of memory: one record for each storage, for as long as that storage lives.

A data pointer would not do, since addresses are reused and meta tensors have none. torch keeps one Python object for
each storage, so its identity serves as the key and a weak reference to it tells when the memory is freed.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from tensorscope.engine.observe import torch_private

if TYPE_CHECKING:
    from tensorscope.engine.observe.events import OpEvent

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
identity: Callable[[object], int] = object.__hash__
"""Unique among living objects, as `id` is. `id` calls the audit hook that guards files, and is four times slower."""


class Storage:
    """One allocation. It is held weakly, so that watching keeps nothing alive."""

    __slots__ = ("__weakref__", "nbytes", "owner")

    def __init__(self, owner: Any, nbytes: int, forget: Callable[[object], None]) -> None:
        self.owner: Callable[[], Any] = weakref.ref(owner, forget)
        """Gives torch's storage object, or None once it has been freed."""
        self.nbytes = nbytes


class StorageListener:
    """Override what you need."""

    def allocated(self, storage: Storage, event: "OpEvent | None") -> None:
        """`event` is None for a storage that no watched operation made, when it is first met."""

    def resized(self, storage: Storage, old_nbytes: int) -> None:
        pass

    def freed(self, storage: Storage) -> None:
        """May be called between any two lines, and on any thread."""


def dense_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that own its memory: itself, a sparse tensor's values and indices, or those inside a wrapper."""
    if type(tensor) not in PLAIN_TYPES and torch_private.is_wrapper(tensor):
        return [part for inner in torch_private.wrapped_tensors(tensor) for part in dense_parts(inner)]
    return [tensor] if torch_private.has_storage(tensor) else torch_private.sparse_parts(tensor)


class StorageTable:
    """A subclass may override `_new_record`, to keep facts of its own on each storage."""

    def __init__(self) -> None:
        self._records: dict[int, Storage] = {}
        self._keys: dict[int, int] = {}
        """From the identity of a record's weak reference to its key. A callback of its own for each would cost more."""
        self._on_death = self._forget
        self._listeners: list[StorageListener] = []
        self._on_bug: Callable[[Exception], None] = _raise
        self.unfilled_bytes: dict[Storage, int] = {}
        """For storages from `empty`: how much has not been written yet. `effects` keeps this up to date."""
        self.placeholders: tuple[Storage, ...] = ()
        """The newest allocations, if no values have been written to them yet. `effects` keeps this up to date."""

    def __iter__(self) -> Iterator[Storage]:
        """The living, oldest first."""
        return iter(list(self._records.values()))

    def within(self, tensor: torch.Tensor, event: "OpEvent | None" = None) -> list[Storage]:
        """The storages that hold a tensor. Those not seen before are added, as made by `event` if one is given."""
        if type(tensor) in PLAIN_TYPES and torch_private.has_any_storage(tensor):
            # Most calls find a known storage or a fresh result, and neither needs the slower checks.
            owner = tensor.untyped_storage()
            record = self._records.get(identity(owner))
            if record is not None and record.nbytes == owner.nbytes():
                return [record]
            if record is None and event is not None and event.info.name != "_efficientzerotensor":
                return [self._add(owner, owner.nbytes(), tensor, event)]
        records = []
        for part in dense_parts(tensor):
            owner = part.untyped_storage()
            record = self._records.get(identity(owner))
            if record is None:
                record = self._add(owner, owner.nbytes(), part, event)
            elif record.nbytes != owner.nbytes():
                self._resize(record, owner.nbytes())
            records.append(record)
        return records

    @contextmanager
    def reporting_to(
        self, listeners: Iterable[StorageListener], on_bug: Callable[[Exception], None] | None = None
    ) -> Iterator[None]:
        """Inside, the table also follows `untyped_storage().resize_`, which the dispatcher does not see.

        `on_bug` is given what a listener raises.
        """
        inner, before = torch.UntypedStorage.resize_, (self._listeners, self._on_bug)

        def resize_(owner: torch.UntypedStorage, size: int) -> Any:
            result = inner(owner, size)
            if (record := self._records.get(identity(owner))) is not None:
                self._resize(record, owner.nbytes())
            return result

        torch_private.never_compile(resize_)
        self._listeners, self._on_bug = list(listeners), on_bug or _raise
        torch.UntypedStorage.resize_ = resize_  # type: ignore[assignment,method-assign]
        try:
            yield
        finally:
            (self._listeners, self._on_bug), torch.UntypedStorage.resize_ = before, inner  # type: ignore[method-assign]

    def _new_record(
        self, owner: Any, nbytes: int, forget: Callable[[object], None], holder: Any, made: bool
    ) -> Storage:
        """`holder` is the tensor that it was met in. `made` says that a watched operation allocated it."""
        return Storage(owner, nbytes, forget)

    def _add(self, owner: Any, nbytes: int, holder: Any, event: "OpEvent | None") -> Storage:
        key = identity(owner)
        self._records[key] = record = self._new_record(owner, nbytes, self._on_death, holder, event is not None)
        self._keys[identity(record.owner)] = key
        if event is not None:
            event.allocated = (*event.allocated, record)
        try:
            for listener in self._listeners:
                listener.allocated(record, event)
        except Exception as error:
            self._on_bug(error)
        return record

    def _resize(self, record: Storage, nbytes: int) -> None:
        old_nbytes, record.nbytes = record.nbytes, nbytes
        try:
            for listener in self._listeners if nbytes != old_nbytes else ():
                listener.resized(record, old_nbytes)
        except Exception as error:
            self._on_bug(error)

    def _forget(self, reference: object) -> None:
        if (record := self._records.pop(self._keys.pop(identity(reference), 0), None)) is not None:
            if self.unfilled_bytes:
                self.unfilled_bytes.pop(record, None)
            try:
                for listener in self._listeners:
                    listener.freed(record)
            except Exception as error:
                self._on_bug(error)


def _raise(error: Exception) -> None:
    raise error


torch_private.never_compile(StorageTable._forget)

"""Follow elements through copies, whatever their values are. An origin is right or unknown, and never a guess."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import Ints, StepStorage

MOST_FOLLOWED = 65_536
"""The most elements for which a gathering copy is rerun to learn where each came from."""
_LONGEST_CHAIN = 12
_KEEP_INDICES = ("clone", "_to_copy", "_pin_memory")
# Rerun on numbered elements, these would go wrong: they read by strides, reinterpret bytes or change signs.
_NOT_BY_INDEX = ("as_strided", "_reshape_alias", "view_as_", "_conj", "_neg")
# With a repeated index, a GPU lets any one of the values win.
_SCATTERS = ("scatter", "index_copy", "index_put", "_unsafe_index_put", "put", "max_unpool2d", "max_unpool3d")


@dataclass(frozen=True)
class Origin:
    """How a copy was filled."""

    itemsize: int
    sources: tuple[tuple[StepStorage, int], ...]
    """Each with the size of its elements."""
    locate: Callable[[Ints], tuple[Ints, Ints]]
    """For slots of the copy: which source, or -1 when none is known, and the slot there."""


def _sources(snapshots: Sequence[TensorSnapshot]) -> tuple[tuple[StepStorage, int], ...]:
    return tuple((snapshot.storage, snapshot.itemsize) for snapshot in snapshots if snapshot.storage)


def unknown(sources: Sequence[TensorSnapshot], copy: TensorSnapshot) -> Origin:
    return Origin(copy.itemsize, _sources(sources), lambda slots: (np.full_like(slots, -1), slots))


def same_indices(source: TensorSnapshot, copy: TensorSnapshot) -> Origin:
    """For a dense copy in which each element keeps its index. This is arithmetic, so any size will do."""
    old, new = source.layout, copy.layout
    assert old is not None and new is not None

    def locate(slots: Ints) -> tuple[Ints, Ints]:
        found = np.full_like(slots, old.offset)
        for size, stride, old_stride in zip(new.shape, new.stride, old.stride, strict=True):
            if size > 1:
                found += (slots - new.offset) // stride % size * old_stride
        return np.zeros_like(slots), found

    return Origin(copy.itemsize, _sources([source]), locate)


def _from_table(itemsize: int, sources: tuple[tuple[StepStorage, int], ...], which: Ints, slots: Ints) -> Origin:
    """The two arrays have an entry for each slot of the copy, and a last one for any slot beyond it."""
    which = which.astype(np.int32)

    def locate(asked: Ints) -> tuple[Ints, Ints]:
        asked = np.minimum(asked, len(slots) - 1)
        return which[asked].astype(np.int64), slots[asked]

    return Origin(itemsize, sources, locate)


def from_numbers(sources: Sequence[TensorSnapshot], copy: TensorSnapshot, numbers: Ints) -> Origin:
    """`numbers` is the copy made again from sources that hold 1, 2, 3 … in row-major order; 0 is padding."""
    which = np.concatenate([[-1], *(np.full(s.all_slots().size, n) for n, s in enumerate(sources))]).astype(np.int64)
    slots = np.concatenate([[0], *(source.all_slots() for source in sources)]).astype(np.int64)
    placed = np.zeros(copy.bare_facts.slots + 1, dtype=np.int64)
    placed[copy.all_slots()] = numbers.ravel()
    return _from_table(copy.itemsize, _sources(sources), which[placed], slots[placed])


def followable(snapshots: Sequence[TensorSnapshot]) -> bool:
    return all(s.layout and s.dtype is not None for s in snapshots) and (
        sum(s.layout.numel for s in snapshots if s.layout) <= 2 * MOST_FOLLOWED
    )


def of_write(source: TensorSnapshot, target: TensorSnapshot) -> Origin:
    """The origin of the target's storage after `target.copy_(source)`, which may have filled only a part of it."""
    assert source.layout and source.storage and target.layout and target.storage
    count, earlier = target.bare_facts.slots, target.storage.origin
    from_itself = source.storage is target.storage
    if source.layout.shape == target.layout.shape and target.layout.slots_read() == target.layout.numel == count:
        return unknown([], target) if from_itself else same_indices(source, target)
    earlier = earlier if earlier and earlier.itemsize == target.itemsize else unknown([], target)
    sources = earlier.sources + (() if from_itself else _sources([source]))
    if (
        count > MOST_FOLLOWED
        or not followable([source, target])
        or (from_itself and source.itemsize != target.itemsize)
    ):
        return Origin(target.itemsize, sources, unknown([], target).locate)
    which, slots = (np.array(column) for column in earlier.locate(np.arange(count + 1)))
    given = source.all_slots().reshape(source.layout.shape[max(0, source.layout.rank - target.layout.rank) :])
    read, written = np.broadcast_to(given, target.layout.shape).ravel(), target.all_slots()
    which[written], slots[written] = (which[read], slots[read]) if from_itself else (len(sources) - 1, read)
    return _from_table(target.itemsize, sources, which, slots)


def of_operation(event: OpEvent, sources: Sequence[TensorSnapshot], copies: Sequence[TensorSnapshot]) -> list[Origin]:
    """For each result of an operation that moves elements. Most are found by running it again on numbered ones."""
    name = event.info.name
    if name in _KEEP_INDICES and not event.written:
        return [same_indices(sources[0], copies[0])]
    reinterprets = name.startswith(_NOT_BY_INDEX) or (name == "view_copy" and "dtype" in event.info.arguments)
    races = name in _SCATTERS and copies[0].bare_facts.device != "cpu"
    if not (reinterprets or races) and followable([*sources, *copies]):
        results = _rerun_on_numbers(event)
        if [tuple(result.shape) for result in results] == [copy.bare_facts.shape for copy in copies]:
            numbers = (result.cpu().long().numpy() for result in results)
            return [from_numbers(sources, copy, held) for copy, held in zip(copies, numbers, strict=True)]
    return [unknown(sources, copy) for copy in copies]


def _rerun_on_numbers(event: OpEvent) -> list[torch.Tensor]:
    """The results when the sources hold 1, 2, 3 … and padding is 0. Empty if torch refuses such arguments."""
    info, first = event.info, 1

    def numbered(source: Any) -> Any:
        nonlocal first
        if not isinstance(source, torch.Tensor):
            return [numbered(item) for item in source]
        first += source.numel()
        numbers = torch.arange(first - source.numel(), first, dtype=torch.float32, device=source.device)
        return numbers.view(source.shape)

    given = dict(zip(info.arguments, event.args, strict=False), **event.kwargs)
    for name in (info.arguments[position] for position in info.moved):
        given[name] = numbered(given[name])
    for name in info.writes:
        outs = [torch.zeros(out.shape, dtype=torch.float32, device=out.device) for out in tensors_in(given[name])]
        given[name] = outs[0] if isinstance(given[name], torch.Tensor) else outs
    if info.name == "constant_pad_nd" and "value" in given:
        given["value"] = 0
    if info.name == "copy":
        given["self"] = torch.zeros(given["self"].shape, dtype=torch.float32, device=given["self"].device)
    positional = [given.pop(name) for name in info.arguments[: len(event.args)]]
    try:
        return tensors_in(info.op(*positional, **given)) or tensors_in([given[name] for name in info.writes])
    except RuntimeError:
        return []


def is_copy(storage: StepStorage, step: int) -> bool:
    """Whether a step filled this storage only by moving elements, some of them older than the step."""
    if storage.origin is None or storage.last_written == step:
        return False
    waiting, seen = [storage], {storage}
    while waiting:
        origin = waiting.pop().origin
        for source in {source.base for source, _ in origin.sources} - seen if origin else ():
            if source.created_in_step != step:
                return True
            seen.add(source)
            waiting += [source] if source.last_written != step else []
    return False


def follow_back(snapshot: TensorSnapshot, slots: Ints) -> tuple[StepStorage, Ints] | None:
    """The one older storage that a copy was filled from, past its step's temporaries, and the slots there.

    A slot is -1 where it is not known. The answer is None for a tensor that draws on several storages, or on none.
    """
    storage = snapshot.storage
    if storage is None or not _can_follow(storage, snapshot.itemsize):
        return None
    ends: dict[StepStorage, Ints] = {}

    def follow(copy: StepStorage, asked: Ints, path: frozenset[StepStorage]) -> None:
        assert copy.origin is not None
        which, found = copy.origin.locate(np.maximum(asked, 0))
        for source, itemsize in dict.fromkeys(copy.origin.sources):
            numbers = [number for number, each in enumerate(copy.origin.sources) if each == (source, itemsize)]
            there = np.where((asked >= 0) & np.isin(which, numbers), found, -1)
            is_temporary = source.created_in_step == storage.created_in_step and not source.label.startswith("S")
            if is_temporary and source not in path and len(path) < _LONGEST_CHAIN and _can_follow(source, itemsize):
                follow(source, there, path | {source})
            else:
                ends[source] = np.maximum(ends.get(source, there), there)

    follow(storage, slots, frozenset([storage]))
    return next(iter(ends.items())) if len(ends) == 1 else None


def _can_follow(storage: StepStorage, itemsize: int) -> bool:
    origin = storage.origin
    return origin is not None and origin.itemsize == itemsize and storage.last_written != storage.created_in_step

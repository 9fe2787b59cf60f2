"""Follow elements through copies, whatever their values are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from tensorscope.engine.aten import facts
from tensorscope.engine.observe.torch_private import Op
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import Ints, Origin, StepStorage

MOST_FOLLOWED = 65_536
"""The most elements for which a gathering copy is rerun to learn where each came from."""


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


def from_numbers(sources: Sequence[TensorSnapshot], copy: TensorSnapshot, numbers: Ints) -> Origin:
    """`numbers` is the copy made again from sources that hold 1, 2, 3 … in row-major order; 0 is filling."""
    which = np.concatenate([[-1], *(np.full(s.all_slots().size, n) for n, s in enumerate(sources))]).astype(np.int32)
    slots = np.concatenate([[0], *(source.all_slots() for source in sources)]).astype(np.int64)
    placed = np.zeros(copy.bare_facts.slots + 1, dtype=np.int64)
    placed[copy.all_slots()] = numbers.ravel()
    which, slots = which[placed], slots[placed]

    def locate(asked: Ints) -> tuple[Ints, Ints]:
        asked = np.minimum(asked, len(slots) - 1)
        return which[asked].astype(np.int64), slots[asked]

    return Origin(copy.itemsize, _sources(sources), locate)


def followable(snapshots: Sequence[TensorSnapshot]) -> bool:
    return all(s.layout and s.dtype is not None for s in snapshots) and (
        sum(s.layout.numel for s in snapshots if s.layout) <= 2 * MOST_FOLLOWED
    )


def of_operation(
    op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], sources: Sequence[TensorSnapshot], copy: TensorSnapshot
) -> Origin:
    name = facts(op).name
    if name in ("clone", "_to_copy"):
        return same_indices(sources[0], copy)
    if not followable([*sources, copy]):
        return unknown(sources, copy)
    stand_ins, first = [], 1
    for source in sources:
        assert source.layout is not None
        count = source.layout.numel
        numbered = torch.arange(first, first + count, dtype=torch.int32, device=source.bare_facts.device)
        stand_ins.append(numbered.float().view(source.layout.shape))
        first += count
    rest = args[1:2] if name == "constant_pad_nd" else args[1:]
    try:
        numbers = op(stand_ins if isinstance(args[0], list | tuple) else stand_ins[0], *rest, **kwargs)
        return from_numbers(sources, copy, numbers.cpu().long().numpy())
    except (RuntimeError, ValueError, IndexError, AttributeError):
        return unknown(sources, copy)


def is_copy(storage: StepStorage, step: int) -> bool:
    """Whether a step filled this memory only by moving elements, some of them older than itself."""
    if storage.origin is None or storage.last_written == step:
        return False
    sources = dict.fromkeys(source.base for source, _ in storage.origin.sources)
    return any(source.created_in_step != step or is_copy(source, step) for source in sources)


def follow_back(snapshot: TensorSnapshot, slots: Ints) -> tuple[StepStorage, Ints] | None:
    """The one older memory that a copy's slots were filled from, past its step's temporaries, and the slots there."""
    storage, itemsize = snapshot.storage, snapshot.itemsize
    if storage is None:
        return None
    step, followed = storage.created_in_step, None
    while (origin := storage.origin) and origin.itemsize == itemsize and len(set(origin.sources)) == 1:
        known = slots >= 0
        which, found = origin.locate(np.maximum(slots, 0))
        slots = np.where(known & (which >= 0), found, -1)
        storage, itemsize = origin.sources[0]
        followed = storage, slots
        if storage.created_in_step != step or storage.label.startswith("S"):
            break
    return followed

"""Rules in which the values of an index or a mask decide what is read."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.sources.picks import Indices, every_index, positions, slots_in_order, whole
from tensorscope.engine.tensor.sources.rules.arithmetic import MEAN, NO_REDUCTION
from tensorscope.engine.tensor.sources.rules.base import Read, all_of, broadcast, chosen, present
from tensorscope.engine.tensor.sources.tape import Entry, Operand

_ADDS_TO_TARGET = ("index_add", "index_reduce", "scatter_add", "scatter_reduce")


class _Lookup(NamedTuple):
    """Where an index sends some positions."""

    found: Indices
    selectors: list[Read]


def _values(read: Read) -> NDArray[Any]:
    return read.operand.numbers(slots_in_order(read.operand.layout, read.picks))


def _is_mask(operand: Operand) -> bool:
    return operand.snapshot.bare_facts.dtype in ("bool", "uint8")


def _true_indices(mask: Operand, shape: tuple[int, ...]) -> Indices:
    values = _values(all_of(mask)).reshape(mask.shape)
    return np.nonzero(np.broadcast_to(values, shape or (1,)))


def _mask_up_to(mask: Operand, found: Indices, shape: tuple[int, ...]) -> Read:
    """Which element a mask picks as its nth depends on all of the mask before that element."""
    count = int(positions(found, shape).max(initial=-1)) + 1
    return broadcast(mask, np.unravel_index(np.arange(count), shape), selects=True)


class _AdvancedIndex:
    """`x[i, :, mask]`: the indices broadcast together, and their dims go first unless they are neighbours."""

    def __init__(self, shape: tuple[int, ...], indices: list[Operand | None]) -> None:
        self._shape = shape
        self.by_first_dim: dict[int, Operand] = {}
        self._trues: dict[int, Indices] = {}
        indexed: list[int] = []
        dim = 0
        for index in indices:
            count = len(index.shape) if index and _is_mask(index) else 1
            if index:
                self.by_first_dim[dim] = index
                indexed += range(dim, dim + count)
            if index and _is_mask(index):
                self._trues[dim] = _true_indices(index, index.shape)
            dim += count
        shapes = (self._trues[d][0].shape if d in self._trues else i.shape for d, i in self.by_first_dim.items())
        common = np.broadcast_shapes(*shapes)
        self._sliced = [dim for dim in range(len(shape)) if dim not in indexed]
        first = indexed[0] if indexed[-1] - indexed[0] < len(indexed) else 0
        self._common = slice(first, first + len(common))
        sizes = [shape[dim] for dim in self._sliced]
        self.result_shape = (*sizes[:first], *common, *sizes[first:])

    def look_up(self, at: Indices) -> _Lookup:
        common = at[self._common]
        found = dict(zip(self._sliced, (*at[: self._common.start], *at[self._common.stop :]), strict=True))
        selectors = []
        for dim, index in self.by_first_dim.items():
            if trues := self._trues.get(dim):
                picked = tuple(true[common[-1] * (true.size > 1)] for true in trues)
                selectors.append(_mask_up_to(index, picked, index.shape))
            else:
                selectors.append(broadcast(index, common, selects=True))
                picked = (_values(selectors[-1]) % self._shape[dim],)
            found.update(enumerate(picked, start=dim))
        return _Lookup(tuple(np.broadcast_arrays(*(found[dim] for dim in range(len(self._shape))))), selectors)


def _look_up(entry: Entry, at: Indices) -> _Lookup:
    """For positions in the result of a gather, or in the values of a scatter: the elements that they stand for."""
    args, source = entry.args, next(entry.operands)
    if entry.name == "embedding":
        selector = Read(args["indices"], at[:-1], selects=True)
        return _Lookup((_values(selector), at[-1]), [selector])
    if "indices" in args:
        return _AdvancedIndex(source.shape, args["indices"]).look_up(at)
    if entry.name == "masked_select":
        shape = np.broadcast_shapes(source.shape, args["mask"].shape, (1,))
        found = tuple(true[at[0]] for true in _true_indices(args["mask"], shape))
        own = (i * (size > 1) for i, size in zip(found[len(shape) - len(source.shape) :], source.shape, strict=True))
        return _Lookup(tuple(own), [_mask_up_to(args["mask"], found, shape)])
    index = args["index"]
    if entry.name == "take":
        selector = Read(index, at, selects=True)
        flat = _values(selector) % source.layout.numel
        return _Lookup(np.unravel_index(flat, source.shape) if source.shape else (), [selector])
    if not source.shape or not at:
        selector = Read(index, whole(index.shape), selects=True)
        return _Lookup((_values(selector),) * len(source.shape), [selector])
    dim = args["dim"] % len(source.shape)
    selector = broadcast(index, (at[dim],) if entry.name.startswith("index_") else at, selects=True)
    picked = np.broadcast_to(_values(selector) % source.shape[dim], at[dim].shape)
    return _Lookup((*at[:dim], picked, *at[dim + 1 :]), [selector])


def gather(entry: Entry, output: int, at: Indices) -> list[Read]:
    found, selectors = _look_up(entry, at)
    return [Read(next(entry.operands), found), *selectors]


def adds_to_target(entry: Entry) -> bool:
    """Whether a scatter combines what it writes with what was there."""
    args = entry.args
    combines = entry.name in _ADDS_TO_TARGET or args.get("accumulate") or args.get("reduce")
    return bool(combines and args.get("include_self", True))


def scatter(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """The values that landed on these elements, the indices that sent them, and what they left as it was."""
    args, target = entry.args, entry.args["self"]
    advanced = _AdvancedIndex(target.shape, args["indices"]) if "indices" in args else None
    if advanced:
        shape = advanced.result_shape
    elif entry.name.startswith("index_") and target.shape:
        dim = args["dim"] % len(target.shape)
        shape = (*target.shape[:dim], args["index"].layout.numel, *target.shape[dim + 1 :])
    else:
        shape = args["index"].shape
    written = every_index(shape)
    landed = positions(_look_up(entry, written).found, target.shape) if math.prod(shape) else np.zeros(0, np.int64)
    wanted = positions(at, target.shape)
    hits, untouched = np.isin(landed, wanted), np.isin(wanted, landed, invert=True)
    if adds_to_target(entry):
        yield Read(target, at)
    elif untouched.any():
        yield Read(target, chosen(at, untouched))
    values = present(entry, "values", "src", "source", "value")
    if hits.any():
        written = chosen(written, hits)
        padded = (*[np.zeros(1, dtype=np.int64)] * len(shape), *written)
        yield from (broadcast(operand, padded) for operand in values)
        is_one_value = all(operand.layout.numel == 1 for operand in values)
        selectors = _look_up(entry, written).selectors
        yield from (read for read in selectors if not (is_one_value and _is_mask(read.operand)))
    for dim, index in advanced.by_first_dim.items() if advanced else ():
        if _is_mask(index):
            yield Read(index, at[dim : dim + len(index.shape)], selects=True)


def repetition(entry: Entry, output: int, at: Indices) -> list[Read]:
    """Which item a place belongs to depends on the counts up to that item's."""
    counts = entry.args["repeats"]
    last = np.searchsorted(_values(all_of(counts)).cumsum(), at[0].max(), side="right")
    return [Read(counts, (np.arange(last + 1),), selects=True)]


def concatenation(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    dim, start = entry.args.get("dim", 0) % len(at), 0
    for part in entry.args["tensors"]:
        if part.layout.numel:
            stacked = entry.name == "stack"
            size = 1 if stacked else part.shape[dim]
            inside = (start <= at[dim]) & (at[dim] < start + size)
            own = chosen(at, inside)
            if inside.any():
                yield Read(part, (*own[:dim], *([] if stacked else [own[dim] - start]), *own[dim + 1 :]))
            start += size


def class_loss(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """The score of each sample's target class, and that class's weight. The second output is the total weight."""
    scores, target = entry.args["self"], entry.args["target"]
    per_sample = output == 0 and at and entry.args.get("reduction", MEAN) == NO_REDUCTION
    samples = at if per_sample else every_index(target.shape)
    selector = Read(target, samples, selects=True)
    classes = _values(selector)
    counted = classes != entry.args.get("ignore_index", -100)
    samples, classes = chosen(samples, counted), classes[counted]
    if output == 0:
        yield Read(scores, (*samples[:1], classes, *samples[1:]) if len(scores.shape) > 1 else (classes,))
    yield from (Read(weight, (classes,)) for weight in present(entry, "weight"))
    yield selector

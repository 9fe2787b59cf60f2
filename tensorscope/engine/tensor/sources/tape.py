"""The operations of one step with their arguments, kept without keeping any tensor alive."""

import math
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorscope.core.layout.strides import Layout
from tensorscope.engine.observe.effects import FROM_OUTSIDE, OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.tensor.sources.picks import NotFollowed
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.storage import Bytes, Ints, StepStorage, StepStorages

MOST_ENTRIES = 1024
FUSED_ATTENTION = "attention"
"""The name of an entry that stands for the several operations of torch's plain attention."""
_SELECTORS = {"index", "indices", "mask", "repeats", "target", "attn_mask", "attn_bias"}
"""The arguments whose values decide which elements are read."""


@dataclass(eq=False)
class Operand:
    """A tensor as one operation saw it."""

    snapshot: TensorSnapshot
    step: int
    root: int = 0
    """The `id` of the tensor that it is a view of, which tells `x` from an alias of `x`."""
    overwritten: bool = False
    """The step wrote to its storage afterwards."""
    kept: Callable[[], Bytes | None] = lambda: None
    """The bytes of a large index or mask, for as long as there is room to keep them."""

    @property
    def layout(self) -> Layout:
        if self.snapshot.layout is None:
            raise NotFollowed("It involves a tensor without strides.")
        return self.snapshot.layout

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def base(self) -> StepStorage | None:
        return self.snapshot.base

    def as_it_was(self) -> TensorSnapshot:
        """It has no values if they were too many to keep, and have changed since."""
        snapshot, storage = self.snapshot, self.snapshot.storage
        if snapshot.frozen is not None or storage is None:
            return snapshot
        if (kept := self.kept()) is not None:
            return replace(snapshot, frozen=kept)
        changed = self.overwritten or max(storage.last_written, storage.base.last_written) > self.step
        return (
            snapshot.without_values("Its values have been overwritten; only its layout was kept.")
            if changed
            else snapshot
        )

    def numbers(self, slots: Ints) -> NDArray[Any]:
        """The values of an index or a mask, in the shape of `slots`."""
        found = self.as_it_was().numbers_at(np.ravel(slots))
        if found is None:
            raise NotFollowed("The values of an index or a mask that it used are not there to read.")
        return found.reshape(np.shape(slots))

    def laid_out(self, layout: Layout) -> "Operand":
        facts = replace(self.snapshot.bare_facts, shape=layout.shape, layout=layout)
        return replace(self, snapshot=replace(self.snapshot, bare_facts=facts))


@dataclass(eq=False)
class Entry:
    """One operation that is no view."""

    name: str
    """Without the underscore of an in-place operation."""
    info: OpInfo
    args: dict[str, Any]
    """By their names in the schema, with an `Operand` for each tensor. Defaults and `out` are missing."""
    outputs: list[Operand]

    @property
    def operands(self) -> Iterator[Operand]:
        for value in self.args.values():
            yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, Operand))


@dataclass(frozen=True)
class Escape:
    """Values that left torch, so that later operations may depend on them unseen."""

    position: int
    """How many entries came before it."""
    operand: Operand
    how: str


class Tape:
    """The step's recorder hands it each operation, with snapshots of the tensors by their `id`."""

    def __init__(self, storages: StepStorages, step: int) -> None:
        self.entries: list[Entry] = []
        self.escapes: list[Escape] = []
        self.is_full = False
        self._storages = storages
        self._step = step
        self._roots: dict[int, int] = {}
        self._operands: dict[StepStorage | None, list[Operand]] = {}
        self._first_bytes: dict[StepStorage | None, Bytes | None] = {}
        self._written: set[StepStorage | None] = set()
        self._masked_softmax: tuple[Entry, Entry] | None = None

    def add(
        self, event: OpEvent, before: Mapping[int, TensorSnapshot], after: Mapping[int, TensorSnapshot]
    ) -> Entry | None:
        """`before` has the operation's inputs as they were, and `after` its results and what it wrote to."""
        info = event.info
        for snapshot in before.values():
            self._first_bytes.setdefault(snapshot.storage, snapshot.frozen)
        if info.effect in (OpEffect.VIEW, OpEffect.RELAYOUT):
            for given in event.inputs[:1]:
                self._roots.update(dict.fromkeys(after, self._roots.get(id(given), id(given))))
            return None
        if len(self.entries) + len(self.escapes) >= MOST_ENTRIES:
            self.is_full = True
            self._overwrite(*self._operands)
            self.entries = []
            return None
        args = self._arguments(event, before)
        if torch.Tag.data_dependent_output in getattr(info.op, "tags", ()) and not _only_validates(event):
            for snapshot in before.values():
                self.escape(snapshot, "was read into Python, as by .item() or an if")
        self._overwrite(*(after[id(tensor)].base for tensor in event.written))
        outputs = [self.operand(snapshot, key) for key, snapshot in after.items()]
        if info.name in FROM_OUTSIDE:
            # `from_numpy` lends torch memory that may be older than the step.
            outputs = [made for made in outputs if made.base is made.snapshot.storage]
        if not outputs:
            return None
        entry = Entry(info.name.removesuffix("_"), info, args, outputs)
        self.entries.append(self._fused(entry))
        return entry

    def escape(self, snapshot: TensorSnapshot, how: str) -> None:
        if len(self.escapes) < MOST_ENTRIES:
            self.escapes.append(Escape(len(self.entries), Operand(snapshot, self._step), how))

    def at_start(self, snapshot: TensorSnapshot, identity: int) -> Operand:
        """A tensor from before the step, with the values that it had then."""
        storage = snapshot.storage
        is_written = self.is_full or snapshot.base in self._written
        first = self._first_bytes.get(storage)
        snapshot = replace(snapshot, frozen=first) if is_written or first is not None else snapshot.freeze()
        return Operand(
            snapshot, self._step, identity, is_written and bool(storage and storage.last_written == self._step)
        )

    def operand(self, snapshot: TensorSnapshot, identity: int) -> Operand:
        """A tensor as it is now."""
        operand = Operand(snapshot, self._step, self._roots.get(identity, identity))
        self._operands.setdefault(operand.base, []).append(operand)
        return operand

    def _overwrite(self, *storages: StepStorage | None) -> None:
        self._written.update(storages)
        for storage in storages:
            for operand in self._operands.pop(storage, ()):
                operand.overwritten = True

    def _arguments(self, event: OpEvent, snapshots: Mapping[int, TensorSnapshot]) -> dict[str, Any]:
        info = event.info
        if info.name in FROM_OUTSIDE:
            return {}
        # Another library's arguments may be anything, such as a closure that holds tensors.
        given = {"inputs": event.inputs}
        if info.op.namespace == "aten":
            given = dict(zip(info.arguments, event.args, strict=False), **event.kwargs)

        def recorded(name: str, value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [recorded(name, item) for item in value]
            if not isinstance(value, torch.Tensor):
                return value
            operand = self.operand(snapshots[id(value)], id(value))
            return self._with_bytes(operand) if name in _SELECTORS else operand

        outs = set(info.writes).intersection(event.kwargs)
        return {name: recorded(name, value) for name, value in given.items() if name not in outs}

    def _with_bytes(self, operand: Operand) -> Operand:
        storage = operand.snapshot.storage
        if operand.snapshot.frozen is None and storage and (kept := self._storages.keep_for_now(storage)) is not None:
            operand.kept = weakref.ref(kept)
        return operand

    def _fused(self, entry: Entry) -> Entry:
        """Without a fused kernel, attention runs as bmm, add, `_safe_softmax` and bmm.

        The last becomes one entry for all four, so that a hidden key is no source whichever kernel torch chose.
        """
        if entry.name == "_safe_softmax" and [each.name for each in self.entries[-2:]] == ["bmm", "add"]:
            scores, masked = self.entries[-2:]
            if isinstance(masked.args["other"], Operand) and masked.args["self"].base is scores.outputs[0].base:
                self._with_bytes(masked.args["other"])
                self._masked_softmax = scores, masked
        if entry.name != "bmm" or self._masked_softmax is None:
            return entry
        (scores, masked), self._masked_softmax = self._masked_softmax, None
        *batch, queries, keys = masked.outputs[0].shape
        if entry.args["self"].shape != (math.prod(batch), queries, keys):
            return entry

        def unfolded(operand: Operand, transposed: bool = False) -> Operand:
            shape, stride, order = operand.shape[1:], operand.layout.stride[1:], -1 if transposed else 1
            outer = (step * operand.layout.stride[0] for step in Layout.row_major(batch).stride)
            view = operand.laid_out(
                Layout((*batch, *shape[::order]), (*outer, *stride[::order]), operand.layout.offset)
            )
            self._operands.setdefault(view.base, []).append(view)
            return view

        args = {
            "query": unfolded(scores.args["self"]),
            "key": unfolded(scores.args["mat2"], transposed=True),
            "value": unfolded(entry.args["mat2"]),
            "attn_mask": masked.args["other"],
            "scale": 1.0,
            "dropout_p": self.entries[-1].name != "_safe_softmax",
        }
        return Entry(FUSED_ATTENTION, entry.info, args, [unfolded(entry.outputs[0])])


def _only_validates(event: OpEvent) -> bool:
    """Libraries test their arguments all the time, and `one_hot` reads its largest class."""
    site = event.site
    in_library = not site.direct or "-packages" in site.line.file
    is_test = isinstance(event.result, bool)
    return site.call == "one_hot" or (in_library and is_test)

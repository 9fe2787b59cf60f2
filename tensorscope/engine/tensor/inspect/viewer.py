"""Windows on the workspace's memory. Slots are picked first and converted second, so size does not matter."""

from dataclasses import replace

import numpy as np

from tensorscope.core.layout.strides import Index
from tensorscope.engine.tensor.autograd.graph import graph_of
from tensorscope.engine.tensor.inspect import statistics
from tensorscope.engine.tensor.inspect.blocks import read_blocks
from tensorscope.engine.tensor.inspect.colours import colours
from tensorscope.engine.tensor.inspect.completion import free_name
from tensorscope.engine.tensor.inspect.lit_parts import sources_of
from tensorscope.engine.tensor.inspect.subjects import Subject, find
from tensorscope.engine.tensor.run.changes import Changes
from tensorscope.engine.tensor.sources.picks import NotFollowed
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.autograd import BackwardPass, Graph
from tensorscope.protocol.sources import Sources
from tensorscope.protocol.tensor import (
    Cell,
    FindSources,
    FindUse,
    ReadBlocks,
    Relative,
    Summarize,
    TensorDetails,
    TensorFacts,
    TensorRef,
)
from tensorscope.protocol.values import Blocks, Statistics

_MOST_RELATIVES = 24
_MOST_SAMPLED_BESIDE = 10
_SAMPLE = 128
_SUMMARIZED_AT_ONCE = 1 << 16


def read(workspace: Workspace, ref: TensorRef, asked: tuple[int, ...]) -> dict[int, Cell]:
    subject = find(workspace, ref)
    return _cells(workspace, ref, subject.snapshot, asked) if subject else {}


def _cells(workspace: Workspace, ref: TensorRef, snapshot: TensorSnapshot, asked: tuple[int, ...]) -> dict[int, Cell]:
    if snapshot.storage is None or not asked:
        return {}
    slots = np.array(asked, dtype=np.int64)
    inside = (slots >= 0) & (slots < snapshot.bare_facts.slots)
    raw = snapshot.read(slots[inside])
    is_swapped = isinstance(snapshot.dtype, np.dtype) and not snapshot.dtype.isnative
    readable = slots[inside].tolist() if raw is not None else []
    values = dict(zip(readable, snapshot.decode(raw) if raw is not None else (), strict=False))
    patterns = (int.from_bytes(row, "big" if is_swapped else "little") for row in (() if raw is None else raw.tolist()))
    bits = dict(zip(readable, patterns, strict=True))
    hues, shades = colours(snapshot.storage, snapshot.byte_offset + slots * snapshot.itemsize)
    # An input is shown as it was before the step wrote anything.
    step = None if ref.beside is not None else workspace.latest if ref.name is not None else ref.step
    written = workspace.changes.get(step or 0, Changes()).written(snapshot, slots)
    followed = origins.follow_back(snapshot, slots)
    earlier = followed[1] if followed else np.full_like(slots, -1)
    return {
        slot: Cell(values.get(slot), bits.get(slot), hue, shade, is_written, None if old < 0 else old)
        for slot, hue, shade, is_written, old in zip(
            asked, hues.tolist(), shades.tolist(), written.tolist(), earlier.tolist(), strict=True
        )
    }


def inspect(workspace: Workspace, ref: TensorRef) -> TensorDetails | None:
    subject = find(workspace, ref)
    if subject is None:
        return None
    snapshot, variable = subject.snapshot, workspace.variables.get(subject.name)
    current = variable if variable and variable.snapshot.place == snapshot.place else None
    sharing = workspace.variables.sharing(snapshot, but=current.name if current else None)
    relatives = tuple(
        Relative(
            other.name,
            snapshot.overlaps(other.snapshot),
            other.snapshot.layout if _same_slots(snapshot, other.snapshot) else None,
        )
        for other in sharing[:_MOST_RELATIVES]
    )
    followed = origins.follow_back(snapshot, np.zeros(0, dtype=np.int64))
    graph, backward = _graph(workspace, ref, snapshot.bare_facts)
    beside = (
        _details(workspace, replace(ref, beside=number), Subject(*each, ref.step), number < _MOST_SAMPLED_BESIDE)
        for number, each in enumerate(subject.beside)
    )
    return replace(
        _details(workspace, ref, subject, with_values=True),
        code=current.code if current and ref != TensorRef() else None,
        relatives=relatives,
        relatives_left_out=len(sharing) - len(relatives),
        copied_from=followed[0].label if followed else "",
        free_name=free_name(workspace.names),
        colouring=subject.colouring,
        beside=tuple(beside),
        input_count=len(subject.derivation.inputs) if subject.derivation else 0,
        operators=subject.operators,
        graph=graph,
        backward=backward,
    )


def _graph(workspace: Workspace, ref: TensorRef, facts: TensorFacts) -> tuple[Graph | None, BackwardPass | None]:
    if ref.name is None:
        record = workspace.records.get(ref.step or 0) if ref.beside is None else None
        return (record.step.graph, record.step.backward) if record else (None, None)
    if facts.grad_fn:
        return graph_of(ref.name, workspace.tensor(ref.name), workspace.tensor_names()), None
    if ref.name.endswith(".grad"):
        steps = (record.step for number, record in workspace.records.items() if number <= workspace.latest)
        return None, next((step.backward for step in reversed(list(steps)) if step.backward), None)
    return None, None


def _details(workspace: Workspace, ref: TensorRef, subject: Subject, with_values: bool) -> TensorDetails:
    snapshot, facts = subject.snapshot, _facts(subject)
    if not with_values:
        return TensorDetails(ref, subject.name, None, facts, {})
    sample: list[int] = []
    if (layout := snapshot.layout) and layout.numel and facts.slots <= 4 * _SAMPLE:
        sample = [*range(facts.slots)]
    elif layout and layout.numel:
        # The first elements and a spread of the rest, to choose one column width for all.
        positions = [*range(min(layout.numel, _SAMPLE)), *((layout.numel - 1) * n // 16 for n in range(17))]
        sample = [layout.slot(layout.index(position)) for position in positions]
    cells = _cells(workspace, ref, snapshot, tuple(sample))
    summary = statistics.in_one_go(snapshot, _SUMMARIZED_AT_ONCE)
    return TensorDetails(ref, subject.name, None, facts, cells, statistics=summary)


def _facts(subject: Subject) -> TensorFacts:
    """With a note when the values are not those that the step saw."""
    snapshot, storage, facts = subject.snapshot, subject.snapshot.storage, subject.snapshot.facts
    if storage and snapshot.frozen is None and snapshot.dtype is not None:
        if storage.owner() is None:
            return replace(facts, note="This memory has been freed; only its layout was kept.")
        if subject.step is not None and storage.last_written > subject.step:
            return replace(facts, note=f"These values are from after the write in step {storage.last_written}.")
    return facts


def _same_slots(a: TensorSnapshot, b: TensorSnapshot) -> bool:
    return (a.storage, a.itemsize, a.byte_offset) == (b.storage, b.itemsize, b.byte_offset)


def _is_within(subject: Subject, index: Index) -> bool:
    """A request may have been overtaken by a step or a preview that gave the name to another tensor."""
    layout = subject.snapshot.layout
    return layout is not None and layout.numel > 0 and layout.nearest(index) == index


def blocks(workspace: Workspace, request: ReadBlocks) -> Blocks:
    subject = find(workspace, request.ref)
    if subject and _is_within(subject, tuple(part.stop - 1 for part in request.part)):
        return read_blocks(subject.snapshot, request)
    return Blocks([], [], False)


def summarize(workspace: Workspace, request: Summarize) -> Statistics | None:
    subject = find(workspace, request.ref)
    return statistics.advance(subject.snapshot, request.so_far) if subject else None


def find_sources(workspace: Workspace, request: FindSources) -> dict[Index, Sources]:
    subject = find(workspace, request.ref)
    if subject is None or subject.derivation is None:
        return {}
    return {index: sources_of(subject.derivation, index) for index in request.indices if _is_within(subject, index)}


def find_use(workspace: Workspace, request: FindUse) -> Index | str:
    subject, number = find(workspace, replace(request.ref, beside=None)), request.ref.beside or 0
    derivation = subject.derivation if subject and _is_within(subject, request.near) else None
    if derivation is None or number >= len(derivation.inputs):
        return "The result is gone."
    try:
        found = derivation.element_using(number, request.slot, request.near)
    except NotFollowed as reason:
        return f"Not followed. {reason}"
    return "No element of the result was made from it." if found is None else found

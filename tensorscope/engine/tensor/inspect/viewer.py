"""Windows on the workspace's memory. Slots are picked first and converted second, so size does not matter."""

from dataclasses import replace

import numpy as np

from tensorscope.engine.tensor.inspect.colours import colours
from tensorscope.engine.tensor.inspect.completion import free_name
from tensorscope.engine.tensor.run.changes import Changes
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import LAST_RESULT, Cell, Relative, TensorDetails, TensorRef

_MOST_RELATIVES = 24
_SAMPLE = 128


def _find(workspace: Workspace, ref: TensorRef) -> tuple[TensorSnapshot, str] | None:
    if ref.name is not None:
        variable = workspace.variables.get(ref.name)
        return (variable.snapshot, variable.name) if variable else None
    record = workspace.previewed if ref.step is None else workspace.records.get(ref.step)
    if record and ref.stage is not None and ref.stage < len(record.stages):
        return record.stages[ref.stage], record.step.stages[ref.stage].name
    return (record.result, record.step.name or LAST_RESULT) if record and record.result else None


def read(workspace: Workspace, ref: TensorRef, asked: tuple[int, ...]) -> dict[int, Cell]:
    found = _find(workspace, ref)
    if found is None or (storage := found[0].storage) is None or not asked:
        return {}
    snapshot = found[0]
    slots = np.array(asked, dtype=np.int64)
    inside = (slots >= 0) & (slots < snapshot.bare_facts.slots)
    raw = snapshot.read(slots[inside])
    values = iter(snapshot.decode(raw) if raw is not None else ())
    patterns = iter(raw if raw is not None else ())
    order = ">" if isinstance(snapshot.dtype, np.dtype) and not snapshot.dtype.isnative else "<"
    hues, shades = colours(storage, snapshot.byte_offset + slots * snapshot.itemsize)
    step = workspace.latest if ref.name is not None else ref.step
    written = workspace.changes.get(step or 0, Changes()).written(snapshot, slots)
    followed = origins.follow_back(snapshot, slots)
    cells = {}
    for n, slot in enumerate(asked):
        value, pattern = (next(values, None), next(patterns, None)) if inside[n] else (None, None)
        bits = None if pattern is None else int.from_bytes(pattern.tobytes(), "big" if order == ">" else "little")
        came_from = int(followed[1][n]) if followed and followed[1][n] >= 0 else None
        cells[slot] = Cell(value, bits, int(hues[n]), float(shades[n]), bool(written[n]), came_from)
    return cells


def inspect(workspace: Workspace, ref: TensorRef) -> TensorDetails | None:
    found = _find(workspace, ref)
    if found is None:
        return None
    snapshot, name = found
    facts, storage, layout = snapshot.facts, snapshot.storage, snapshot.layout
    variable = workspace.variables.get(name)
    current = variable if variable and variable.snapshot.place == snapshot.place else None
    if storage and ref.step is not None and snapshot.frozen is None and snapshot.dtype is not None:
        if storage.owner() is None:
            facts = replace(facts, note="This memory has been freed; only its layout was kept.")
        elif storage.last_written > ref.step:
            facts = replace(facts, note=f"These values are from after the write in step {storage.last_written}.")
    sharing = workspace.variables.sharing(snapshot, but=current.name if current else None)
    relatives = tuple(
        Relative(
            other.name,
            snapshot.overlaps(other.snapshot),
            other.snapshot.layout if _same_slots(snapshot, other.snapshot) else None,
        )
        for other in sharing[:_MOST_RELATIVES]
    )
    sample: list[int] = []
    if layout and layout.numel:
        # The first elements and a spread of the rest, to choose one column width for all.
        positions = [*range(min(layout.numel, _SAMPLE)), *((layout.numel - 1) * n // 16 for n in range(17))]
        sample = (
            [*range(facts.slots)] if facts.slots <= 4 * _SAMPLE else [layout.slot(layout.index(p)) for p in positions]
        )
    followed = origins.follow_back(snapshot, np.zeros(0, dtype=np.int64))
    return TensorDetails(
        ref,
        name,
        current.code if current and ref != TensorRef() else None,
        facts,
        read(workspace, ref, tuple(sample)),
        relatives,
        len(sharing) - len(relatives),
        followed[0].label if followed else "",
        free_name(workspace.names),
    )


def _same_slots(a: TensorSnapshot, b: TensorSnapshot) -> bool:
    return (a.storage, a.itemsize, a.byte_offset) == (b.storage, b.itemsize, b.byte_offset)

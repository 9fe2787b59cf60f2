"""Windows on the workspace's memory. Slots are picked first and converted second, so size does not matter."""

from dataclasses import replace

import numpy as np

from tensorscope.engine.tensor import origins
from tensorscope.engine.tensor.changes import Changes
from tensorscope.engine.tensor.completion import free_name
from tensorscope.engine.tensor.specimen import Specimen
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import LAST_RESULT, Cell, Portrait, Relative, Subject

_MOST_RELATIVES = 24
_SAMPLE = 128


def _find(workspace: Workspace, subject: Subject) -> tuple[Specimen, str] | None:
    if subject.name is not None:
        variable = workspace.variables.get(subject.name)
        return (variable.specimen, variable.name) if variable else None
    record = workspace.previewed if subject.step is None else workspace.records.get(subject.step)
    if record and subject.stage is not None and subject.stage < len(record.stages):
        return record.stages[subject.stage], record.step.stages[subject.stage].name
    return (record.result, record.step.name or LAST_RESULT) if record and record.result else None


def read(workspace: Workspace, subject: Subject, asked: tuple[int, ...]) -> dict[int, Cell]:
    found = _find(workspace, subject)
    if found is None or (memory := found[0].memory) is None or not asked:
        return {}
    specimen = found[0]
    slots = np.array(asked, dtype=np.int64)
    inside = (slots >= 0) & (slots < specimen.bare_facts.slots)
    raw = specimen.read(slots[inside])
    values = iter(specimen.decode(raw) if raw is not None else ())
    patterns = iter(raw if raw is not None else ())
    order = ">" if isinstance(specimen.dtype, np.dtype) and not specimen.dtype.isnative else "<"
    hues, shades = memory.colours(specimen.skew + slots * specimen.itemsize)
    step = workspace.latest if subject.name is not None else subject.step
    written = workspace.changes.get(step or 0, Changes()).written(specimen, slots)
    followed = origins.follow_back(specimen, slots)
    cells = {}
    for n, slot in enumerate(asked):
        value, pattern = (next(values, None), next(patterns, None)) if inside[n] else (None, None)
        bits = None if pattern is None else int.from_bytes(pattern.tobytes(), "big" if order == ">" else "little")
        came_from = int(followed[1][n]) if followed and followed[1][n] >= 0 else None
        cells[slot] = Cell(value, bits, int(hues[n]), float(shades[n]), bool(written[n]), came_from)
    return cells


def inspect(workspace: Workspace, subject: Subject) -> Portrait | None:
    found = _find(workspace, subject)
    if found is None:
        return None
    specimen, name = found
    facts, memory, layout = specimen.facts, specimen.memory, specimen.layout
    variable = workspace.variables.get(name)
    current = variable if variable and variable.specimen.place == specimen.place else None
    if memory and subject.step is not None and specimen.frozen is None and specimen.dtype is not None:
        if memory.owner() is None:
            facts = replace(facts, note="This memory has been freed; only its layout was kept.")
        elif memory.last_written > subject.step:
            facts = replace(facts, note=f"These values are from after the write in step {memory.last_written}.")
    sharing = workspace.variables.sharing(specimen, but=current.name if current else None)
    relatives = tuple(
        Relative(
            other.name,
            specimen.overlaps(other.specimen),
            other.specimen.layout if _same_slots(specimen, other.specimen) else None,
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
    followed = origins.follow_back(specimen, np.zeros(0, dtype=np.int64))
    return Portrait(
        subject,
        name,
        current.code if current and subject != Subject() else None,
        facts,
        read(workspace, subject, tuple(sample)),
        relatives,
        len(sharing) - len(relatives),
        followed[0].label if followed else "",
        free_name(workspace.names),
    )


def _same_slots(a: Specimen, b: Specimen) -> bool:
    return (a.memory, a.itemsize, a.skew) == (b.memory, b.itemsize, b.skew)

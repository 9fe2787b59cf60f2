"""The variables as a list: a page for the app, or in full for JSON."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from tensorscope.core.kinds import Effect
from tensorscope.engine.tensor.autograd import overview
from tensorscope.engine.tensor.inspect import lit_parts, statistics
from tensorscope.engine.tensor.run.changes import Changes
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.engine.tensor.state.unfold import is_optimizers_handle
from tensorscope.engine.tensor.state.variables import Variable
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.sources import CursorListing
from tensorscope.protocol.tensor import ListCursor, Listing, ListVariables, Step, Value, VariablePage, VariableRow

MOST_VALUES = 4096
_MOST_SUMMARIZED = 1 << 22
_MOST_OVERLAPS_NAMED = 5
_MOST_NEIGHBOURS_TRIED = 200


def page(workspace: Workspace, request: ListVariables) -> VariablePage:
    words = request.matching.casefold().split()

    def matches(variable: Variable, shared: bool) -> bool:
        text = f"{variable.name} {variable.snapshot.bare_facts.dtype}".casefold()
        return all(word in text or (shared and word == "shared") for word in words)

    places = []
    for group in map(_without_handles, workspace.variables.groups.values()):
        kept = [n for n, variable in enumerate(group) if not words or matches(variable, len(group) > 1)]
        places += [(group, n, n == kept[0], n == kept[-1]) for n in kept]
    changed = {variable.name for variable in workspace.changes.get(workspace.latest, Changes()).variables}
    rows, names = {}, workspace.tensor_names()
    for row, (group, n, first, last) in enumerate(places[request.start :][: request.count], request.start):
        variable, base = group[n], group[n].base
        near = group[max(0, n - _MOST_NEIGHBOURS_TRIED) : n + _MOST_NEIGHBOURS_TRIED]
        overlaps = (v.name for v in near if v is not variable and variable.snapshot.overlaps(v.snapshot))
        rows[row] = VariableRow(
            variable.name,
            variable.snapshot.facts,
            base.label if base else "",
            base.nbytes if base else 0,
            first,
            last,
            tuple(islice(overlaps, _MOST_OVERLAPS_NAMED)),
            variable.name in changed,
            overview.role_of(variable, names),
        )
    return VariablePage(len(places), rows)


def _without_handles(group: list[Variable]) -> list[Variable]:
    """An optimizer names every parameter a second time, which would hide the real aliases among them."""
    if len(group) == 1:
        return group
    named = {variable.identity for variable in group if not is_optimizers_handle(variable.code)}
    return [variable for variable in group if variable.identity not in named or not is_optimizers_handle(variable.code)]


def every_variable(workspace: Workspace) -> dict[str, Listing]:
    overlaps: dict[Variable, list[Variable]] = {variable: [] for variable in workspace.variables}
    for group in workspace.variables.groups.values():
        # Sweep by address, so that thousands of tensors in one buffer are not compared in pairs.
        still_open: list[Variable] = []
        for variable in sorted(group, key=lambda v: _addresses(v).start):
            still_open = [v for v in still_open if _addresses(v).stop > _addresses(variable).start]
            for other in still_open:
                if variable.snapshot.overlaps(other.snapshot):
                    overlaps[variable].append(other)
                    overlaps[other].append(variable)
            still_open.append(variable)
    kept = overview.bytes_kept(workspace.tensor_names())
    return {each.name: _listing(each.snapshot, others, kept.get(each.name, 0)) for each, others in overlaps.items()}


def _addresses(variable: Variable) -> range:
    span, storage = variable.snapshot.byte_span, variable.snapshot.storage
    return range(storage.address + span.start, storage.address + span.stop) if storage else span


def in_full(workspace: Workspace, number: int, step: Step) -> Step:
    record = workspace.records.get(number)
    if record is None or (result := record.result) is None:
        return step
    others = [v for v in workspace.variables.sharing(result, but=step.name) if result.overlaps(v.snapshot)]
    followed = None
    if step.effect is Effect.COPY and result.layout and result.layout.numel <= origins.MOST_FOLLOWED:
        followed = origins.follow_back(result, result.all_slots())
    origin = tuple(followed[1].tolist()) if followed and (followed[1] >= 0).all() else None
    kept = 0 if step.graph is None else step.graph.keeps_bytes if step.graph.is_whole else None
    return replace(step, listing=_listing(result, others, kept), origin=origin)


def _listing(snapshot: TensorSnapshot, overlapping: Sequence[Variable], keeps_bytes: int | None) -> Listing:
    names = [tuple(sorted(v.name for v in overlapping if v.nested == nested)) for nested in (False, True)]
    return Listing(
        snapshot.facts,
        names[0],
        names[1],
        _values(snapshot),
        statistics.in_one_go(snapshot, _MOST_SUMMARIZED),
        keeps_bytes,
    )


def cursor(workspace: Workspace, request: ListCursor) -> CursorListing | None:
    record = workspace.records.get(request.ref.step or 0)
    layout = record.result.layout if record and record.result else None
    if record is None or record.derivation is None or layout is None or not layout.numel:
        return None
    return lit_parts.listing_of(record.derivation, layout.nearest(request.index))


def _values(snapshot: TensorSnapshot) -> object:
    layout = snapshot.layout
    if layout is None or max(layout.numel, *layout.shape, 0) > MOST_VALUES:
        return None
    raw = snapshot.read(snapshot.all_slots())
    return None if raw is None else _nest([snapshot.bare_facts.as_read(v) for v in snapshot.decode(raw)], layout.shape)


def _nest(flat: list[Value], shape: tuple[int, ...]) -> object:
    if not shape:
        return flat[0]
    run = len(flat) // max(shape[0], 1)
    return [_nest(flat[n * run : (n + 1) * run], shape[1:]) for n in range(shape[0])]

"""After a step has run: its result, its effect and its warnings."""

import ast
from dataclasses import replace
from typing import Any

from tensorscope.core.kinds import Effect
from tensorscope.core.steps.script import opened_path
from tensorscope.core.text.units import listing
from tensorscope.engine.tensor.run import hazards, numpy_steps, short_values
from tensorscope.engine.tensor.run.changes import Changes
from tensorscope.engine.tensor.run.record import StepRecord
from tensorscope.engine.tensor.run.statement_run import StatementRun, leading_tensor
from tensorscope.engine.tensor.state.variables import Variable, Variables
from tensorscope.protocol.tensor import LAST_RESULT


def summarize_step(run: StatementRun, changes: Changes, names: dict[str, Any], variables: Variables) -> StepRecord:
    statement, operations = run.statement, run.recorder.operations
    wrote = bool(changes.variables or run.recorder.changed_tensors)
    effect = Effect.IN_PLACE if wrote else Effect.NONE
    variable = None if run.error else _result(run, changes, names, variables)
    result = variables.value(variable.name) if variable else None
    snapshot = None
    if variable and result is not None:
        snapshot = run.examine_result(result)
        effect = run.effect(result, snapshot)
        snapshot = replace(snapshot, axes=snapshot.axes or variable.snapshot.axes)
        variables.name_axes(variable.name, snapshot.axes)
        by_form = statement.written_into() or (isinstance(statement.node, ast.AugAssign) and effect is Effect.SAME)
        if (wrote or by_form) and not statement.only_binds:
            effect = Effect.IN_PLACE
    _name_inputs(run, variables)
    run.release()

    record = run.record(effect, variable.name if variable else None, snapshot)
    bound = variables.under(statement.binds) if statement.only_binds else []
    # Asked only of a result without a name, since grouping the variables reads every one of them.
    storage = snapshot.storage if snapshot and variable and variable.root == LAST_RESULT else None
    warnings = [
        *run.lost_writes(storage if storage and storage not in variables.groups else None),
        *numpy_steps.lost_writes(statement, names),
        *hazards.overlapping_writes(operations, [v for v in changes.variables if v.root in statement.mentions]),
        *hazards.pinned_storages(bound, [old for old in run.given if old.root in statement.binds], variables),
    ]
    if (path := opened_path(statement.code)) and not run.error:
        record.step = replace(record.step, name=changes.first_added, output=_replaced(changes.rebound, path))
    if run.recorder.ran_backward and snapshot is None and not run.error:
        record.shown = [(each.name, each.snapshot.freeze()) for each in _gradient_and_leaf(run.number, variables)]
    record.step = replace(
        record.step,
        value="" if run.error else short_values.of_step(statement, names, record.result),
        shown=record.shown[0][0] if record.shown else None,
        changed=tuple(variable.name for variable in changes.variables if not variable.nested),
        nested_changed=tuple(variable.name for variable in changes.variables if variable.nested),
        warnings=() if run.error else tuple(warnings),
    )
    return record


def _gradient_and_leaf(step: int, variables: Variables) -> list[Variable]:
    """One that the step filled. A leaf with a name of its own goes before a module's."""
    pairs = []
    for gradient in variables:
        storage = gradient.snapshot.storage
        is_filled = (
            gradient.name.endswith(".grad") and storage and step in (storage.created_in_step, storage.last_written)
        )
        if is_filled and (leaf := variables.get(gradient.name.removesuffix(".grad"))):
            pairs.append([gradient, leaf])
    return min(pairs, key=lambda pair: pair[1].nested, default=[])


def _replaced(names: list[str], path: str) -> str:
    keep_both = f"To keep both, undo and type: import tensorscope; other = tensorscope.load({path!r})"
    return f"This replaced {listing(names)}. {keep_both}" if names else ""


def _result(run: StatementRun, changes: Changes, names: dict[str, Any], variables: Variables) -> Variable | None:
    """An expression's value, else what was assigned, else what was written to."""
    statement = run.statement
    if leading_tensor(run.value) is not None:
        last = variables.under([LAST_RESULT])[0]
        same = [variable for variable in variables.under(statement.mentions) if variable.identity == last.identity]
        return min(same, key=lambda variable: variable.code not in statement.code, default=last)
    if not isinstance(statement.node, ast.FunctionDef | ast.ClassDef | ast.Expr | ast.Delete):
        for root in statement.binds if statement.only_binds else reversed(statement.binds):
            if leading_tensor(names.get(root)) is not None and root != LAST_RESULT:
                return next(iter(variables.under([root])), None)
    written = [name.id for target in statement.written_into() for name in numpy_steps.moved_names(target)]
    changed = [v.name for root in statement.mentions for v in changes.variables if v.root == root and not v.nested]
    return next(filter(None, map(variables.get, [*written, *changed[:1]])), None)


def _name_inputs(run: StatementRun, variables: Variables) -> None:
    """The left side of a pattern labels the variable that went in, if nothing else has."""
    named = {source.place: source.axes for op in run.recorder.operations for source in op.inputs if source.axes}
    for old in run.given if named else ():
        now = variables.get(old.name)
        if now and not now.snapshot.axes and now.snapshot.place in named:
            variables.name_axes(now.name, named[now.snapshot.place])

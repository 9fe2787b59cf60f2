"""NumPy has no dispatcher to watch, so its copies and lost writes are read from the statement."""

import ast
import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tensorscope.core.kinds import WarningKind
from tensorscope.engine.observe.lost_writes import lost_write_message
from tensorscope.engine.tensor.preview.evaluator import Evaluator, NotPure
from tensorscope.engine.tensor.run.statement import Statement, called_name
from tensorscope.engine.tensor.state import origins
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.protocol.tensor import Hazard

_MOVES = set(
    """array as_tensor asarray ascontiguousarray asfortranarray astype block broadcast_to clone column_stack
    concat concatenate copy deepcopy delete diagonal dstack expand_dims flatten flip fliplr flipud hstack moveaxis numpy
    pack pad ravel rearrange repeat reshape resize roll rot90 squeeze stack swapaxes take take_along_axis tensor tile
    transpose unpack view vstack""".split()  # noqa: SIM905
)
# The expression cannot be evaluated a second time, or not on other values.
_NOT_REPEATABLE = (NotPure, LookupError, TypeError, ValueError, RuntimeError, AttributeError)
_MODULES = ("np", "numpy", "torch", "einops", "copy")


def moved_names(node: ast.expr | None) -> list[ast.Name]:
    """The names whose elements an expression only moves about. Empty if it computes anything."""
    match node:
        case ast.Name():
            return [node]
        case ast.Subscript(inner) | ast.Attribute(inner, "T" | "mT"):
            return moved_names(inner)
        case ast.List(items) | ast.Tuple(items):
            found = [moved_names(item) for item in items]
            return [name for names in found for name in names] if all(found) else []
        case ast.Call(ast.Attribute(inner), args) if called_name(node) in _MOVES:
            return moved_names(args[0] if getattr(inner, "id", "") in _MODULES and args else inner)
        case ast.Call(ast.Name(), [first, *_]) if called_name(node) in _MOVES:
            return moved_names(first)
    return []


def note_copy(
    value: ast.expr, sources: Mapping[str, TensorSnapshot], result: TensorSnapshot, names: Mapping[str, Any]
) -> None:
    """Give the result an origin, if the expression filled it from variables. `names` are as before the step."""
    value = copy.deepcopy(value)
    leaves = moved_names(value)
    if not leaves or result.storage is None or any(leaf.id not in sources for leaf in leaves):
        return
    moved = [sources[leaf.id] for leaf in leaves]
    result.storage.origin = origins.unknown(moved, result)
    if not origins.followable([*moved, result]) or not all(source.bare_facts.numpy for source in moved):
        return
    stand_ins: dict[str, object] = {}
    first = 1
    for leaf in leaves:
        numbered = np.empty_like(names[leaf.id], dtype=np.int64, subok=False)
        numbered[...] = np.arange(first, first + numbered.size).reshape(numbered.shape)
        first += numbered.size
        leaf.id = f"<{first} {len(stand_ins)}>"
        stand_ins[leaf.id] = numbered
    for call in ast.walk(value):
        if isinstance(call, ast.Call) and called_name(call) == "astype":
            call.args, call.keywords = [ast.Constant("int64")], []
    try:
        numbers = Evaluator({**names, **stand_ins}).evaluate(value)
    except _NOT_REPEATABLE:
        return  # It stays a copy whose elements cannot be followed.
    numbers = numbers[0] if isinstance(numbers, tuple | list) else numbers
    if isinstance(numbers, np.ndarray) and numbers.dtype == np.int64 and numbers.shape == result.bare_facts.shape:
        result.storage.origin = origins.from_numbers(moved, result, numbers)


def arrays_written(statement: Statement, names: Mapping[str, Any]) -> Iterator[tuple[Any, Any]]:
    """For `a[mask][0] = 1`: the array `a`, and what `a[mask]` gives."""
    augmented = statement.targets if isinstance(statement.node, ast.AugAssign) else []
    for target in statement.written_into() or augmented:
        match moved_names(target):
            case [ast.Name(name)] if isinstance(names.get(name), np.ndarray):
                try:
                    part = Evaluator(names).evaluate(target)
                except _NOT_REPEATABLE:
                    continue
                if isinstance(part, np.ndarray):
                    yield names[name], part


def lost_writes(statement: Statement, names: Mapping[str, Any]) -> Iterator[Hazard]:
    for whole, part in arrays_written(statement, names):
        if part.size and not np.may_share_memory(whole, part):
            yield Hazard(WarningKind.LOST_WRITE, lost_write_message("NumPy"))

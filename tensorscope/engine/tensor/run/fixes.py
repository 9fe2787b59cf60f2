"""Code to type instead of a view that failed, or of a reshape that copied.

A fix is the user's own operand with another ending. It is offered only where that operand would give the same tensor
again, and a fix that is called free has first been run on a meta tensor with the operand's layout.
"""

import ast
import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import blockers, resolve_shape
from tensorscope.engine.diagnose import as_receiver, operand_of
from tensorscope.engine.tensor.preview.evaluator import Evaluator, NotPure
from tensorscope.engine.tensor.run.recorder import Operation
from tensorscope.engine.tensor.run.stages import reshaped_to
from tensorscope.engine.tensor.run.statement import Statement, called_name
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.protocol.tensor import LAST_RESULT, Fix

_OPERAND = "__operand__"
_RESHAPES = ("reshape", "reshape_as", "flatten")


def for_failed_view(operand: ast.expr, tensor: TensorSnapshot, sizes: Sequence[int]) -> tuple[Fix, ...]:
    assert tensor.layout is not None
    name, sizes_text, nbytes = as_receiver(operand), ", ".join(map(str, sizes)), tensor.layout.numel * tensor.itemsize
    return (
        Fix(f"{name}.reshape({sizes_text})", nbytes),
        Fix(f"{name}.contiguous().view({sizes_text})", nbytes),
        *_in_storage_order(operand, tensor.layout, sizes),
    )


def around_copy(statement: Statement, operations: Sequence[Operation], names: Mapping[str, Any]) -> tuple[Fix, ...]:
    """For a statement whose outermost call is a reshape or a rearrange, and ends by copying."""
    call, shape = statement.value, reshaped_to(operations, len(operations) - 2) if len(operations) > 1 else None
    if not (shape and isinstance(call, ast.Call)) or statement.written_into():
        return ()
    rebound = {*statement.binds, LAST_RESULT}
    if any(isinstance(node, ast.Name) and node.id in rebound for node in ast.walk(call)):
        return ()
    clone = operations[-2]
    if called_name(call) in ("rearrange", "repeat"):
        is_list = any(op.name == "stack" and op.einops_inputs is clone.einops_inputs for op in operations)
        layout = clone.einops_inputs[0].layout if clone.einops_inputs and not is_list else None
        return tuple(_without_merging(call, layout, names)) if layout else ()
    layout = clone.inputs[0].layout
    if layout and called_name(call) in _RESHAPES and (operand := operand_of(call, names)):
        return tuple(_in_storage_order(operand, layout, shape))
    return ()


def _in_storage_order(operand: ast.expr, layout: Layout, sizes: Sequence[int]) -> Iterator[Fix]:
    """Only for a flat shape. Any other would come out with its dims mixed up, as heads with tokens, and not fail."""
    shape = resolve_shape(sizes, layout.numel)
    if shape is None or sum(size != 1 for size in shape) > 1:
        return
    order = tuple(sorted(range(layout.rank), key=lambda dim: -layout.stride[dim]))
    walked = Layout(tuple(layout.shape[dim] for dim in order), tuple(layout.stride[dim] for dim in order))
    ending = f".permute{order}.view({', '.join(map(str, sizes))})"
    if not blockers(walked, shape) and _gives_view(ast.parse(_OPERAND + ending, mode="eval").body, layout, {}):
        yield Fix(as_receiver(operand) + ending, 0, "but reorders the elements")


def _without_merging(call: ast.Call, layout: Layout, names: Mapping[str, Any]) -> Iterator[Fix]:
    """The same einops call, with the groups on its right side left apart."""
    match call.args:
        case [operand, ast.Constant(str(pattern))] if not isinstance(operand, ast.Starred):
            left, _, right = pattern.partition("->")
            apart = re.sub(r"[()]", " ", re.sub(r"\(\s*\)", " 1 ", right))
            fixed = copy.copy(call)
            fixed.args = [ast.Name(_OPERAND, ast.Load()), ast.Constant(f"{left.strip()} -> {' '.join(apart.split())}")]
            if _gives_view(fixed, layout, names):
                fixed.args[0] = operand
                yield Fix(ast.unparse(fixed), 0, "without merging")


def _gives_view(expression: ast.expr, layout: Layout, names: Mapping[str, Any]) -> bool:
    stand_in = torch.empty_strided(layout.shape, layout.stride, device="meta")
    try:
        result = Evaluator({**names, _OPERAND: stand_in}).evaluate(expression)
    except (NotPure, RuntimeError):
        return False
    return result.untyped_storage() is stand_in.untyped_storage()

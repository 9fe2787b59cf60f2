"""Explain a failed view, matmul or broadcast. Torch's own message always comes first."""

import ast
import linecache
import math
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from types import FrameType, ModuleType
from typing import Any

import torch

from tensorscope.core.layout import mismatches
from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import Blocker, blockers, resolve_shape
from tensorscope.core.steps import statements
from tensorscope.engine import einops_errors
from tensorscope.engine.arrays import layout_of, tensors_in
from tensorscope.engine.observe.subscriber import Call
from tensorscope.protocol.tensor import StepError

Describe = Callable[[Sequence[Blocker]], str]
_MATMULS = {"matmul", "mm", "bmm", "mv", "dot", "__matmul__"}
_WRITES = {"copy_", "add_", "sub_", "mul_", "div_", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_BROADCAST_MESSAGES = ("must match the size", "broadcast", "must match the existing size")


def sentences(blocking: Sequence[Blocker]) -> str:
    return " ".join(blocker.sentence() for blocker in blocking)


def diagnose(error: BaseException, call: Call | None, describe: Describe = sentences) -> StepError:
    found = StepError(type(error).__name__, _message(error))
    if in_users_axes := einops_errors.explain(error):
        return replace(found, explanation=in_users_axes)
    tensors = tensors_in([*call.args, *call.kwargs.values()]) if call else []
    if not call or not tensors or any(t.is_nested or t.layout != torch.strided for t in tensors):
        return found
    if call.name in ("view", "view_as", "reshape", "reshape_as", "_unsafe_view"):
        return _reshaping(found, tensors[0], call, describe)
    return replace(found, explanation=_mismatch(call.name, [tuple(t.shape) for t in tensors], found.message))


def _message(error: BaseException) -> str:
    try:
        return str(error).strip()
    except Exception:
        return "(the message could not be read)"


def _mismatch(name: str, shapes: list[tuple[int, ...]], message: str) -> str:
    if len(shapes) < 2:
        return ""
    if name in _MATMULS:
        return mismatches.why_no_matmul(shapes[0], shapes[1])
    if name == "linear" and len(shapes[1]) == 2 and shapes[0] and shapes[0][-1] != shapes[1][1]:
        return f"The input {shapes[0]} ends in {shapes[0][-1]}, but the weight {shapes[1]} takes {shapes[1][1]}."
    if not any(words in message for words in _BROADCAST_MESSAGES) or name in ("einsum", "__setitem__"):
        return ""
    return mismatches.why_no_fit(*shapes[:2]) if name in _WRITES else mismatches.why_no_broadcast(shapes)


def sizes_asked_for(call: Call) -> Sequence[Any]:
    """What a `view` or a `reshape` was given: sizes, or one dtype."""
    rest = [*call.args[1:], *call.kwargs.values()]
    match rest:
        case [torch.Tensor() as other]:
            return other.shape
        case [list() | tuple() as sizes]:
            return sizes
    return rest


def _reshaping(found: StepError, tensor: torch.Tensor, call: Call, describe: Describe) -> StepError:
    layout, sizes = layout_of(tensor), sizes_asked_for(call)
    if len(sizes) == 1 and isinstance(sizes[0], torch.dtype):
        return replace(found, explanation=_why_no_reinterpreting(layout, tensor.itemsize, sizes[0].itemsize))
    if not sizes or not all(isinstance(size, int) for size in sizes):
        return found
    shape = resolve_shape(sizes, layout.numel)
    if shape is None:
        return replace(found, explanation=_why_no_such_shape(layout, tuple(sizes)))
    blocking = blockers(layout, shape)
    if not blocking:
        return found
    return replace(found, explanation=describe(blocking), blocking_dims=tuple((b.outer, b.inner) for b in blocking))


def _why_no_such_shape(layout: Layout, asked: tuple[int, ...]) -> str:
    known = math.prod(size for size in asked if size != -1)
    has = f"{layout.shape} has {layout.numel:,} elements"
    if asked.count(-1) > 1:
        return "Only one size can be -1: with two, there is no single answer."
    if any(size < -1 for size in asked):
        return "No size can be negative, apart from one -1 for torch to work out."
    if -1 not in asked:
        return f"{has}, but {asked} needs {known:,}."
    if known == 0:
        return f"{has}, and beside a size of 0 the -1 could be anything."
    return f"{has}, which do not divide by {known:,}, so no size fits the -1."


def _why_no_reinterpreting(layout: Layout, old: int, new: int) -> str:
    change = f"Going from {old} to {new} bytes an element resizes the last dim"
    if old == new:
        return ""
    if not layout.shape:
        return f"{change}, and a 0-D tensor has none. Add one with .reshape(1)."
    if layout.stride[-1] != 1:
        return f"{change}, so its stride must be 1, but it is {layout.stride[-1]}. Call .contiguous() first."
    if new < old:
        return ""
    return f"{change}: its size ({layout.shape[-1]}), the offset and the other strides must all divide by {new // old}."


def failed_operand(error: BaseException) -> tuple[ast.expr, FrameType] | None:
    """The user's own expression for the tensor whose `view` failed, and the frame that it is in."""
    places = zip(traceback.walk_tb(error.__traceback__), traceback.extract_tb(error.__traceback__), strict=True)
    for (frame, _), place in reversed(list(places)):
        if not str(frame.f_globals.get("__name__")).startswith("tensorscope."):
            tree = statements.parse("".join(linecache.getlines(place.filename)))
            for node in ast.walk(tree) if tree else ():
                # Python moves the start of a call that spans lines, and never its end.
                if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (
                    place.end_lineno,
                    place.end_colno,
                ):
                    is_view = getattr(node.func, "attr", "") in ("view", "view_as")
                    operand = operand_of(node, frame.f_globals) if is_view else None
                    return (operand, frame) if operand else None
            return None
    return None


def operand_of(call: ast.Call, names: Mapping[str, Any]) -> ast.expr | None:
    """`x` in `x.view(-1)`, in `torch.flatten(x)` and in `torch.Tensor.view(x, -1)`."""
    if not isinstance(call.func, ast.Attribute):
        return None
    if not isinstance(_look_up(call.func.value, names), ModuleType | type):
        return call.func.value
    return call.args[0] if call.args and not isinstance(call.args[0], ast.Starred) else None


def _look_up(node: ast.expr, names: Mapping[str, Any]) -> object:
    """The value of a dotted name within modules, without running any code."""
    if isinstance(node, ast.Attribute) and isinstance(module := _look_up(node.value, names), ModuleType):
        return vars(module).get(node.attr)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def as_receiver(operand: ast.expr) -> str:
    """The expression, in brackets if a method could not follow it otherwise."""
    return ast.unparse(ast.Attribute(operand, "_")).removesuffix("._")


def copying_fix(error: BaseException, sizes: Sequence[int]) -> str:
    """A sentence on what to write in place of a failed `view`, for code that cannot be typed at the prompt."""
    found = failed_operand(error)
    if found is None:
        return "To copy instead, call reshape in place of view."
    return f"To copy instead, write {as_receiver(found[0])}.reshape({', '.join(map(str, sizes))})."

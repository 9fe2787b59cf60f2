"""Explain a failed view, matmul or broadcast. Torch's own message always comes first."""

import ast
import linecache
import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from tensorscope.core.layout import mismatches
from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import Blocker, blockers, resolve_shape
from tensorscope.core.steps import statements
from tensorscope.engine.arrays import layout_of
from tensorscope.engine.aten import tensors_in
from tensorscope.protocol.tensor import Fix, StepError

Describe = Callable[[Sequence[Blocker]], str]
OTHER_ORDER = "but reorders the elements"
_MATMULS = {"matmul", "mm", "bmm", "mv", "dot", "__matmul__"}
_WRITES = {"copy_", "add_", "sub_", "mul_", "div_", "__iadd__", "__isub__", "__imul__", "__itruediv__"}
_BROADCAST_MESSAGES = ("must match the size", "broadcast", "must match the existing size")


@dataclass(frozen=True)
class Call:
    """A torch function, method or ATen operation by its bare name, with its arguments."""

    name: str
    args: Sequence[Any]


def sentences(blocking: Sequence[Blocker]) -> str:
    return " ".join(blocker.sentence() for blocker in blocking)


def diagnose(error: BaseException, call: Call | None, describe: Describe = sentences) -> StepError:
    found = StepError(type(error).__name__, _message(error))
    tensors = list(tensors_in(call.args)) if call else []
    if not call or not tensors or any(t.is_nested or t.layout != torch.strided for t in tensors):
        return found
    if call.name in ("view", "view_as", "reshape", "reshape_as", "_unsafe_view"):
        return _reshaping(found, error, tensors[0], call.args[1:], describe)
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


def _reshaping(
    found: StepError,
    error: BaseException,
    tensor: torch.Tensor,
    rest: Sequence[Any],
    describe: Describe,
) -> StepError:
    layout = layout_of(tensor)
    match rest:
        case [torch.dtype() as dtype]:
            return replace(found, explanation=_why_no_reinterpreting(layout, tensor.itemsize, dtype.itemsize))
        case [torch.Tensor() as other]:
            rest = other.shape
        case [list() | tuple() as sizes]:
            rest = sizes
    if not rest or not all(isinstance(size, int) for size in rest):
        return found
    shape = resolve_shape(rest, layout.numel)
    if shape is None:
        return replace(found, explanation=_why_no_such_shape(layout, tuple(rest)))
    blocking = blockers(layout, shape)
    if not blocking:
        return found
    name, sizes_text, nbytes = receiver_of(error), ", ".join(map(str, rest)), layout.numel * tensor.itemsize
    fixes = [Fix(f"{name}.reshape({sizes_text})", nbytes), Fix(f"{name}.contiguous().view({sizes_text})", nbytes)]
    if order := storage_order(layout, shape):
        fixes.append(Fix(f"{name}.permute{order}.view({sizes_text})", 0, OTHER_ORDER))
    return replace(
        found,
        explanation=describe(blocking),
        blocking_dims=tuple((pair.outer, pair.inner) for pair in blocking),
        fixes=tuple(fixes),
    )


def storage_order(layout: Layout, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The permutation that walks the storage forwards, if `shape` is flat and a view of that.

    Any other shape would come out with its dims mixed up, as heads with tokens, and nothing would fail.
    """
    if sum(size != 1 for size in shape) > 1:
        return None
    order = tuple(sorted(range(layout.rank), key=lambda dim: -layout.stride[dim]))
    walked = Layout(tuple(layout.shape[dim] for dim in order), tuple(layout.stride[dim] for dim in order))
    return None if blockers(walked, shape) else order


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


def receiver_of(error: BaseException) -> str:
    """The user's own words for the tensor whose `view` failed."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.lineno and frame.lineno == frame.end_lineno:
            line = linecache.getline(frame.filename, frame.lineno).encode()
            tree = statements.parse(line[frame.colno : frame.end_colno].decode(errors="replace"))
            match tree and tree.body:
                case [ast.Expr(ast.Call(ast.Attribute(receiver, "view" | "view_as")))]:
                    return ast.unparse(ast.Attribute(receiver, "_")).removesuffix("._")
    return "tensor"

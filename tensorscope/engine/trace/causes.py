"""Say why a copy was made, and how to do without it where there is a way."""

from dataclasses import dataclass, replace

from tensorscope.core.kinds import CopyKind
from tensorscope.core.layout.strides import Layout
from tensorscope.core.layout.views import blockers
from tensorscope.engine.observe.bytecode import INDEXING
from tensorscope.engine.observe.effects import FROM_OUTSIDE

_MATMULS = {"@", "@=", "matmul", "einsum", "linear", "tensordot", "inner", "bilinear"}
_RESHAPES = {"reshape", "reshape_as", "flatten", "ravel", "rearrange", "repeat", "reduce", "pack", "unpack"}
_ASKED_CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16", "long", "int", "short", "bool", "byte"}
_GATHERS = {"index", "_unsafe_index", "index_select", "gather", "take", "masked_select", "embedding"}


@dataclass(slots=True)
class CopyFacts:
    """One copy, as plain facts that keep no tensor alive."""

    op: str
    call: str
    nbytes: int
    source: Layout
    dtypes: tuple[str, str]
    devices: tuple[str, str]
    same_strides: bool
    inside_torch: bool
    autocast: bool
    parameter: bool
    is_trained: bool
    """The source needs a gradient, so advice for constants and for inference does not apply."""
    grows: bool
    """The line keeps joining something to its own last result."""
    reshaped_to: tuple[int, ...] | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    kind: CopyKind
    cause: str
    fix: str | None = None


def explain(copy: CopyFacts) -> Explanation:
    found = _explain(copy)
    # These fixes change the operands, and so work from outside. The others change the call.
    return (
        replace(found, fix=None)
        if copy.inside_torch and found.kind not in (CopyKind.MATMUL, CopyKind.AUTOCAST)
        else found
    )


def _explain(copy: CopyFacts) -> Explanation:
    who = copy.call or copy.op
    fix: str | None
    if copy.devices[0] != copy.devices[1]:
        cast = f", as {copy.dtypes[1]}" if copy.dtypes[0] != copy.dtypes[1] else ""
        fix = f"If it is the same each time, move it once and keep it on {copy.devices[1]}."
        cause = f"{_as_call(who)} moves it from {copy.devices[0]} to {copy.devices[1]}{cast}."
        return Explanation(CopyKind.TRANSFER, cause, fix)
    if copy.op == "_pin_memory" or copy.op in FROM_OUTSIDE:
        return Explanation(CopyKind.MOVE, f"{who} copies it into pinned memory, which a GPU can read by itself.")
    if copy.dtypes[0] != copy.dtypes[1]:
        return _cast(copy, who)
    if copy.reshaped_to is not None:
        return _reshape(copy, who, copy.reshaped_to)
    if copy.call == "AccumulateGrad":
        return _gradient(copy)
    if copy.op in ("copy_", "_foreach_copy_") and who not in ("contiguous", "clone", "deepcopy"):
        return Explanation(CopyKind.MOVE, f"{who} fills newly allocated memory with these elements.")
    if copy.op in ("clone", "_to_copy", "copy_"):
        return _clone(copy, who)
    if copy.op in ("cat", "stack"):
        fix = "It grows step by step: allocate the whole once and write into slices." if copy.grows else None
        return Explanation(CopyKind.JOIN, f"{who} copies every piece into one new tensor.", fix)
    if copy.op in _GATHERS:
        if who == INDEXING:
            cause = "Indexing with a tensor, a list or a mask gathers the elements into new memory."
            return Explanation(CopyKind.GATHER, cause, "If the positions are evenly spaced, a slice gives a view.")
        return Explanation(CopyKind.GATHER, f"{who} gathers the chosen elements into new memory.")
    if copy.op == "repeat":
        fix = "To repeat along a new dim or one of size 1, expand gives a view."
        return Explanation(CopyKind.REPEAT, f"{who} writes out every repetition.", fix if who == "repeat" else None)
    return Explanation(CopyKind.MOVE, f"{who} puts the elements in new memory; it is never a view.")


def _as_call(who: str) -> str:
    """A bare `to` or `long` would read as a word of the sentence."""
    return f".{who}()" if who in _ASKED_CASTS or who in ("cpu", "cuda") else who


def _is_node(who: str) -> bool:
    return "Backward" in who or who == "CopySlices"


def _cast(copy: CopyFacts, who: str) -> Explanation:
    fix: str | None
    change = f"from {copy.dtypes[0]} to {copy.dtypes[1]}"
    if _is_node(who):
        return Explanation(CopyKind.CAST, f"The gradient is cast {change}, to undo a cast on the way forward.")
    if copy.autocast and who not in _ASKED_CASTS:
        if copy.parameter:
            fix = None if copy.is_trained else f"For inference, convert the model to {copy.dtypes[1]} once."
            return Explanation(CopyKind.AUTOCAST, f"Autocast casts a parameter of {who} {change}.", fix)
        return Explanation(CopyKind.AUTOCAST, f"Autocast casts an input of {who} {change}.")
    is_avoidable = who in _ASKED_CASTS and not copy.is_trained
    fix = f"Create it as {copy.dtypes[1]}, or if it is the same each time, cast it once." if is_avoidable else None
    return Explanation(CopyKind.CAST, f"{_as_call(who)} casts it {change}.", fix)


def _reshape(copy: CopyFacts, who: str, shape: tuple[int, ...]) -> Explanation:
    found = blockers(copy.source, shape)
    why = f" {found[0].sentence()}" if found else ""
    repeats = any(0 in (pair.found, pair.inner_stride) for pair in found)
    if who in _MATMULS:
        cause = f"{who} folds an operand into {shape}, which its strides cannot give.{why}"
        if repeats:
            return Explanation(
                CopyKind.MATMUL, cause, "A broadcast dim is written out: fold it into the other operand's rows."
            )
        fix = "Keep the folded dims adjacent in memory. For attention, F.scaled_dot_product_attention takes any order."
        return Explanation(CopyKind.MATMUL, cause, fix)
    if who not in _RESHAPES:
        what = "the gradient" if _is_node(who) else "an operand"
        return Explanation(CopyKind.RESHAPE, f"{who} needs {what} as {shape}, which its strides cannot give.{why}")
    if repeats:
        fix = "Keep the expanded dim apart, and let the next operation broadcast it."
    else:
        fix = "Keep those dims apart, or produce the tensor in this order."
    return Explanation(CopyKind.RESHAPE, f"{who} cannot give {shape} as a view, so it copies.{why}", fix)


def _gradient(copy: CopyFacts) -> Explanation:
    if copy.same_strides:
        return Explanation(
            CopyKind.GRADIENT, "A gradient is copied into .grad, because something else still refers to it."
        )
    return Explanation(CopyKind.GRADIENT, "A gradient is copied into .grad, to give it the strides of its parameter.")


def _clone(copy: CopyFacts, who: str) -> Explanation:
    fix: str | None
    if who == "contiguous":
        fix = "Most operations take any strides: drop it, unless view or a custom kernel needs it."
        return Explanation(CopyKind.CONTIGUOUS, "contiguous rewrites the elements in the order of their dims.", fix)
    if copy.same_strides or who == "clone":
        fix = "If neither tensor is written to afterwards, use the original." if who == "clone" else None
        return Explanation(CopyKind.CLONE, f"{who} makes a separate copy.", fix)
    return Explanation(CopyKind.CONTIGUOUS, f"{who} needs the elements in another order in memory.")

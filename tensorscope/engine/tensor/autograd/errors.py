"""Explain autograd's errors, with the step that is to blame and a fix. Torch's own message always comes first."""

import ast
import re
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import FrameType

import torch

from tensorscope.core.steps import statements
from tensorscope.engine.arrays import is_leaf, tensors_in
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.sites import Line
from tensorscope.engine.observe.subscriber import Call
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.history import CutKind, Place, Write
from tensorscope.engine.tensor.autograd.names import TensorNames, tensors_of_frame
from tensorscope.engine.tensor.autograd.watcher import FreedGraph
from tensorscope.engine.user_code import is_users_file
from tensorscope.protocol.autograd import SavedState
from tensorscope.protocol.tensor import Fix, StepError

_CUTS = {
    CutKind.NO_GRAD: "{op} in {place} ran with gradients off, so autograd recorded nothing. "
    "Run it outside no_grad and inference_mode.",
    CutKind.DETACHED: "{place} took a tensor's values without its graph. Use the tensor itself there.",
    CutKind.WHOLE_NUMBERS: "{op} in {place} gives whole numbers or booleans, which have no gradient. "
    "Compute the loss from the scores themselves, as cross_entropy does.",
    CutKind.LEFT_TORCH: "{op} in {place} turned a tensor into Python numbers, which have no graph. "
    "Keep them as tensors, and join them with torch.stack.",
}


@dataclass(frozen=True)
class Cause:
    explanation: str
    place: Place | None = None
    fixes: tuple[Fix, ...] = ()


@dataclass(frozen=True)
class Failure:
    error: BaseException
    call: Call | None
    step: int
    names: TensorNames
    freed_graph: FreedGraph | None

    @property
    def frames(self) -> list[FrameType]:
        """Innermost first."""
        return [frame for frame, _ in traceback.walk_tb(self.error.__traceback__)][::-1]

    @property
    def users_frames(self) -> list[FrameType]:
        return [frame for frame in self.frames if is_users_file(frame.f_code.co_filename)]

    @property
    def place(self) -> Place:
        lines = [Line(frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(self.error.__traceback__)]
        return Place(self.step, next((line for line in reversed(lines) if is_users_file(line.file)), None))

    @property
    def operands(self) -> list[torch.Tensor]:
        """What backward was called on, or what was written to."""
        return tensors_in(self.call.args[:1]) if self.call else []

    def code_for(self, tensor: torch.Tensor) -> str:
        local = (name for frame in self.users_frames for name, value in tensors_of_frame(frame) if value is tensor)
        variable = self.names.variable(tensor)
        return next(local, variable.code if variable else "")


def explain(found: StepError, failure: Failure) -> StepError:
    """`found` as it is, if the error is none of autograd's."""
    rule = next((rule for words, rule in _RULES.items() if words in found.message), None)
    if rule is None or (cause := rule(failure)) is None:
        return found
    step = cause.place.step if cause.place else None
    return replace(found, explanation=cause.explanation, blamed_step=step, fixes=cause.fixes)


def _overwritten(failure: Failure) -> Cause | None:
    names, found = failure.names, nodes.walk(map(nodes.grad_fn, failure.operands))
    spoiled = [(node, slot) for node in found for slot in nodes.slots(node) if slot.state is SavedState.OVERWRITTEN]
    if not spoiled:
        return None
    # Backward runs the newest node first.
    node, slot = max(spoiled, key=lambda each: torch_private.node_number(each[0]))
    assert slot.tensor is not None
    what = names.of_memory(slot.tensor) or ("its result" if slot.name.startswith("result") else "its input")
    saved = f"{names.history.in_words(node)} saved {what} for backward"
    if (write := _first_write(slot.tensor, nodes.refusal(node, slot.name) or "", names)) is None:
        return Cause(f"{saved}, and something has overwritten it since. Write to a clone instead.")
    if write.by_optimizer:
        advice = "Finish every backward pass before the optimizer's step, or run forward again after it."
        return Cause(f"{saved}, and the optimizer overwrote it in {write.place}. {advice}", write.place)
    told = f"{saved}, and {write.place} overwrote it."
    if nodes.is_parameter(slot.tensor):
        return Cause(f"{told} Change a parameter only after backward, or run forward again.", write.place)
    fixes = _without_writing(write.place)
    advice = "Make a new tensor there instead." if fixes else "Write to a clone there, or leave out inplace=True."
    return Cause(f"{told} {advice}", write.place, fixes)


def _first_write(tensor: torch.Tensor, refusal: str, names: TensorNames) -> Write | None:
    """The first after it was saved. Only torch's message tells which version that was."""
    expected = re.search(r"expected version (\d+)", refusal)
    for storage in names.storages.within(tensor):
        if expected and (write := names.history.writes.get(storage, {}).get(int(expected[1]))):
            return write
        if (step := getattr(storage, "last_written", 0)) > 0:
            return Write(Place(step))
    return None


def _without_writing(place: Place) -> tuple[Fix, ...]:
    tree, instead = statements.parse(place.code), f"in place of that line of step {place.step}"
    match tree.body if tree else None:
        case [ast.AugAssign(ast.Name(name) as target, op, value)]:
            return (Fix(f"{name} = {ast.unparse(ast.BinOp(target, op, value))}", 0, instead),)
        case [ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as target, method), args, keywords))] if method.endswith(
            "_"
        ) and hasattr(torch.Tensor, method[:-1]):
            call = ast.Call(ast.Attribute(target, method[:-1]), args, keywords)
            return (Fix(f"{name} = {ast.unparse(call)}", 0, instead),)
        case [ast.Assign([ast.Subscript(ast.Name(name))]) | ast.AugAssign(ast.Subscript(ast.Name(name)))]:
            return (Fix(f"{name} = {name}.clone()", 0, f"before that line of step {place.step}"),)
    return ()


def _used_twice(failure: Failure) -> Cause:
    freed = failure.freed_graph
    if freed is None:
        return Cause(
            "An earlier backward pass freed a part of this graph. "
            "Detach whatever is carried from one batch to the next, or run forward again."
        )
    earlier = f"backward in {freed.freed_at}" if freed.freed_at else "an earlier backward pass"
    retain = _retaining(freed.freed_at) if freed.freed_at else ()
    if freed.carried_by is None:
        told = f"{freed.node} saved tensors, and {earlier} has freed them. Run forward again for each backward."
        return Cause(told, freed.freed_at, retain)
    name = freed.carried_by
    told = (
        f"This graph reaches back through {name or 'an older result'} into one that {earlier} has freed. "
        "Detach what is carried from one batch to the next; if two losses share a forward pass, add them up."
    )
    whole = name.partition("[")[0]
    detached = f"{name}.detach()" if whole == name else f"tuple(part.detach() for part in {whole})"
    detach = [Fix(f"{whole} = {detached}", 0, "before the next batch uses it")] if whole.isidentifier() else []
    return Cause(told, freed.freed_at, tuple(detach) or retain)


def _retaining(place: Place) -> tuple[Fix, ...]:
    if not place.code.endswith(".backward()"):
        return ()
    return (Fix(f"{place.code[:-1]}retain_graph=True)", 0, f"in step {place.step}, keeps the graph for another pass"),)


def _leaf_written(failure: Failure) -> Cause:
    leaves = (each if each._base is None else each._base for each in failure.operands)
    name, place = next(map(failure.code_for, leaves), "") or "The tensor", failure.place
    told = (
        f"{name} is a leaf: backward works out the gradient at its present values, so autograd cannot record "
        "a write to it. To update it, as an optimizer does, switch recording off."
    )
    tree = statements.parse(place.code)
    is_simple = tree and all(isinstance(node, ast.Assign | ast.AugAssign | ast.Expr) for node in tree.body)
    return Cause(told, place, (Fix(f"with torch.no_grad(): {place.code}", 0),) if is_simple and place.code else ())


def no_leaf(name: str, tensor: torch.Tensor, names: TensorNames, consequence: str) -> Cause:
    node = nodes.grad_fn(tensor)
    maker = f": {names.history.in_words(node)} made it from another tensor" if node else ""
    told = f"{name or 'The tensor'} is no leaf{maker}, so {consequence}."
    fixes = (Fix(f"{name} = {name}.detach().requires_grad_()", 0, "makes it a leaf, before forward"),) if name else ()
    return Cause(told, names.history.place_of(node) if node else None, fixes)


def _optimizer_refuses(failure: Failure) -> Cause | None:
    if not isinstance(tensor := failure.frames[0].f_locals.get("param"), torch.Tensor):
        return None
    return no_leaf(failure.code_for(tensor), tensor, failure.names, "it gets no .grad for an optimizer to use")


def non_leaves_asked_for_grad(tree: ast.AST, scope: Mapping[str, object]) -> Iterator[tuple[str, torch.Tensor]]:
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ast.Name(name), "grad", ast.Load()):
                value = scope.get(name)
                if isinstance(value, torch.Tensor) and not (is_leaf(value) or value.retains_grad or _has_grad(value)):
                    yield name, value


def _has_grad(tensor: torch.Tensor) -> bool:
    with warnings.catch_warnings(action="ignore"):
        return tensor.grad is not None


def _grad_is_none(failure: Failure) -> Cause | None:
    tree, frames = statements.parse(failure.place.code), failure.users_frames
    scope = {**frames[0].f_globals, **frames[0].f_locals} if frames else {}
    for name, tensor in non_leaves_asked_for_grad(tree, scope) if tree else ():
        cause = no_leaf(name, tensor, failure.names, f"{name}.grad stays None")
        return replace(cause, fixes=(*cause.fixes, Fix(f"{name}.retain_grad()", 0, "before backward, fills its .grad")))
    return None


def _no_graph(failure: Failure) -> Cause | None:
    if (loss := next((each for each in failure.operands if not each.requires_grad), None)) is None:
        return None
    name, names = failure.code_for(loss) or "The result", failure.names
    if cut := next(filter(None, map(names.history.cuts.get, names.storages.within(loss))), None):
        return Cause(f"{name} has no graph: {_CUTS[cut.kind].format(op=cut.op, place=cut.place)}", cut.place)
    made = [step for each in names.storages.within(loss) if (step := getattr(each, "created_in_step", 0)) > 0]
    return Cause(
        f"{name} has no graph. Autograd records only what is computed, with gradients on, from a tensor that "
        "requires one. Call requires_grad_() on what is to be learned, and then run forward again.",
        Place(made[0]) if made else None,
    )


def _not_a_scalar(failure: Failure) -> Cause | None:
    for tensor in failure.operands[:1]:
        name = failure.code_for(tensor)
        told = f"{name or 'The result'} has shape {tuple(tensor.shape)}, and backward starts from a single number."
        return Cause(told, failure.place, (Fix(f"{name}.sum().backward()", 0),) if name else ())
    return None


_RULES: dict[str, Callable[[Failure], Cause | None]] = {
    "has been modified by an inplace operation": _overwritten,
    "backward through the graph a second time": _used_twice,
    "leaf Variable that requires grad is being used in an in-place": _leaf_written,
    "can't optimize a non-leaf": _optimizer_refuses,
    "NoneType": _grad_is_none,
    "does not require grad and does not have a grad_fn": _no_graph,
    "implicitly created only for scalar outputs": _not_a_scalar,
}
"""By words of torch's message, since it raises the same type for nearly all of them."""

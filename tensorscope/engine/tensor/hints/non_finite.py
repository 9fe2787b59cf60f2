"""Follow a NaN or an infinity from the operation that made it, and speak only if it lasts.

Many do not: `where(x > 0, x.log(), 0)` drops its own, and so do several of autograd's formulas.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeGuard

import torch

from tensorscope.core.kinds import NonFiniteKind, Phase
from tensorscope.core.text.units import figures
from tensorscope.engine.arrays import dtype_name, tensors_in
from tensorscope.engine.observe import non_finite, torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.non_finite import Extremes, MadeNonFinite
from tensorscope.engine.observe.sites import Line
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.subscriber import Call
from tensorscope.engine.tensor.autograd import nodes
from tensorscope.engine.tensor.autograd.history import Place
from tensorscope.engine.tensor.autograd.names import TensorNames
from tensorscope.engine.tensor.autograd.watcher import STARTS_BACKWARD
from tensorscope.engine.tensor.hints.rule import Rule, RuleContext, bare_name, can_read, first_index, number, share
from tensorscope.protocol.tensor import LAST_RESULT

_MOST_VARIABLES_READ = 16
_NEED_POSITIVE = {"sqrt", "rsqrt", "log", "log2", "log10"}
_DIVIDE = {"div", "addcdiv", "reciprocal", "remainder", "fmod"}
_STEEP = {*_NEED_POSITIVE, *_DIVIDE, "pow", "log1p", "logit", "acos", "asin", "acosh", "atanh", "erfinv", "xlogy"}
"""These have a point where the value or the slope is infinite."""
_MASK_VALUES = torch.tensor([-1e9, -1e10, -1e12, -1e20, -1e30], device="cpu").tolist()
_SCALER = "_amp_"
_HIDDEN = "; a where() after it mends forward only"


@dataclass(frozen=True)
class NonFiniteSource:
    op: str
    what: str
    """Such as "sqrt(-9) gave NaN"."""
    way_out: str
    place: Place
    node: int | None
    """The number of the autograd node that it belongs to."""
    backward_of: str = ""
    """The forward operation and its place, if it was made in backward."""


def _has_values(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and can_read(value) and non_finite.is_readable(value)


def _is_broken(tensor: torch.Tensor) -> bool:
    """A sum is the quickest look, but it may overflow by itself."""
    return not math.isfinite(tensor.sum().item()) and not tensor.isfinite().all()


class NonFinite(Rule):
    calls = frozenset({"__repr__", "__format__", "__float__", "item", "tolist", *STARTS_BACKWARD})
    reads_values = True

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self.blamed_node: int | None = None
        self.holder = ""
        """The variable that the hint is about."""
        self._saw_scaler = False
        self._sources = context.history.non_finite
        self._reached: dict[Storage, NonFiniteSource] = {}
        """What this step's own NaNs and infinities have spread to, and what any has spread to in backward."""
        self._shown: NonFiniteSource | None = None
        self._loss_was_finite = False
        self._nodes_seen = torch_private.nodes_made()

    @classmethod
    def watches(cls, info: OpInfo) -> bool:
        return non_finite.can_make_non_finite(info) or info.name.startswith(_SCALER)

    def applies(self, event: OpEvent) -> bool:
        if event.info.name.startswith(_SCALER):
            self._saw_scaler = True
            return False
        # Memory from `empty` may hold anything.
        unfilled = self.context.names.storages.unfilled_bytes
        return not unfilled or not any(self.context.storage(each) in unfilled for each in non_finite.operands(event))

    def check(self, event: OpEvent) -> None:
        made_node, self._nodes_seen = torch_private.nodes_made() != self._nodes_seen, torch_private.nodes_made()
        broken = list(filter(_is_broken, non_finite.results(event)))
        source = broken and (self._inherited(event) or self._made(event, broken[0], made_node))
        for storage in filter(None, map(self.context.storage, broken)):
            if source:
                self._sources[storage] = source
                if source.place.step == self.context.step or torch_private.in_backward():
                    self._reached[storage] = source

    def check_call(self, call: Call) -> None:
        """A value that is printed or taken out of torch has lasted, though no variable holds it."""
        if call.name in STARTS_BACKWARD:
            self._loss_was_finite = not any(map(_is_broken, filter(_has_values, tensors_in(call.args[:1]))))
        elif self._reached and not self._shown:
            broken = filter(_is_broken, filter(_has_values, tensors_in(call.args[:1])))
            storages = filter(None, map(self.context.storage, broken))
            self._shown = next(filter(None, map(self._reached.get, storages)), None)

    def _inherited(self, event: OpEvent) -> NonFiniteSource | None:
        # What an operation has overwritten is in `args` as a copy, which has no past.
        holders = [*filter(_is_broken, non_finite.operands(event))]
        known = self.context.names.storages.within
        holders += event.written if any(each is old for each in holders for old in tensors_in(event.args[:1])) else []
        return next((self._sources[s] for each in holders for s in known(each) if s in self._sources), None)

    def _made(self, event: OpEvent, result: torch.Tensor, made_node: bool) -> NonFiniteSource | None:
        made, op = non_finite.made_non_finite(event), bare_name(event.info)
        if made is None or _is_mask(event, made):
            return None
        place, what = Place(self.context.step, event.site.line), _what_happened(event, result, made)
        if event.phase is Phase.BACKWARD and (node := torch_private.running_node()) is not None:
            forward, words = nodes.op_name(node), self.context.names.history.in_words(node)
            way_out = _way_out_of_backward(forward, op, made)
            return NonFiniteSource(forward, what, way_out, place, torch_private.node_number(node), words)
        number = self._nodes_seen - 1 if made_node else None
        return NonFiniteSource(op, what, _way_out(event, made), place, number)

    def what_lasted(
        self, names: TensorNames, scope: Mapping[str, object], was_cut_short: bool
    ) -> tuple[str, Line | None] | None:
        """The hint and its line."""

        def is_meant(source: NonFiniteSource) -> bool:
            """A loss scaler lets gradients overflow on purpose, to find its scale."""
            scalers = (issubclass(type(each), torch.GradScaler) for each in scope.values())
            return bool(source.backward_of) and (self._saw_scaler or any(scalers))

        for name, tensor, source in self._holders(names):
            if _is_broken(tensor) and not is_meant(source):
                count = int((~tensor.isfinite()).sum())
                kind = "NaN" if tensor.isnan().sum() == count else "NaN or inf" if tensor.isnan().any() else "inf"
                self.holder, is_last = name, name.partition(".")[0] == LAST_RESULT
                return self._report(f"{'The result' if is_last else name} is {kind}{share(~tensor.isfinite())}", source)
        if self._shown and not is_meant(self._shown):
            return self._report("A value is not finite", self._shown)
        return self._found_too_late(names) if was_cut_short else None

    def _holders(self, names: TensorNames) -> Iterator[tuple[str, torch.Tensor, NonFiniteSource]]:
        last = names.variables.under([LAST_RESULT])
        found = [
            (variable, source)
            for storage, source in self._reached.items()
            if storage.owner() is not None
            for variable in (*names.holders(storage), *(each for each in last if each.snapshot.storage is storage))
        ]
        for variable, source in found[:_MOST_VARIABLES_READ]:
            tensor = names.variables.value(variable.name) if variable.snapshot.dtype else None
            if _has_values(tensor):
                yield variable.name, tensor, source

    def _report(self, state: str, source: NonFiniteSource) -> tuple[str, Line | None]:
        self.blamed_node = source.node
        if source.backward_of:
            when = "" if source.place.step == self.context.step else f"in step {source.place.step} "
            return (
                f"{state}, since {when}{source.what} in the backward of {source.backward_of}: {source.way_out}.",
                None,
            )
        hidden = _HIDDEN if self._loss_was_finite else ""
        if source.place.step == self.context.step:
            return f"{state}, since {source.what}: {source.way_out}{hidden}.", source.place.line
        return f"{state}, since {source.what} in {source.place}: {source.way_out}{hidden}.", None

    def _found_too_late(self, names: TensorNames) -> tuple[str, None] | None:
        """A loop that diverges mostly does so after the rules have stopped looking."""
        step = self.context.step
        learned = (each for each in names.variables if each.snapshot.bare_facts.requires_grad and each.snapshot.dtype)
        changed = [v for v in learned if v.base and step in (v.base.created_in_step, v.base.last_written)]
        for variable in changed[:_MOST_VARIABLES_READ]:
            tensor = names.variables.value(variable.name)
            if _has_values(tensor) and Extremes.of(tensor).has_nan:
                return (
                    f"{variable.name} holds NaN, and the step was too long for hints to see what made it: "
                    "save the steps as a script, and run tensorscope trace --nan on it."
                ), None
        return None


def _is_mask(event: OpEvent, made: MadeNonFinite) -> bool:
    """Besides filling with −inf, masks are written as the log of zeros and ones, and as a −1e9 that overflows."""
    if made.kind is NonFiniteKind.NAN or made.result.most == math.inf:
        return False
    if event.info.name == "_to_copy":
        return all(each.least in _MASK_VALUES for each in made.inputs)
    if bare_name(event.info) == "mul":
        return isinstance(event.args[1], float) and torch.tensor(event.args[1], device="cpu").item() in _MASK_VALUES
    # torch's own code, as in its distributions, takes the log of 0 on purpose.
    is_log, values = event.info.name in ("log", "log_"), event.args[0]
    return is_log and (not event.site.direct or (values.numel() > 2 and torch.unique(values).tolist() == [0, 1]))


def _what_happened(event: OpEvent, result: torch.Tensor, made: MadeNonFinite) -> str:
    op = "the cast" if event.info.name in ("_to_copy", "copy_") else bare_name(event.info)
    at = first_index(result.isnan() if made.kind is NonFiniteKind.NAN else result.isinf())
    gave = f"gave {number(result[at].item())}" + (f" in {dtype_name(result)}" if result.itemsize < 4 else "")
    if event.info.is_pointwise and not event.info.name.startswith("_foreach"):
        given = (
            each.expand(result.shape)[at].item() if isinstance(each, torch.Tensor) else each for each in event.args
        )
        return f"{op}({', '.join(number(each) for each in given if isinstance(each, int | float))}) {gave}"
    if not made.inputs:
        return f"{op} {gave}"
    least, most = min(each.least for each in made.inputs), max(each.most for each in made.inputs)
    return f"{op} {gave} from " + (number(most) if least == most else f"values of {number(least)} to {number(most)}")


def _too_large(dtype: torch.dtype) -> str:
    wider = ", or use bfloat16 or float32" if dtype == torch.float16 else ""
    name = str(dtype).removeprefix("torch.")
    return f"{name} ends at {figures(torch.finfo(dtype).max)}, so scale the values down{wider}"


def _way_out(event: OpEvent, made: MadeNonFinite) -> str:
    op = bare_name(event.info)
    inverts = op == "pow" and isinstance(event.args[1], int | float) and event.args[1] < 0
    divisor_may_be_zero = len(made.inputs) < 2 or made.inputs[-1].least <= 0 <= made.inputs[-1].most
    if event.phase is Phase.UPDATE and made.result.dtype == torch.float16 and op in _DIVIDE:
        return "eps and small squared gradients round to 0 there, so keep the parameters in float32, and use autocast"
    if op in _NEED_POSITIVE or (op == "pow" and (made.kind is NonFiniteKind.NAN or inverts)):
        return f"keep the input of {op} above 0, as with clamp(min=1e-6)"
    if any(each.has_inf for each in made.inputs) and "softmax" in op:
        return "a row that is all -inf has no softmax, so leave one position of each row unmasked"
    if op in _DIVIDE and divisor_may_be_zero:
        return "keep the divisor away from 0, as by adding a small number to it"
    if op == "exp":
        return "subtract the largest value first, as softmax and logsumexp do"
    if made.kind is NonFiniteKind.INF and (op == "pow" or op not in _STEEP):
        return _too_large(made.result.dtype)
    if op.startswith("nll_loss"):
        return "every target is ignored or has no weight, so skip such a batch"
    if op in ("mean", "std", "var"):
        return "give it more elements, and only finite ones"
    if op in ("add", "sub", "mul"):
        return "inf - inf and 0 × inf are NaN, so put infinities in with masked_fill or where"
    return f"keep the input to where {op} is defined"


def _way_out_of_backward(forward: str, op: str, made: MadeNonFinite) -> str:
    if made.kind is NonFiniteKind.INF and _STEEP.isdisjoint((forward, op)):
        return _too_large(made.result.dtype)
    return f"{forward} has no finite slope there, so clamp its input; a where() on its result does not help"

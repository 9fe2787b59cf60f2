"""Record the first operation that makes a NaN or an infinity, with its line, its module and its inputs."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import torch

from tensorscope.core.kinds import NonFiniteKind, Phase
from tensorscope.core.text.units import figures
from tensorscope.engine.observe import non_finite, sites, torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.non_finite import Extremes, MadeNonFinite
from tensorscope.engine.observe.storages import StorageTable
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.protocol.trace import NonFinite, ValueRange

_MOST_INPUTS = 6
_NODES_REMEMBERED = 1 << 16
_SCALER_CHECK = "_amp_foreach_non_finite_check_and_unscale_"
_SCALED = "A loss scaler is in use, which expects this now and then: it skips the step and lowers its scale."
_BROUGHT_IN = "No operation that was watched made it: it came in with the data or with the weights."
_NEAR_ZERO = ("div", "addcdiv", "reciprocal", "rsqrt", "log", "log2", "log10")
_STEEP_AT_ZERO = ("sqrt", "rsqrt", "log", "log2", "log10")
_STEEP_AT_ONE = ("acos", "asin", "atanh")


class FirstNonFinite(Subscriber):
    needs_forward_lines = True

    def __init__(self, storages: StorageTable, current_step: Callable[[], int]) -> None:
        self._storages = storages
        self._current_step = current_step
        self._made: NonFinite | None = None
        self._harmless_or_given: NonFinite | None = None
        """Reported only if nothing else turns up."""
        self._inputs: list[Extremes] | None = None
        self._is_unfilled = False
        self._nodes_seen = 0
        self._node_modules: dict[int, str | None] = {}
        """The module that made each autograd node, by the node's number modulo a limit."""

    @property
    def found(self) -> NonFinite | None:
        return self._made or self._harmless_or_given

    def watches(self, info: OpInfo) -> bool:
        return non_finite.can_make_non_finite(info) or info.name == _SCALER_CHECK

    def before(self, event: OpEvent) -> None:
        if event.info.name == _SCALER_CHECK:
            if (made := self._made) and made.backward and made.step == self._current_step():
                self._harmless_or_given = self._harmless_or_given or replace(made, cause=f"{made.cause} {_SCALED}")
                self._made = None
        elif self._made is None:
            unfilled, tensors = self._storages.unfilled_bytes, non_finite.operands(event)
            self._is_unfilled = any(each in unfilled for tensor in tensors for each in self._storages.within(tensor))
            self._inputs = non_finite.before_overwriting(event)

    def after(self, event: OpEvent) -> None:
        if self._made or self._is_unfilled or event.info.name == _SCALER_CHECK:
            return
        if (nodes := torch_private.nodes_made()) != self._nodes_seen:
            self._node_modules[(nodes - 1) % _NODES_REMEMBERED], self._nodes_seen = self._running_module(), nodes
        if made := non_finite.made_non_finite(event, self._inputs):
            self._made = self._record(event, made, _cause(event, made))
        elif self._harmless_or_given is None and (event.info.is_heavy or event.info.name == "embedding"):
            # Looking at what the layers give is enough to notice a NaN that was there from the start.
            for result in map(Extremes.of, non_finite.results(event)):
                if result.has_nan:
                    given = MadeNonFinite(NonFiniteKind.NAN, result, [])
                    self._harmless_or_given = self._record(event, given, _BROUGHT_IN)

    def _record(self, event: OpEvent, made: MadeNonFinite, cause: str) -> NonFinite:
        node = torch_private.running_node()
        if event.phase is Phase.BACKWARD and node is not None:
            module = self._node_modules.get(torch_private.node_number(node) % _NODES_REMEMBERED)
        else:
            module = self._running_module()
        if self._inputs is None:
            inputs = list(map(_range_of, non_finite.operands(event)[:_MOST_INPUTS]))
        else:
            inputs = list(map(_range_before, self._inputs[:_MOST_INPUTS]))
        step, dtype = self._current_step(), _name(made.result.dtype)
        found = NonFinite(
            *sites.blamed(event.blame), event.info.name, step, made.kind, dtype, node is not None, module, inputs, cause
        )
        return found if node is None else replace(found, node=node.name(), fix=_fix_for_slope(event, node.name()))

    def _running_module(self) -> str | None:
        """Such as `layers.3.mlp (MLP)`, by its path within the outermost module that is running."""
        modules = list(sites.running_modules())
        if not modules:
            return None
        path = [
            next((name for name, part in outer.named_modules() if part is inner), "?")
            for outer, inner in pairwise(reversed(modules))
        ]
        return f"{'.'.join(path)} ({type(modules[0]).__name__})" if path else type(modules[0]).__name__


def _cause(event: OpEvent, made: MadeNonFinite) -> str:
    op, exponent = event.info.name, event.argument("exponent")
    divides = op.removeprefix("_foreach_").strip("_") in _NEAR_ZERO or (
        isinstance(exponent, int | float) and exponent < 0
    )
    has_zero = any(each.least <= 0 <= each.most for each in made.inputs)
    if made.kind is NonFiniteKind.INF:
        largest = f"{_name(made.result.dtype)}'s largest value, {figures(torch.finfo(made.result.dtype).max)}"
        if divides and has_zero:
            return f"An input is zero, or the result is beyond {largest}."
        return f"The result is beyond {largest}."
    if any(each.has_inf for each in made.inputs):
        if "softmax" in op or "attention" in op:
            return "An input holds infinities. A row that is all −inf, as when every position is masked, gives 0 ÷ 0."
        return "An input holds infinities, and inf − inf, 0 × inf and inf ÷ inf are NaN."
    highest = max((max(-each.least, each.most) for each in made.inputs), default=0)
    if not event.info.is_pointwise and highest > math.sqrt(torch.finfo(made.result.dtype).max):
        return "The inputs are finite, but so large that their products can overflow inside the operation."
    return "The inputs are finite, but the operation is not defined for them, as for 0 ÷ 0 or the root of a negative."


def _fix_for_slope(event: OpEvent, node: str) -> str | None:
    """Backward's own operation, often a division, appears nowhere in the user's line, so name the forward one."""
    forward, exponent = node.partition("Backward")[0].lower(), event.argument("exponent")
    is_root = forward == "pow" and isinstance(exponent, int | float) and exponent < 0
    if forward in _STEEP_AT_ZERO or is_root:
        way_out = "at 0, so keep its input above 0, as with clamp(min=1e-6)"
    elif forward in _STEEP_AT_ONE:
        way_out = "at ±1, so clamp its input to just inside them"
    else:
        return None
    return (
        f"{'This power' if is_root else forward} has no finite slope {way_out}. A where() on its result does not help."
    )


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _range_of(tensor: torch.Tensor) -> ValueRange:
    finite = tensor.detach()[tensor.isfinite()]
    least, most = (finite.min().item(), finite.max().item()) if finite.numel() else (None, None)
    nan, inf = bool(tensor.isnan().any()), bool(tensor.isinf().any())
    return ValueRange(tuple(tensor.shape), _name(tensor.dtype), least, most, nan, inf)


def _range_before(seen: Extremes) -> ValueRange:
    """Of an overwritten input, only the extremes were kept."""
    least, most = (bound if math.isfinite(bound) else None for bound in (seen.least, seen.most))
    return ValueRange(seen.shape, _name(seen.dtype), least, most, seen.has_nan, seen.has_inf)

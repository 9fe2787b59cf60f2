"""Record each copy at its line, with the facts that explain it."""

import torch

from tensorscope.core.kinds import WarningKind
from tensorscope.core.layout.strides import Layout
from tensorscope.engine.arrays import dtype_name
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.effects import Copy
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.trace.causes import CopyFacts
from tensorscope.engine.trace.totals import LineTotals

# Each of these reads as if it changed the tensor, and on a module most of them do.
_LOOK_IN_PLACE = {"contiguous", "to", "cuda", "cpu", "type", "float", "double", "half", "bfloat16", "long", "reshape"}


def moves_real_bytes(copy: Copy) -> bool:
    """The Tensor pane also counts copies of meta tensors, to show what they would cost. A trace does not."""
    tensors = copy.sources + copy.results
    return copy.nbytes > 0 and not any(tensor.is_meta or torch_private.is_fake(tensor) for tensor in tensors)


class Copies(Subscriber):
    needs_forward_lines = True

    def __init__(self, totals: LineTotals) -> None:
        self._totals = totals
        self._clone: tuple[int, CopyFacts] | None = None
        """The previous operation, if it was a clone, by the `id` of its result. A reshape goes on to view that."""

    def after(self, event: OpEvent) -> None:
        clone, self._clone = self._clone, None
        if event.copy and moves_real_bytes(event.copy):
            self._record(event, event.copy)
        elif clone and event.info.name == "_unsafe_view" and clone[0] == id(event.args[0]):
            clone[1].reshaped_to = tuple(event.result.shape)

    def _record(self, event: OpEvent, copy: Copy) -> None:
        op, site = event.info.name, event.site
        source, result = max(copy.sources, key=torch.Tensor.numel), copy.results[0]
        facts = CopyFacts(
            op,
            site.call,
            copy.nbytes,
            source=Layout(tuple(source.shape), source.stride()),
            dtypes=(dtype_name(result if op in ("cat", "stack") else source), dtype_name(result)),
            devices=(str(source.device), str(result.device)),
            same_strides=source.stride() == result.stride(),
            inside_torch=site.inside_torch,
            autocast=source.dtype != result.dtype and torch_private.autocasting(source.device.type),
            parameter=isinstance(source, torch.nn.Parameter),
        )
        self._totals.add(site, facts)
        if op == "clone":
            self._clone = id(result), facts
        if site.direct and site.action and site.action.dropped and site.call in _LOOK_IN_PLACE:
            message = f"{site.call}() returns a copy and leaves the tensor as it was, but its result is dropped."
            self._totals.warn(site.line, WarningKind.DROPPED_RESULT, f"{message} Assign it to a variable.")

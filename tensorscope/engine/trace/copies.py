"""Record each copy at its line, with the facts that explain it."""

from typing import cast

import torch

from tensorscope.core.kinds import WarningKind
from tensorscope.core.layout.strides import Layout
from tensorscope.engine.arrays import dtype_name
from tensorscope.engine.observe import effects, torch_private
from tensorscope.engine.observe.bytecode import ASSIGNMENT
from tensorscope.engine.observe.effects import Copy
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.fake.tensors import HOST, device_name
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.trace.causes import CopyFacts
from tensorscope.engine.trace.growth import SELF_JOINS, TracedAllocation
from tensorscope.engine.trace.totals import LineTotals

# Each of these reads as if it changed the tensor, and on a module most of them do.
_LOOK_IN_PLACE = {"contiguous", "to", "cuda", "cpu", "type", "float", "double", "half", "bfloat16", "long", "reshape"}


def moves_real_bytes(copy: Copy) -> bool:
    """The Tensor pane also counts copies of meta tensors, to show what they would cost. A trace does not."""
    source, result = copy.sources[0], copy.results[0]
    return copy.nbytes > 0 and not (source.is_meta or result.is_meta or torch_private.is_fake(result))


class Copies(Subscriber):
    needs_forward_lines = True

    def __init__(self, totals: LineTotals) -> None:
        self._totals = totals
        self._clone: tuple[int, CopyFacts] | None = None
        """The last copy, if it was a clone, by the `id` of its result. A reshape goes on to view that."""

    def watches(self, info: OpInfo) -> bool:
        return info.can_copy or info.name == "_unsafe_view" or info.name in effects.FROM_OUTSIDE

    def after(self, event: OpEvent) -> None:
        clone, self._clone = self._clone, None
        if event.info.name == "_unsafe_view":
            if clone and clone[0] == id(event.args[0]) and clone[1].call not in ("clone", "contiguous"):
                clone[1].reshaped_to = tuple(event.result.shape)
        elif (copy := event.copy or _from_python_data(event)) and moves_real_bytes(copy):
            self._record(event, copy)

    def _record(self, event: OpEvent, copy: Copy) -> None:
        op, site, result = event.info.name, event.site, copy.results[0]
        source = max(copy.sources, key=torch.Tensor.numel) if len(copy.sources) > 1 else copy.sources[0]
        source_device = HOST if op in effects.FROM_OUTSIDE else source.device
        autocast = source.dtype != result.dtype and torch_private.autocasting(source_device.type)
        parameter = isinstance(source, torch.nn.Parameter)
        way = op, site.call, source.dtype, result.dtype, source_device, result.device, parameter and autocast
        total = self._totals.count(site, way, copy.nbytes)
        if total.largest is None or copy.nbytes > total.largest.nbytes:
            total.caller = event.blame.caller
            total.largest = CopyFacts(
                op,
                site.call,
                copy.nbytes,
                source=Layout(tuple(source.shape), source.stride()),
                dtypes=(dtype_name(result if op in ("cat", "stack") else source), dtype_name(result)),
                devices=(device_name(source_device), device_name(result.device)),
                same_strides=source.stride() == result.stride(),
                inside_torch=site.inside_torch,
                autocast=autocast,
                parameter=parameter,
                is_trained=source.requires_grad and torch.is_grad_enabled(),
                grows=any(cast(TracedAllocation, made).joins >= SELF_JOINS for made in event.allocated),
            )
            self._clone = (id(result), total.largest) if op == "clone" else None
        if site.direct and site.action and site.action.dropped and site.call in _LOOK_IN_PLACE:
            message = f"{site.call}() returns a copy and leaves the tensor as it was, but its result is dropped."
            self._totals.warn(site.line, WarningKind.DROPPED_RESULT, f"{message} Assign it to a variable.")


def _from_python_data(event: OpEvent) -> Copy | None:
    """`torch.tensor([…], device="cuda")` moves or pins its data out of any mode's sight, and shows only the result."""
    made = event.result
    if event.info.name not in effects.FROM_OUTSIDE or made.layout != torch.strided:
        return None
    if made.is_cpu and not (torch.cuda.is_initialized() and made.is_pinned()):  # type: ignore[no-untyped-call]
        return None
    is_assigned_number = not made.dim() and event.site.action and event.site.action.name == ASSIGNMENT
    return None if is_assigned_number else Copy([made], [made], made.nbytes)

"""The dispatch mode that sees each operation and records those that copy."""

from typing import Any

import torch

from tensorscope.core.layout.strides import Layout
from tensorscope.engine import aten
from tensorscope.engine.arrays import dtype_name
from tensorscope.engine.observe.lost_writes import WasteWatch
from tensorscope.engine.observe.sites import Blamer
from tensorscope.engine.observe.torch_private import Op, is_fake
from tensorscope.engine.trace import internals
from tensorscope.engine.trace.causes import Copy
from tensorscope.engine.trace.failures import FailedOperation
from tensorscope.engine.trace.totals import LineTotals
from tensorscope.protocol.trace import Findings

_ALLOCATIONS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_COMPILED = (
    "torch.compile was used. Copies inside its fused kernels are not listed; "
    "to see them as eager code makes them, run with TORCHDYNAMO_DISABLE=1."
)


class Tracer(internals.Observer):
    def __init__(self) -> None:
        super().__init__()
        self._ledger = LineTotals()
        self._blamer = Blamer()
        self._waste = WasteWatch(self._ledger)
        self._failure: FailedOperation | None = None
        # What the previous operation left: the id of an unfilled tensor, or the copy that a reshape may finish.
        self._unfilled = 0
        self._clone: tuple[int, Copy] | None = None

    def __torch_dispatch__(self, op: Op, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not internals.is_plain_op(op):
            return op(*args, **kwargs)
        facts = aten.facts(op)
        self._blamer.note_new_nodes()
        self._waste.settle()
        if facts.composite and _can_take_apart(op, args):
            return self.run(op, args, kwargs, in_parts=True)
        try:
            result = self.run(op, args, kwargs, in_parts=False)
        except RuntimeError as error:
            self._failure = FailedOperation.of(error, self._blamer.blame().line, facts.name, args)
            raise
        self._observe(facts, args, kwargs, result)
        return result

    def findings(self, ending: BaseException | None = None) -> Findings:
        """`ending` is the exception that ended the traced code."""
        self._waste.settle()
        notes = (_COMPILED,) if internals.compiler_was_used() else ()
        failures = self._failure.explain(ending) if self._failure else []
        return Findings(self._ledger.copies(), (*self._ledger.warnings(), *failures), notes)

    def _observe(self, facts: aten.OpFacts, args: Any, kwargs: Any, result: Any) -> None:
        unfilled, clone = self._unfilled, self._clone
        self._unfilled, self._clone = id(result) if facts.name in _ALLOCATIONS else 0, None
        if facts.moves and args:
            self._record(facts.name, args[0], result)
        elif facts.name == "_unsafe_view" and clone and clone[0] == id(args[0]):
            clone[1].reshaped_to = tuple(result.shape)
        elif facts.name == "copy_" and _is_hidden_copy(args[0], args[1], id(args[0]) == unfilled):
            self._record(facts.name, args[1], args[0])
        for target in aten.written(facts, args, kwargs):
            if _is_dense(target) and (origin := self._waste.origin(target)):
                self._waste.written(self._blamer.blame(), target, origin)

    def _record(self, op: str, given: object, made: object) -> None:
        sources, results = list(filter(_has_elements, aten.tensors_in(given))), list(aten.tensors_in(made))
        if not sources or not results or not all(map(_has_elements, results)):
            return
        source, result, blame = max(sources, key=torch.Tensor.numel), results[0], self._blamer.blame()
        copy = Copy(
            op,
            blame.call,
            nbytes=sum(tensor.numel() * tensor.element_size() for tensor in results),
            source=Layout(tuple(source.shape), source.stride()),
            dtypes=(dtype_name(result if op in ("cat", "stack") else source), dtype_name(result)),
            devices=(str(source.device), str(result.device)),
            same_strides=source.stride() == result.stride(),
            inside_torch=blame.inside_torch,
            autocast=source.dtype != result.dtype and internals.autocasting(source.device.type),
            parameter=isinstance(source, torch.nn.Parameter),
        )
        self._ledger.add(blame, copy)
        if op == "clone":
            self._clone = id(result), copy
        if op != "copy_" and _is_dense(result):
            self._waste.copied(blame, result)


def _is_dense(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_nested
    )


def _has_elements(tensor: torch.Tensor) -> bool:
    real = not (tensor.is_meta or tensor.is_nested or is_fake(tensor))
    return real and tensor.layout == torch.strided and tensor.numel() > 0


def _can_take_apart(op: Op, args: Any) -> bool:
    """Under inference_mode, `reshape` and `@` arrive whole, with their copies inside."""
    tensors = list(aten.tensors_in(args))
    return bool(tensors) and all(
        _is_dense(tensor) and not tensor.is_quantized and internals.runs_in_parts(op, tensor.device.type)
        for tensor in tensors
    )


def _is_hidden_copy(target: torch.Tensor, source: object, into_new_memory: bool) -> bool:
    """`copy_` is a plain write, unless it casts, changes device or fills memory made for the purpose."""
    if not isinstance(source, torch.Tensor) or source.dim() == 0:
        return False
    return into_new_memory or (source.dtype, source.device) != (target.dtype, target.device)

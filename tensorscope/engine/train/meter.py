"""Count the FLOPs and the bytes of one step, as torch runs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from tensorscope.core.budget.costs import Flops, StepMemory
from tensorscope.engine.aten import facts, tensors_in
from tensorscope.engine.observe.flops import flops_of, lacks_formula
from tensorscope.engine.observe.torch_private import DispatchMode, Op, in_backward
from tensorscope.engine.train.timeline import Allocation, MemoryTimeline
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.train import Measurement, ModuleCost

_ROOT, _LOSS = "(model)", "(loss)"


class Meter(DispatchMode):
    """Enter it around a step, and run the step's parts under `forward`, `backward` and `update`."""

    def __init__(self, module: nn.Module, updater: Updater, batch: Iterable[Tensor]) -> None:
        super().__init__()
        self._modules = {name or _ROOT: part for name, part in module.named_modules()}
        self._names = {id(part): name for name, part in self._modules.items()}
        self._owners = {id(p): name.rpartition(".")[0] or _ROOT for name, p in module.named_parameters()}
        self._updater = updater
        self._ledger = MemoryTimeline()
        self._stack = [_LOSS]
        self._flops: Counter[str] = Counter()
        self._sums: Counter[tuple[str, str]] = Counter()
        self._savers: dict[Allocation, str] = {}
        self._uncounted: set[str] = set()
        for parameter in module.parameters():
            self._ledger.enter(parameter, "parameters", self._owners[id(parameter)])
        for owner, state in updater.state():
            self._ledger.enter(state, "optimizer", self._owners[id(owner)])
        for tensor in (*module.buffers(), *batch):
            self._ledger.enter(tensor, "scratch", _ROOT)
        self._buffers = {record for buffer in module.buffers() for record in self._ledger.find(buffer)}
        self._add_up("parameters", "optimizer")

    def __torch_dispatch__(
        self, func: Op, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func.is_view or func.namespace == "prim":
            return result
        phase, module = self._ledger.phase, self._stack[-1]
        # Backward runs with gradients off, except where a checkpoint runs its forward pass again.
        recomputing = in_backward() and torch.is_grad_enabled()
        if flops := flops_of(func, args, kwargs, result):
            self._flops["recomputed" if recomputing else phase] += flops
            if phase == "forward":
                self._sums[module, "flops"] += flops
        elif lacks_formula(func):
            self._uncounted.add(facts(func).name)
        for tensor in tensors_in(result):
            self._ledger.enter(tensor, "activations" if recomputing else "scratch", module)
        return result

    @contextmanager
    def forward(self) -> Iterator[None]:
        self._ledger.phase = "forward"
        with (
            register_module_forward_pre_hook(self._descend),
            register_module_forward_hook(self._ascend, always_call=True),
            torch.autograd.graph.saved_tensors_hooks(self._pack, lambda tensor: tensor),
        ):
            yield

    @contextmanager
    def backward(self, loss: Tensor) -> Iterator[None]:
        """Activations are what forward has left alive, apart from the loss itself."""
        others = self._buffers | set(self._ledger.find(loss))
        for record in list(self._ledger.alive.values()):
            kept = record.phase == "forward" or record in self._savers
            if kept and record.kind == "scratch" and record not in others:
                record.kind, record.module = "activations", self._savers.get(record, record.module)
        self._add_up("activations")
        self._ledger.phase = "backward"
        yield
        for parameter in self._updater.parameters:
            for record in self._ledger.find(parameter.grad) if parameter.grad is not None else ():
                record.kind, record.module = "gradients", self._owners[id(parameter)]
        self._add_up("gradients")
        self._ledger.phase = "update"

    def measurement(self) -> Measurement:
        timeline = self._ledger.timeline()
        peak = max(timeline, key=lambda moment: moment.held.total)
        kinds = ("parameters", "gradients", "optimizer", "activations")
        types = {name: type(part).__name__ for name, part in self._modules.items()} | {_LOSS: ""}
        rows = {name: [self._sums[name, kind] for kind in (*kinds, "flops")] for name in types}
        parameters, gradients, optimizer, activations = (sum(row[i] for row in rows.values()) for i in range(4))
        during = "the update" if peak.phase == "update" else peak.phase
        return Measurement(
            flops=Flops(self._flops["forward"], self._flops["backward"], self._flops["recomputed"]),
            memory=StepMemory(parameters, gradients, optimizer, activations, peak.held, during),
            modules=tuple(ModuleCost(name, types[name], *row) for name, row in rows.items() if any(row)),
            timeline=tuple(timeline),
            uncounted=tuple(sorted(self._uncounted)),
        )

    def _add_up(self, *kinds: str) -> None:
        for record in list(self._ledger.alive.values()):
            if record.kind in kinds:
                self._sums[record.module, record.kind] += record.nbytes

    def _descend(self, module: nn.Module, inputs: object) -> None:
        self._stack.append(self._names.get(id(module), self._stack[-1]))

    def _ascend(self, module: nn.Module, inputs: object, output: object) -> None:
        del self._stack[max(1, len(self._stack) - 1) :]

    def _pack(self, tensor: Tensor) -> Tensor:
        # A tensor made from a list or a NumPy array passes through no operation.
        self._ledger.enter(tensor, "scratch", self._stack[-1])
        for record in self._ledger.find(tensor):
            self._savers.setdefault(record, self._stack[-1])
        # The tensor itself would tie its graph into a cycle.
        return tensor.detach()

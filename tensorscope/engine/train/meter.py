"""Count the FLOPs and the bytes of one step, as torch runs it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn

from tensorscope.core.budget.costs import Flops, Held, StepMemory
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.observe import sites
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.ledger import Allocation, Allocations, Ledger, bytes_by_kind, live_lines
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.sites import blame_on
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.train import Measurement, ModuleCost

_ROOT, _LOSS = "(model)", "(loss)"
_KINDS_BY_MODULE = (MemoryKind.PARAMETERS, MemoryKind.GRADIENTS, MemoryKind.OPTIMIZER, MemoryKind.ACTIVATIONS)


class _ModuleAllocation(Allocation):
    module = _LOSS
    saved_by: str | None = None
    """The module that first saved it for backward."""


class Meter(Subscriber):
    """Run a step inside `watching`, with its first two parts under `forward` and `backward`."""

    needs_forward_lines = True

    def __init__(self, module: nn.Module, updater: Updater, batch: Iterable[Tensor]) -> None:
        self._modules = {name or _ROOT: part for name, part in module.named_modules()}
        self._names = {id(part): name for name, part in self._modules.items()}
        self._owners = {id(p): name.rpartition(".")[0] or _ROOT for name, p in module.named_parameters()}
        self._updater = updater
        self._storages = Allocations(_ModuleAllocation)
        self._ledger = Ledger()
        self._phase = Phase.FORWARD
        self._flops: Counter[Phase] = Counter()
        self._by_rating: Counter[str] = Counter()
        self._module_flops: Counter[str] = Counter()
        self._module_bytes: Counter[tuple[str, MemoryKind]] = Counter()
        self._uncounted: set[str] = set()
        self.bugs: list[str] = []
        for parameter in module.parameters():
            self._add_existing(parameter, "weights", MemoryKind.PARAMETERS, self._owners[id(parameter)])
        for owner, state in updater.state():
            self._add_existing(state, "optimizer state", MemoryKind.OPTIMIZER, self._owners[id(owner)])
        for name, tensors in (("buffers", module.buffers()), ("the batch", batch)):
            for tensor in tensors:
                self._add_existing(tensor, name, MemoryKind.SCRATCH, _ROOT)
        self._buffers = {storage for buffer in module.buffers() for storage in self._within(buffer)}
        self._add_up(MemoryKind.PARAMETERS, MemoryKind.OPTIMIZER)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with Observer(self, storages=self._storages) as observer:
            self.bugs = observer.bugs
            try:
                yield
            finally:
                # The observer's plans hold this meter in a cycle, which would keep the model until the next collection.
                self.ask_again()
            self._ledger.note_moment(Phase.UPDATE)

    def watches(self, info: OpInfo) -> bool:
        return info.is_heavy

    def after(self, event: OpEvent) -> None:
        flops = event.flops
        if flops is None:
            self._uncounted.add(event.info.name)
        elif flops:
            # A gradient that the forward pass asks for, as for a penalty, is part of the forward pass.
            phase = Phase.FORWARD if self._phase is Phase.FORWARD else event.phase
            self._flops[phase] += flops
            if phase is not Phase.RECOMPUTE:
                self._by_rating[event.rating] += flops
            if phase is Phase.FORWARD:
                self._module_flops[self._running_module()] += flops

    def allocated(self, storage: Storage, event: OpEvent | None) -> None:
        allocation = cast(_ModuleAllocation, storage)
        allocation.phase = self._phase
        if event is not None:
            allocation.blame = event.blame
            if self._phase is Phase.BACKWARD and event.phase is Phase.RECOMPUTE:
                allocation.kind = MemoryKind.ACTIVATIONS
        if self._phase is Phase.FORWARD:
            allocation.module = self._running_module()
        self._ledger.add(allocation)

    def resized(self, storage: Storage, old_nbytes: int) -> None:
        self._ledger.resize(cast(Allocation, storage), old_nbytes)

    def freed(self, storage: Storage) -> None:
        self._ledger.remove(cast(Allocation, storage))

    @contextmanager
    def forward(self) -> Iterator[None]:
        with torch.autograd.graph.saved_tensors_hooks(self._note_saved, lambda tensor: tensor):
            yield

    @contextmanager
    def backward(self, loss: Tensor) -> Iterator[None]:
        """Activations are what forward has left alive, apart from the loss itself."""
        others = self._buffers | set(self._within(loss))
        for allocation in self._alive():
            is_kept = allocation.serial or allocation.saved_by
            if is_kept and allocation.kind is MemoryKind.SCRATCH and allocation not in others:
                self._ledger.reclassify(allocation, MemoryKind.ACTIVATIONS)
                allocation.module = allocation.saved_by or allocation.module
        self._add_up(MemoryKind.ACTIVATIONS)
        self._phase = Phase.BACKWARD
        yield
        for parameter in self._updater.parameters:
            for allocation in self._within(parameter.grad) if parameter.grad is not None else ():
                self._ledger.reclassify(allocation, MemoryKind.GRADIENTS)
                allocation.module = self._owners[id(parameter)]
        self._add_up(MemoryKind.GRADIENTS)
        self._phase = Phase.UPDATE

    def measurement(self) -> Measurement:
        types = {name: type(part).__name__ for name, part in self._modules.items()} | {_LOSS: ""}
        rows = {
            name: [*(self._module_bytes[name, kind] for kind in _KINDS_BY_MODULE), self._module_flops[name]]
            for name in types
        }
        parameters, gradients, optimizer, activations = (sum(row[i] for row in rows.values()) for i in range(4))
        alive = self._ledger.at_peak()
        at_peak = Held(*bytes_by_kind(alive).parts)
        return Measurement(
            flops=Flops(self._flops[Phase.FORWARD], self._flops[Phase.BACKWARD], self._flops[Phase.RECOMPUTE]),
            flops_by_rating=dict(self._by_rating),
            memory=StepMemory(parameters, gradients, optimizer, activations, at_peak, self._ledger.peak_phase),
            alive_at_peak=tuple(live_lines(alive)),
            modules=tuple(ModuleCost(name, types[name], *row) for name, row in rows.items() if any(row)),
            timeline=tuple(self._ledger.timeline()),
            uncounted=tuple(sorted(self._uncounted)),
        )

    def _within(self, tensor: Tensor) -> list[_ModuleAllocation]:
        return cast(list[_ModuleAllocation], self._storages.within(tensor))

    def _alive(self) -> list[_ModuleAllocation]:
        return cast(list[_ModuleAllocation], list(self._ledger.alive))

    def _add_existing(self, tensor: Tensor, name: str, kind: MemoryKind, module: str) -> None:
        """No line of the step made these, so a name stands in for one."""
        for allocation in self._within(tensor):
            if allocation.ledger is None:
                allocation.blame, allocation.kind, allocation.module = blame_on(name, 0), kind, module
                self._ledger.add_from_the_start(allocation)

    def _add_up(self, *kinds: MemoryKind) -> None:
        for allocation in self._alive():
            if allocation.kind in kinds:
                self._module_bytes[allocation.module, allocation.kind] += allocation.nbytes

    def _running_module(self) -> str:
        names = (self._names.get(id(module)) for module in sites.running_modules())
        return next(filter(None, names), _LOSS)

    def _note_saved(self, tensor: Tensor) -> Tensor:
        module = self._running_module()
        for allocation in self._within(tensor):
            allocation.saved_by = allocation.saved_by or module
        # The tensor itself would tie its graph into a cycle.
        return tensor.detach()

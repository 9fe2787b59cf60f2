"""Count the FLOPs and the bytes of one step, as torch runs it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from tensorscope.core.budget.costs import Flops, StepMemory
from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.observe import sites
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.mode import Observer
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.train.timeline import MemoryTimeline
from tensorscope.engine.train.update import Updater
from tensorscope.protocol.train import Measurement, ModuleCost

_ROOT, _LOSS = "(model)", "(loss)"
_KINDS_BY_MODULE = (MemoryKind.PARAMETERS, MemoryKind.GRADIENTS, MemoryKind.OPTIMIZER, MemoryKind.ACTIVATIONS)


class Meter(Subscriber):
    """Run a step inside `watching`, with its first two parts under `forward` and `backward`."""

    def __init__(self, module: nn.Module, updater: Updater, batch: Iterable[Tensor]) -> None:
        self._modules = {name or _ROOT: part for name, part in module.named_modules()}
        self._names = {id(part): name for name, part in self._modules.items()}
        self._owners = {id(p): name.rpartition(".")[0] or _ROOT for name, p in module.named_parameters()}
        self._updater = updater
        self._storages = StorageTable()
        self._timeline = MemoryTimeline()
        self._flops: Counter[Phase] = Counter()
        self._module_flops: Counter[str] = Counter()
        self._module_bytes: Counter[tuple[str, MemoryKind]] = Counter()
        self._savers: dict[Storage, str] = {}
        """The module that first saved each storage for backward."""
        self._uncounted: set[str] = set()
        self.bugs: list[str] = []
        for parameter in module.parameters():
            self._add_existing(parameter, MemoryKind.PARAMETERS, self._owners[id(parameter)])
        for owner, state in updater.state():
            self._add_existing(state, MemoryKind.OPTIMIZER, self._owners[id(owner)])
        for tensor in (*module.buffers(), *batch):
            self._add_existing(tensor, MemoryKind.SCRATCH, _ROOT)
        self._buffers = {storage for buffer in module.buffers() for storage in self._storages.within(buffer)}
        self._add_up(MemoryKind.PARAMETERS, MemoryKind.OPTIMIZER)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with Observer(self, storages=self._storages) as observer:
            self.bugs = observer.bugs
            yield

    def after(self, event: OpEvent) -> None:
        flops = event.flops
        if flops is None:
            self._uncounted.add(event.info.name)
        elif flops:
            # A gradient that the forward pass asks for, as for a penalty, is part of the forward pass.
            phase = Phase.FORWARD if self._timeline.phase is Phase.FORWARD else event.phase
            self._flops[phase] += flops
            if phase is Phase.FORWARD:
                self._module_flops[self._running_module()] += flops

    def allocated(self, storage: Storage, event: OpEvent | None) -> None:
        in_forward = self._timeline.phase is Phase.FORWARD
        recomputed = event is not None and self._timeline.phase is Phase.BACKWARD and event.phase is Phase.RECOMPUTE
        kind = MemoryKind.ACTIVATIONS if recomputed else MemoryKind.SCRATCH
        self._timeline.add(storage, kind, self._running_module() if in_forward else _LOSS)

    def resized(self, storage: Storage, old_nbytes: int) -> None:
        if old := self._timeline.remove(storage):
            self._timeline.add(storage, old.kind, old.module)

    def freed(self, storage: Storage) -> None:
        self._timeline.remove(storage)

    @contextmanager
    def forward(self) -> Iterator[None]:
        self._timeline.phase = Phase.FORWARD
        with torch.autograd.graph.saved_tensors_hooks(self._note_saved, lambda tensor: tensor):
            yield

    @contextmanager
    def backward(self, loss: Tensor) -> Iterator[None]:
        """Activations are what forward has left alive, apart from the loss itself."""
        others = self._buffers | set(self._storages.within(loss))
        for storage, allocation in list(self._timeline.alive.items()):
            kept = allocation.phase is Phase.FORWARD or storage in self._savers
            if kept and allocation.kind is MemoryKind.SCRATCH and storage not in others:
                allocation.kind = MemoryKind.ACTIVATIONS
                allocation.module = self._savers.get(storage, allocation.module)
        self._add_up(MemoryKind.ACTIVATIONS)
        self._timeline.phase = Phase.BACKWARD
        yield
        for parameter in self._updater.parameters:
            for storage in self._storages.within(parameter.grad) if parameter.grad is not None else ():
                allocation = self._timeline.alive[storage]
                allocation.kind, allocation.module = MemoryKind.GRADIENTS, self._owners[id(parameter)]
        self._add_up(MemoryKind.GRADIENTS)
        self._timeline.phase = Phase.UPDATE

    def measurement(self) -> Measurement:
        timeline = self._timeline.moments()
        peak = max(timeline, key=lambda moment: moment.held.total)
        types = {name: type(part).__name__ for name, part in self._modules.items()} | {_LOSS: ""}
        rows = {
            name: [*(self._module_bytes[name, kind] for kind in _KINDS_BY_MODULE), self._module_flops[name]]
            for name in types
        }
        parameters, gradients, optimizer, activations = (sum(row[i] for row in rows.values()) for i in range(4))
        return Measurement(
            flops=Flops(self._flops[Phase.FORWARD], self._flops[Phase.BACKWARD], self._flops[Phase.RECOMPUTE]),
            memory=StepMemory(parameters, gradients, optimizer, activations, peak.held, peak.phase),
            modules=tuple(ModuleCost(name, types[name], *row) for name, row in rows.items() if any(row)),
            timeline=tuple(timeline),
            uncounted=tuple(sorted(self._uncounted)),
        )

    def _add_existing(self, tensor: Tensor, kind: MemoryKind, module: str) -> None:
        for storage in self._storages.within(tensor):
            self._timeline.add(storage, kind, module)

    def _add_up(self, *kinds: MemoryKind) -> None:
        for allocation in list(self._timeline.alive.values()):
            if allocation.kind in kinds:
                self._module_bytes[allocation.module, allocation.kind] += allocation.nbytes

    def _running_module(self) -> str:
        names = (self._names.get(id(module)) for module in sites.running_modules())
        return next(filter(None, names), _LOSS)

    def _note_saved(self, tensor: Tensor) -> Tensor:
        module = self._running_module()
        for storage in self._storages.within(tensor):
            self._savers.setdefault(storage, module)
        # The tensor itself would tie its graph into a cycle.
        return tensor.detach()

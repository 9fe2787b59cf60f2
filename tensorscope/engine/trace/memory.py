"""Enter each allocation in its device's ledger, with its line and what it is for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, is_grad_enabled, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from tensorscope.core.kinds import MemoryKind, Phase
from tensorscope.engine.arrays import tensors_within
from tensorscope.engine.devices import is_out_of_memory
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.fake.tensors import HOST
from tensorscope.engine.observe.ledger import Allocations, Ledger
from tensorscope.engine.observe.sites import Blame, SiteFinder
from tensorscope.engine.observe.storages import Storage
from tensorscope.engine.observe.subscriber import Subscriber
from tensorscope.engine.observe.torch_private import GradientSink, running_node
from tensorscope.engine.trace.growth import GrowthFinder, TracedAllocation

_PARAMETERS, _OPTIMIZER, _GRADIENTS, _ACTIVATIONS, _SCRATCH = MemoryKind
_FORWARD, _BACKWARD, _RECOMPUTE, _UPDATE = Phase
_META = torch.device("meta")


class MemoryByLine(Subscriber):
    """Activations are what forward computes from parameters, or from tensors that need a gradient."""

    needs_forward_lines = True

    def __init__(self, storages: Allocations, began_midway: bool) -> None:
        """`began_midway` says that the model and its optimizer may have been made before the watching began."""
        self.ledgers: dict[torch.device, Ledger] = defaultdict(self._new_ledger)
        self.growth = GrowthFinder(storages)
        self.is_updating = False
        self.step = 1
        self.out_of_memory: tuple[int, Blame] | None = None
        """The `id` of the last such error, and its line."""
        self._storages = storages
        self._began_midway = began_midway
        self._finder = SiteFinder(follows_nodes=False)
        self._known_optimizers: WeakKeyDictionary[object, tuple[int, int]] = WeakKeyDictionary()
        self._kind_if_new = _SCRATCH
        self._blame_if_new: Blame | None = None
        """These two are for a storage that is being looked up, and was not seen being made."""

    @contextmanager
    def noticing_parameters(self) -> Iterator[None]:
        """A model may be built, and run out of memory, before any operation shows which tensors are its weights."""

        def registered(module: nn.Module, name: str, parameter: Tensor | None) -> None:
            if parameter is not None and not nn.parameter.is_lazy(parameter) and not torch.compiler.is_compiling():
                self._classify([parameter], _PARAMETERS)

        torch_private.never_compile(registered)
        with register_module_parameter_registration_hook(registered):
            yield

    def watches(self, info: OpInfo) -> bool:
        return info.name == "detach"

    def before(self, event: OpEvent) -> None:
        if type(running_node()) is GradientSink:
            # autograd takes this tensor as `.grad` as it is.
            self._classify(event.args, _GRADIENTS)

    def allocated(self, storage: Storage, event: OpEvent | None) -> None:
        allocation: TracedAllocation = storage  # type: ignore[assignment]
        ledger, node = self.ledgers[allocation.device], running_node()
        if node is not None:
            if is_grad_enabled():
                allocation.phase, allocation.kind = _RECOMPUTE, _ACTIVATIONS
            else:
                allocation.phase, allocation.kind = _BACKWARD, _GRADIENTS if type(node) is GradientSink else _SCRATCH
        elif self.is_updating and not is_grad_enabled():
            allocation.phase = _UPDATE
        elif event is not None:
            first = cast(TracedAllocation, event.allocated[0])
            allocation.kind = self._kind_of_results(event) if first is allocation else first.kind
        if event is not None:
            allocation.blame = event.blame
            ledger.add(allocation)
        else:
            allocation.blame, allocation.kind = self._blame_if_new or self._finder.blame(), self._kind_if_new
            is_lasting = self._began_midway and allocation.kind in (_PARAMETERS, _OPTIMIZER)
            (ledger.add_from_the_start if is_lasting else ledger.add)(allocation)
        self.growth.add(allocation, event)

    def _kind_of_results(self, event: OpEvent) -> MemoryKind:
        """For an operation of the forward pass. Its inputs are entered too, if they have not been met before."""
        info, kind, tracks = event.info, _SCRATCH, is_grad_enabled()
        for tensor in event.inputs:
            # A linear layer hands its weight over as a transposed view.
            base = tensor._base if info.is_heavy and tensor._base is not None else tensor
            self._kind_if_new = _PARAMETERS if isinstance(base, nn.Parameter) else _SCRATCH
            is_tracked = tracks and tensor.requires_grad
            for allocation in cast(list[TracedAllocation], self._storages.within(tensor)):
                if self._kind_if_new is _PARAMETERS and allocation.kind is not _PARAMETERS:
                    self._classify([tensor], _PARAMETERS)
                is_weight = allocation.kind is _PARAMETERS
                if is_weight or (is_tracked and base.is_leaf):
                    self.growth.note_use(allocation)
                if is_tracked or allocation.kind is _ACTIVATIONS or (is_weight and info.is_heavy):
                    kind, self.growth.has_run_a_model = _ACTIVATIONS, True
                elif is_weight and info.name == "_to_copy" and not torch_private.autocasting(tensor.device.type):
                    kind = _PARAMETERS  # `Module.to` is moving it.
        self._kind_if_new = _SCRATCH
        return kind

    def resized(self, storage: Storage, old_nbytes: int) -> None:
        allocation = cast(TracedAllocation, storage)
        if allocation.ledger:
            allocation.ledger.resize(allocation, old_nbytes)

    def freed(self, storage: Storage) -> None:
        allocation: TracedAllocation = storage  # type: ignore[assignment]
        if allocation.ledger:
            allocation.ledger.remove(allocation)
            allocation.siblings.pop(allocation, None)

    def failed(self, event: OpEvent, error: Exception) -> None:
        if is_out_of_memory(error):
            self.out_of_memory = id(error), event.blame

    def before_update(self, optimizer: torch.optim.Optimizer) -> None:
        """Going through all its tensors is slow, so that is done only when it is new or has changed."""
        self.is_updating = True
        parameters: list[Tensor] = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        if self._known_optimizers.get(optimizer) != (now := (id(optimizer.state), len(parameters))):
            self._known_optimizers[optimizer], self._blame_if_new = now, self._finder.blame()
            self._classify(parameters, _PARAMETERS)
            self._classify([each.grad for each in parameters if each.grad is not None], _GRADIENTS)
            self._classify(tensors_within(list(optimizer.state.values())), _OPTIMIZER)
            self._blame_if_new = None

    def after_update(self, optimizer: torch.optim.Optimizer) -> None:
        """If the update has left something new alive, that is likely to be state."""
        self.is_updating = False
        newest = (next(reversed(ledger.alive), None) for ledger in self.ledgers.values())
        if any(each and each.phase is _UPDATE and each.kind is _SCRATCH for each in newest):
            self._classify(tensors_within(list(optimizer.state.values())), _OPTIMIZER)

    def end_step(self) -> None:
        self.growth.end_step(self.step)
        self.step += 1
        for ledger in self.ledgers.values():
            ledger.end_step()

    @property
    def device(self) -> torch.device:
        """The GPU with the highest peak, or else the host."""
        used = [device for device, ledger in list(self.ledgers.items()) if device not in (HOST, _META) and ledger.peak]
        return max(used, key=lambda device: self.ledgers[device].peak, default=HOST)

    def _classify(self, tensors: Iterable[Any], kind: MemoryKind) -> None:
        self._kind_if_new = kind
        for tensor in tensors:
            for allocation in cast(list[TracedAllocation], self._storages.within(tensor)):
                if allocation.kind is not kind and allocation.ledger:
                    allocation.ledger.reclassify(allocation, kind)
        self._kind_if_new = _SCRATCH

    def _new_ledger(self) -> Ledger:
        ledger = Ledger()
        ledger.step = self.step
        return ledger

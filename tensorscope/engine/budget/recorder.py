"""Follow every allocation of one forward and backward pass, block by block, and turn them into stages."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from torch import Tensor, nn

from tensorscope.core.budget.measured import MeasuredBlock, MeasuredStage
from tensorscope.core.budget.passes import ComponentKind
from tensorscope.core.errors import InputError
from tensorscope.core.kinds import MemoryKind
from tensorscope.engine.observe import sites, torch_private
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.storages import Storage, StorageTable
from tensorscope.engine.observe.subscriber import Guard

_MOST_OPERATIONS = 60_000


@dataclass(eq=False)
class RunningBlock:
    """A layer that stands for all those like it, or what runs before, between or after the layers."""

    first_node: int
    """The number of the first autograd node that it makes, by which its backward is known."""
    weights: int = 0
    input_bytes: int = 0
    """0 unless it is a layer."""
    repeats: int = 1
    forward_flops: Counter[ComponentKind] = field(default_factory=Counter)
    backward_flops: int = 0


@dataclass(eq=False)
class _Allocation:
    """What it was for is known only later."""

    block: RunningBlock
    fixed: int
    each: int
    """Bytes for each sequence."""
    kind: MemoryKind = MemoryKind.SCRATCH
    parameters: int = 0


class _Level(NamedTuple):
    """The memory that one block has at one moment."""

    parameters: int = 0
    saved: int = 0
    saved_each: int = 0
    scratch: int = 0
    scratch_each: int = 0

    @property
    def totals(self) -> tuple[int, int]:
        return self.saved + self.scratch, self.saved_each + self.scratch_each


class PassRecorder(Guard):
    """`batch` is a prime that divides no size of a weight, so that a tensor's size tells whether it grows with it."""

    def __init__(self, batch: int, weights: Sequence[Tensor], component_of: Callable[[nn.Module], ComponentKind]):
        self.storages = StorageTable()
        self.blocks: list[RunningBlock] = []
        self.uncounted: set[str] = set()
        self._batch, self._component_of = batch, component_of
        # One expert's slice counts too.
        self._weight_sizes = {size for weight in weights for size in (weight.numel(), weight.shape[-2:].numel())}
        self._alive: dict[Storage, _Allocation] = {}
        self._changes: list[tuple[_Allocation, int, RunningBlock, bool]] = []
        """Each with its sign, the block that was running, and whether in backward."""
        self._in_backward = False
        self._operations = 0
        self.begin_block()

    def begin_block(self, weights: int = 0, input_bytes: int = 0) -> RunningBlock:
        self._block = RunningBlock(torch_private.nodes_made(), weights, input_bytes)
        self.blocks.append(self._block)
        return self._block

    def begin_backward(self) -> None:
        self._in_backward = True
        for allocation in self._alive.values():
            allocation.kind = MemoryKind.ACTIVATIONS

    def note_gradient(self, gradient: Tensor) -> None:
        for storage in self.storages.within(gradient):
            if allocation := self._alive.get(storage):
                allocation.kind = MemoryKind.GRADIENTS
                allocation.parameters += gradient.numel()

    def count_flops(self, flops: int) -> None:
        if self._in_backward:
            self._block.backward_flops += flops
        # The small product that gives rotary positions their angles is left out, as the formulas leave it out.
        elif (kind := self._running_component()) is not ComponentKind.EMBEDDING:
            self._block.forward_flops[kind] += flops

    def before(self, event: OpEvent) -> None:
        self._operations += 1
        if self._operations > _MOST_OPERATIONS:
            raise InputError(f"a pass takes over {_MOST_OPERATIONS:,} operations, the limit; try a shorter seq")
        # The node that stores a gradient has a number beyond all others, and belongs to the block in hand.
        node = torch_private.running_node()
        if node and (number := torch_private.node_number(node)) < torch_private.nodes_made():
            self._block = self.blocks[bisect_right(self.blocks, number, key=lambda block: block.first_node) - 1]

    def after(self, event: OpEvent) -> None:
        if (flops := event.flops) is None:
            self.uncounted.add(event.info.name)
        elif flops:
            self.count_flops(flops)

    def allocated(self, storage: Storage, event: OpEvent | None) -> None:
        if event is None:
            return
        holders = (tensor for tensor in event.outputs if tensor.untyped_storage() is storage.owner())
        like_a_weight = any(tensor.numel() in self._weight_sizes for tensor in holders)
        # Inside a layer, a size that the batch does not divide is a chunk of something that it does.
        fixed = like_a_weight or (storage.nbytes % self._batch and not self._block.input_bytes)
        sizes = (storage.nbytes, 0) if fixed else (0, storage.nbytes // self._batch)
        self._alive[storage] = allocation = _Allocation(self._block, *sizes)
        self._changes.append((allocation, 1, self._block, self._in_backward))

    def freed(self, storage: Storage) -> None:
        if allocation := self._alive.pop(storage, None):
            self._changes.append((allocation, -1, self._block, self._in_backward))

    def measured_blocks(self) -> Iterator[MeasuredBlock]:
        """Replays the allocations, now that it is known what each was for."""
        levels: defaultdict[tuple[RunningBlock, bool], list[_Level]] = defaultdict(list)
        own, kept = defaultdict[RunningBlock, _Level](_Level), defaultdict[RunningBlock, _Level](_Level)
        scratch = scratch_each = 0
        for made, sign, running, in_backward in self._changes:
            parameters, saved, saved_each, *_ = own[made.block]
            if made.kind is MemoryKind.GRADIENTS:
                own[made.block] = _Level(parameters + sign * made.parameters, saved, saved_each)
            elif made.kind is MemoryKind.ACTIVATIONS:
                own[made.block] = _Level(parameters, saved + sign * made.fixed, saved_each + sign * made.each)
            else:
                scratch, scratch_each = scratch + sign * made.fixed, scratch_each + sign * made.each
            if not in_backward:
                kept[running] = own[running]
            if sign > 0:
                levels[running, in_backward].append(own[running]._replace(scratch=scratch, scratch_each=scratch_each))
        for block in self.blocks:
            stages = _stages(levels[block, False], levels[block, True], kept[block])
            flops = block.forward_flops.total() // self._batch
            yield MeasuredBlock(stages, block.repeats, block.weights, block.input_bytes // self._batch, flops)

    def _running_component(self) -> ComponentKind:
        return next(map(self._component_of, sites.running_modules()), ComponentKind.OTHER)


def _highest(levels: Sequence[_Level]) -> list[_Level]:
    """Those that could hold the most at some batch, in their order."""
    front, most_each = set(), -1
    for index in sorted(range(len(levels)), key=lambda index: levels[index].totals, reverse=True):
        if levels[index].totals[1] > most_each:
            front.add(index)
            most_each = levels[index].totals[1]
    return [levels[index] for index in sorted(front)]


def _stages(forward: Sequence[_Level], backward: Sequence[_Level], kept: _Level) -> tuple[MeasuredStage, ...]:
    """Stages whose walk through backward passes the same levels. Forward's own peaks come at the start of that walk."""
    levels = [kept]
    for fixed, each in (level.totals for level in _highest(forward)):
        levels.append(kept._replace(scratch=fixed - kept.saved, scratch_each=each - kept.saved_each))
    for _, between_gradients in groupby(backward, key=lambda level: level.parameters):
        levels += _highest(list(between_gradients))
    return tuple(
        MeasuredStage(
            now.parameters - before.parameters,
            now.saved - after.saved,
            now.saved_each - after.saved_each,
            now.scratch,
            now.scratch_each,
        )
        for before, now, after in zip([_Level(), *levels], levels, [*levels[1:], _Level()], strict=False)
    )[::-1]

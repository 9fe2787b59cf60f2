"""The FLOPs and the memory of one training step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tensorscope.core.budget.passes import AnyModel, Passes, passes_of
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.budget.stages import Block
from tensorscope.core.kinds import Phase


@dataclass(frozen=True)
class Flops:
    forward: int
    backward: int
    recomputed: int = 0

    @property
    def useful(self) -> int:
        """What counts toward MFU."""
        return self.forward + self.backward

    @property
    def total(self) -> int:
        return self.useful + self.recomputed


@dataclass(frozen=True)
class Held:
    """The bytes that are alive at one moment."""

    parameters: int
    optimizer: int
    gradients: int
    activations: int = 0
    scratch: int = 0

    @property
    def parts(self) -> tuple[int, ...]:
        return self.parameters, self.optimizer, self.gradients, self.activations, self.scratch

    @property
    def total(self) -> int:
        return sum(self.parts)


@dataclass(frozen=True)
class StepMemory:
    """Each part at its largest. Gradients grow while activations are freed, so the peak is not their sum."""

    parameters: int
    gradients: int
    optimizer: int
    activations: int | None
    at_peak: Held
    peak_during: Phase
    unsplit: int = 0
    """The part of the peak's scratch that is whole weights and gradients, on their way between the GPUs."""

    @property
    def peak(self) -> int:
        return self.at_peak.total

    def fields(self) -> dict[str, int | None]:
        """For JSON."""
        return {key: getattr(self, key) for key in ("parameters", "gradients", "optimizer", "activations", "peak")}


@dataclass(frozen=True)
class Shards:
    """Over how many GPUs each kind of state is split."""

    parameters: int = 1
    gradients: int = 1
    optimizer: int = 1
    buckets: bool = False
    """Whether whole gradients are sent between the GPUs, from buffers that last from step to step as DDP's do."""

    @classmethod
    def of_zero(cls, stage: int, gpus: int) -> "Shards":
        parameters, gradients, optimizer = (gpus if stage >= needs else 1 for needs in (3, 2, 1))
        return cls(parameters, gradients, optimizer, buckets=gpus > 1 and stage < 2)


def _share(nbytes: int, gpus: int) -> int:
    return -(-nbytes // gpus)


def step_flops(model: AnyModel, recipe: Recipe) -> Flops:
    """Of one batch."""
    passes = passes_of(model, recipe)
    return Flops(sum(part.forward_flops for part in passes.components), passes.backward_flops, passes.recomputed_flops)


def state_memory(parameters: int, recipe: Recipe, shards: Shards, frozen: int = 0) -> StepMemory:
    """What a count of the trained and the frozen parameters can tell."""
    stored = recipe.sizes.stored
    copies = recipe.foreach_scratch_bytes if recipe.update == "foreach" else 0
    held = Held(
        _share((parameters + frozen) * stored, shards.parameters),
        _share(parameters * recipe.optimizer_bytes, shards.optimizer),
        _share(parameters * stored, shards.gradients),
        scratch=_share(parameters * copies, shards.optimizer),
    )
    return StepMemory(held.parameters, held.gradients, held.optimizer, None, held, Phase.UPDATE)


class _Moment(NamedTuple):
    """The bytes that come and go during a step."""

    gradients: int
    activations: int
    scratch: int
    unsplit: int
    phase: Phase


def step_memory(model: AnyModel, recipe: Recipe, shards: Shards = Shards()) -> StepMemory:
    if shards.buckets:
        # The buckets keep every gradient through forward, just as accumulation does.
        recipe = replace(recipe, accumulate=2)
    passes = passes_of(model, recipe)
    state = state_memory(passes.trained, recipe, shards, passes.frozen)
    one_tensor = _share(passes.largest_tensor * recipe.update_scratch_bytes, shards.optimizer)
    update = _Moment(state.gradients, 0, max(state.at_peak.scratch, one_tensor) + passes.batch_bytes, 0, Phase.UPDATE)
    peak = max(update, *_moments(passes, recipe, shards, state.gradients), key=lambda moment: sum(moment[:4]))
    held = Held(state.parameters, state.optimizer, peak.gradients, peak.activations, peak.scratch + peak.unsplit)
    return StepMemory(state.parameters, state.gradients, state.optimizer, passes.kept, held, peak.phase, peak.unsplit)


def _moments(passes: Passes, recipe: Recipe, shards: Shards, all_gradients: int) -> Iterator[_Moment]:
    """Every moment of forward and backward that could be the peak."""
    sizes, accumulating = recipe.sizes, recipe.accumulate > 1
    layers = [block for block in passes.blocks if block.is_layer]
    outside = passes.trained + passes.frozen - sum(block.repeats * block.weights for block in layers)
    next_layer = layers[-1].weights if layers else 0
    for at in _walk_backward(passes.blocks):
        # `whole` counts the gradients that are not yet split, and `gathered` the weights that have been put together.
        whole = gathered = buffer = 0
        if recipe.fsdp:
            whole, gathered = at.outside + at.in_block, outside + at.block.weights * at.block.is_layer + next_layer
            buffer = sizes.stored * at.last_layer
        elif shards.gradients > 1:
            whole, gathered = at.in_block, at.block.weights * (shards.parameters > 1)
        finished = at.in_layers + at.outside + at.in_block - whole
        gradients = all_gradients if accumulating else _share(finished * sizes.stored, shards.gradients)
        # A new gradient stands beside the old one until it has been added.
        scratch = at.scratch + (at.newest * sizes.weight if accumulating and not whole else 0)
        yield _Moment(gradients, at.saved, scratch, (whole + gathered) * sizes.weight + buffer, Phase.BACKWARD)
    if recipe.fsdp:
        # What lies outside the layers is gathered first, through a buffer, and reduced last, through another.
        yield _Moment(all_gradients * accumulating, 0, 0, 2 * (outside + next_layer) * sizes.weight, Phase.FORWARD)
        trained = passes.trained - sum(block.repeats * block.trained for block in layers)
        yield _Moment(all_gradients, 0, 0, trained * (sizes.weight + sizes.stored), Phase.BACKWARD)


class _Position(NamedTuple):
    """How far backward has come. All but the first three count the parameters that have their gradient."""

    block: Block
    saved: int
    scratch: int
    newest: int
    in_block: int
    in_layers: int
    """In the layers that are done."""
    last_layer: int
    """In the one that was done last."""
    outside: int
    """In the other blocks that are done."""


def _walk_backward(blocks: Sequence[Block]) -> Iterator[_Position]:
    kept = sum(block.repeats * block.kept for block in blocks)
    in_layers = last_layer = outside = 0
    for block in reversed(blocks):
        trained, each_kept = block.trained, block.kept
        recomputed = 0 if block.checkpoint is None else block.saved
        # From the second repeat on, memory changes by the same amount with each, so those between cannot hold the most.
        for done in sorted({0, min(1, block.repeats - 1), block.repeats - 1}):
            saved, in_block = kept - done * each_kept + recomputed, 0
            before = in_layers + done * trained, trained if done else last_layer, outside
            for stage in reversed(block.stages):
                scratch, freed = stage.scratch, stage.saved + stage.weight_copy
                # Under autocast a weight's gradient comes in 16 bits, and is widened once the inputs are freed.
                if stage.weight_copy and stage.parameters:
                    scratch += stage.weight_copy
                    yield _Position(block, saved, scratch, 0, in_block, *before)
                    saved, freed = saved - freed, 0
                in_block += stage.parameters
                yield _Position(block, saved, scratch, stage.parameters, in_block, *before)
                saved -= freed
        kept -= block.repeats * each_kept
        if block.is_layer:
            in_layers, last_layer = in_layers + block.repeats * trained, trained
        else:
            outside += block.repeats * trained

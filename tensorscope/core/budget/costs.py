"""The FLOPs and the memory of one training step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tensorscope.core.budget.models import Cruncher, Model
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.budget.stages import Block, batch_bytes, blocks_of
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

    @classmethod
    def of_zero(cls, stage: int, gpus: int) -> "Shards":
        return cls(*(gpus if stage >= needs else 1 for needs in (3, 2, 1)))


def _share(nbytes: int, gpus: int) -> int:
    return -(-nbytes // gpus)


def step_flops(model: Model, recipe: Recipe) -> Flops:
    forward = backward = recomputed = 0
    for block in blocks_of(model, recipe):
        forward += block.repeats * sum(stage.flops for stage in block.stages)
        backward += block.repeats * sum(stage.flops * (1 + stage.input_gradient) for stage in block.stages)
        if block.checkpoint is not None:
            # torch stops recomputing once it has the last stage's input.
            recomputed += block.repeats * sum(stage.flops for stage in block.stages[:-1])
    return Flops(forward, backward, recomputed)


def state_memory(parameters: int, recipe: Recipe, shards: Shards) -> StepMemory:
    """What a parameter count alone can tell."""
    weights = parameters * recipe.sizes.weight
    held = Held(
        _share(weights, shards.parameters),
        _share(parameters * recipe.optimizer_bytes, shards.optimizer),
        _share(weights, shards.gradients),
    )
    return StepMemory(held.parameters, held.gradients, held.optimizer, None, held, Phase.UPDATE)


def step_memory(model: Model, recipe: Recipe, shards: Shards = Shards()) -> StepMemory:
    state, blocks = state_memory(model.parameters, recipe, shards), blocks_of(model, recipe)
    update = _share(_largest_tensor(model) * recipe.update_scratch_bytes, shards.optimizer)
    update += batch_bytes(model, recipe)
    moments = [
        (_share(parameters * recipe.sizes.weight, shards.gradients), activations, scratch, Phase.BACKWARD)
        for parameters, activations, scratch in _walk_backward(blocks)
    ]
    gradients, activations, scratch, during = max(
        (state.gradients, 0, update, Phase.UPDATE), *moments, key=lambda moment: sum(moment[:3])
    )
    at_peak = Held(state.parameters, state.optimizer, gradients, activations, scratch)
    return StepMemory(state.parameters, state.gradients, state.optimizer, _kept(blocks), at_peak, during)


def _kept(blocks: Sequence[Block]) -> int:
    return sum(block.repeats * block.kept for block in blocks)


def _walk_backward(blocks: Sequence[Block]) -> Iterator[tuple[int, int, int]]:
    """At each stage: the parameters that have a gradient, the bytes still saved, and the bytes in flight."""
    finished, kept = 0, _kept(blocks)
    for block in reversed(blocks):
        each, each_kept = sum(stage.parameters for stage in block.stages), block.kept
        # Memory changes by the same amount with each repeat, so the most is held at the first or the last.
        for done in sorted({0, block.repeats - 1}):
            parameters = finished + done * each
            saved = kept - done * each_kept + (0 if block.checkpoint is None else block.saved)
            for stage in reversed(block.stages):
                # Under autocast a weight's gradient comes in 16 bits, and is widened once the inputs are freed.
                if stage.weight_copy and stage.parameters:
                    yield parameters, saved, stage.scratch + stage.weight_copy
                    saved -= stage.saved + stage.weight_copy
                    parameters += stage.parameters
                    yield parameters, saved, stage.scratch + stage.weight_copy
                else:
                    parameters += stage.parameters
                    yield parameters, saved, stage.scratch
                    saved -= stage.saved + stage.weight_copy
        finished += block.repeats * each
        kept -= block.repeats * each_kept


def _largest_tensor(model: Model) -> int:
    if isinstance(model, Cruncher):
        return model.dim**2
    return model.dim * max(model.vocabulary, model.ffn, model.q_dim, model.context if model.gpt2 else 0)

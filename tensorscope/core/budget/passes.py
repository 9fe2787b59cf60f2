"""One batch's forward and backward pass, in the same form whether a formula or a measurement describes it."""

from dataclasses import dataclass, replace
from enum import StrEnum
from functools import lru_cache

from tensorscope.core.budget.measured import MeasuredModel, MeasuredPasses, measurement_of
from tensorscope.core.budget.models import Cruncher, Model, Transformer
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.budget.stages import Block, ForwardStage, adapter_sides, blocks_of, with_chunked_loss

AnyModel = Model | MeasuredModel
_IDS_AND_TARGETS = 16


class ComponentKind(StrEnum):
    EMBEDDING = "embedding"
    ATTENTION = "attention"
    MLP = "mlp"
    """With its experts and their router."""
    NORMS = "norms"
    HEAD = "head"
    """A tied head has no parameters of its own."""
    OTHER = "other"
    ADAPTERS = "adapters"


@dataclass(frozen=True)
class Component:
    name: ComponentKind
    parameters: int
    forward_flops: int


@dataclass(frozen=True)
class Passes:
    blocks: tuple[Block, ...]
    components: tuple[Component, ...]
    backward_flops: int
    recomputed_flops: int
    trained: int
    active_parameters: int
    largest_tensor: int
    """Among those that are trained, in elements."""
    batch_bytes: int
    """The inputs and the targets, which stay through the update."""
    vocabulary: int = 0
    experts: int = 0
    shares_keys: bool = False
    """Whether attention has fewer heads for keys than for queries."""

    @property
    def parameters(self) -> int:
        """The model's own, without adapters."""
        return sum(part.parameters for part in self.components if part.name is not ComponentKind.ADAPTERS)

    @property
    def frozen(self) -> int:
        return sum(part.parameters for part in self.components) - self.trained

    @property
    def kept(self) -> int:
        """The bytes that forward leaves for backward."""
        return sum(block.repeats * block.kept for block in self.blocks)


@lru_cache(maxsize=256)
def passes_of(model: AnyModel, recipe: Recipe) -> Passes:
    """Raises NotMeasured."""
    if isinstance(model, Cruncher):
        return _cruncher(model, recipe)
    if isinstance(model, Transformer):
        passes, dim = _transformer(model, recipe), model.dim
    else:
        measured = measurement_of(model, recipe)
        passes, dim = _scaled(measured, recipe), measured.dim
    if recipe.loss == "whole":
        return passes
    *body, head = passes.blocks
    return replace(passes, blocks=(*body, with_chunked_loss(head, dim, passes.vocabulary, recipe)))


def keys_met(model: Transformer, recipe: Recipe) -> int:
    """By one query, in all layers together. Plain attention works out every score, and masks some afterwards."""
    skips = model.window and recipe.windowed and recipe.attention == "fused"
    windowed = max(0, model.layers - model.full_layers) if skips else 0
    return windowed * min(recipe.seq, model.window) + (model.layers - windowed) * recipe.seq


def _cruncher(model: Cruncher, recipe: Recipe) -> Passes:
    forward, layer = 2 * recipe.tokens * model.parameters, 2 * recipe.tokens * model.dim**2
    segments = -(-model.layers // model.segment)
    return Passes(
        blocks=tuple(blocks_of(model, recipe)),
        components=(Component(ComponentKind.MLP, model.parameters, forward),),
        # The first layer's input is data, which needs no gradient.
        backward_flops=2 * forward - layer,
        recomputed_flops=recipe.checkpointing * (model.layers - segments) * layer,
        trained=model.parameters,
        active_parameters=model.parameters,
        largest_tensor=model.dim**2,
        batch_bytes=recipe.tokens * (model.dim * recipe.sizes.compute + 4),
    )


def _transformer(model: Transformer, recipe: Recipe) -> Passes:
    layers, each, table = model.layers, 2 * recipe.tokens, model.vocabulary * model.dim
    positions = model.gpt2 * model.context * model.dim
    scores = 2 * each * model.q_dim * keys_met(model, recipe)
    adapters, met = (layers * recipe.lora * adapter_sides(model, n) for n in (model.experts, model.active_experts))
    mlp = model.layer_parameters - model.attention_parameters - 2 * model.norm_parameters
    rows = {
        ComponentKind.EMBEDDING: (table + positions, 0),
        ComponentKind.ATTENTION: (
            layers * model.attention_parameters,
            each * layers * model.attention_weights + scores,
        ),
        ComponentKind.MLP: (layers * mlp, each * layers * model.mlp_weights),
        ComponentKind.NORMS: ((2 * layers + 1) * model.norm_parameters, 0),
        ComponentKind.HEAD: (0 if model.tied else table, each * table),
        ComponentKind.ADAPTERS: (adapters, each * met),
    }
    forward = sum(flops for _, flops in rows.values())
    # torch stops recomputing once it has the input of a layer's last matmul. After the experts, more is saved.
    last = 0 if model.experts else each * model.dim * (recipe.lora or model.ffn)
    widest = max(model.ffn, model.q_dim)
    return Passes(
        blocks=tuple(blocks_of(model, recipe)),
        components=tuple(Component(kind, *row) for kind, row in rows.items() if any(row)),
        # A frozen weight needs no gradient, which saves one of its two matmuls.
        backward_flops=2 * forward - (each * model.matmul_weights if recipe.lora else 0),
        recomputed_flops=recipe.checkpointing * (forward - each * table - layers * last),
        trained=adapters or model.parameters,
        active_parameters=model.active_parameters,
        largest_tensor=recipe.lora * max(widest, model.dim) or max(table, positions, model.dim * widest),
        batch_bytes=recipe.tokens * _IDS_AND_TARGETS,
        vocabulary=model.vocabulary,
        experts=model.experts,
        shares_keys=model.kv_heads < model.heads,
    )


def _scaled(measured: MeasuredPasses, recipe: Recipe) -> Passes:
    batch, blocks, recomputed = recipe.batch, [], 0
    for block in measured.blocks:
        stages = tuple(
            ForwardStage(at.parameters, at.saved + batch * at.saved_each, at.scratch + batch * at.scratch_each)
            for at in block.stages
        )
        is_layer = block.input_each > 0
        checkpoint = batch * block.input_each if is_layer and recipe.checkpointing else None
        recomputed += 0 if checkpoint is None else batch * block.repeats * block.forward_flops
        blocks.append(Block(stages, block.repeats, checkpoint, block.weights, is_layer))
    return Passes(
        blocks=tuple(blocks),
        components=tuple(
            Component(ComponentKind(name), parameters, batch * flops)
            for name, (parameters, flops) in measured.components.items()
        ),
        backward_flops=batch * measured.backward_flops,
        recomputed_flops=recomputed,
        trained=measured.trained,
        active_parameters=measured.active_parameters,
        largest_tensor=measured.largest_tensor,
        batch_bytes=recipe.tokens * _IDS_AND_TARGETS,
        vocabulary=measured.vocabulary,
        experts=measured.experts,
        shares_keys=measured.shares_keys,
    )

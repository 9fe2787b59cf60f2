"""A forward pass as a list of stages, each with what it computes and what it keeps for backward.

This mirrors the modules in `engine/train/models.py`, and tests hold the two together.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

from tensorscope.core.budget.models import Cruncher, Model, Transformer
from tensorscope.core.budget.recipe import Recipe

_FLOAT32, _INDEX = 4, 8


@dataclass(frozen=True)
class ForwardStage:
    parameters: int = 0
    flops: int = 0
    """Of the forward pass."""
    saved: int = 0
    """Bytes kept until this stage's backward has run."""
    scratch: int = 0
    """Bytes of the gradients in flight while it runs."""
    weight_copy: int = 0
    """Bytes of the 16-bit weights that autocast makes, which are kept too."""
    input_gradient: bool = True


@dataclass(frozen=True)
class Block:
    stages: tuple[ForwardStage, ...]
    repeats: int = 1
    checkpoint: int | None = None
    """The bytes of its input, when it keeps only that and runs again during backward."""

    @property
    def saved(self) -> int:
        return sum(stage.saved + stage.weight_copy for stage in self.stages)

    @property
    def kept(self) -> int:
        """What one repeat holds from forward to backward."""
        return self.saved if self.checkpoint is None else self.checkpoint


@lru_cache(maxsize=256)
def blocks_of(model: Model, recipe: Recipe) -> tuple[Block, ...]:
    return tuple(_cruncher(model, recipe) if isinstance(model, Cruncher) else _transformer(model, recipe))


def _linear(recipe: Recipe, fan_in: int, fan_out: int, bias: bool = False, shares_input: bool = False) -> ForwardStage:
    sizes = recipe.sizes
    row = recipe.tokens * sizes.compute
    return ForwardStage(
        parameters=(fan_in + bias) * fan_out,
        flops=2 * recipe.tokens * fan_in * fan_out,
        # Autocast casts an input again for each layer that reads it.
        saved=0 if shares_input and not sizes.autocast else row * fan_in,
        scratch=row * (fan_in + fan_out),
        weight_copy=sizes.autocast * sizes.compute * fan_in * fan_out,
    )


def _beside(waiting: int, *stages: ForwardStage) -> list[ForwardStage]:
    """Stages whose backward runs while `waiting` bytes of other gradients wait their turn."""
    return [replace(stage, scratch=stage.scratch + waiting) for stage in stages]


def _cruncher(model: Cruncher, recipe: Recipe) -> list[Block]:
    layer = _linear(recipe, model.dim, model.dim)
    # Without an input gradient it keeps no weights, but autocast still makes their gradient in 16 bits first.
    first = replace(layer, scratch=max(layer.saved, layer.weight_copy), weight_copy=0, input_gradient=False)

    def run(length: int, repeats: int = 1, start: ForwardStage = layer) -> Block:
        if not recipe.checkpointing:
            return Block((start, *[layer] * (length - 1)), repeats)
        return Block((replace(start, saved=0), *[layer] * (length - 1)), repeats, checkpoint=layer.saved)

    whole, rest = divmod(model.layers, model.segment)
    runs = [run(model.segment, start=first), run(model.segment, whole - 1), run(rest, repeats=min(rest, 1))]
    loss = ForwardStage(saved=2 * _FLOAT32 * recipe.tokens, scratch=_FLOAT32 * recipe.tokens)
    return [*(block for block in runs if block.repeats), Block((_linear(recipe, model.dim, 1), loss))]


def _transformer(model: Transformer, recipe: Recipe) -> list[Block]:
    stream = recipe.tokens * model.dim * recipe.sizes.weight
    norm = _norm(model, recipe)
    # A norm that keeps its very input shares it with the checkpoint.
    shared = recipe.checkpointing and (model.gpt2 or recipe.sizes.weight == _FLOAT32)
    first_norm = [replace(norm[0], saved=norm[0].saved - shared * stream), *norm[1:]]
    *mlp, last = _experts(model, recipe) if model.experts else _mlp(model, recipe)
    layer = _beside(stream, *first_norm, *_attention(model, recipe), *norm, *mlp)
    return [
        Block(_embedding(model, recipe)),
        Block((*layer, last), model.layers, stream if recipe.checkpointing else None),
        Block((*norm, _linear(recipe, model.dim, model.vocabulary), _loss(model, recipe))),
    ]


def _embedding(model: Transformer, recipe: Recipe) -> tuple[ForwardStage, ...]:
    sizes = recipe.sizes
    stream, table = recipe.tokens * model.dim * sizes.weight, model.vocabulary * model.dim
    indices = _INDEX * recipe.tokens
    if model.gpt2:
        positions = ForwardStage(model.context * model.dim, saved=_INDEX * recipe.seq, scratch=stream)
    else:
        positions = ForwardStage(saved=2 * recipe.seq * model.head_dim * sizes.compute)
    if not model.tied:
        return ForwardStage(table, saved=indices, scratch=stream), positions
    # A tied table gets a gradient from each end of the model, and their sum is a third tensor.
    both = table * sizes.weight
    return ForwardStage(scratch=2 * both), ForwardStage(saved=indices, scratch=stream + both), positions


def _norm(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    weight, elements = recipe.sizes.weight, recipe.tokens * model.dim
    if model.gpt2:
        saved = weight * (elements + 2 * recipe.tokens)
        return [ForwardStage(model.norm_parameters, saved=saved, scratch=2 * weight * elements)]
    # RMSNorm works in float32, then scales in the weights' own format.
    return [
        ForwardStage(saved=_FLOAT32 * (elements + recipe.tokens), scratch=5 * _FLOAT32 * elements),
        ForwardStage(model.norm_parameters, saved=weight * elements, scratch=3 * weight * elements),
    ]


def _attention(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    row = recipe.tokens * recipe.sizes.compute
    q, kv, stream = row * model.q_dim, row * model.kv_dim, recipe.tokens * model.dim * recipe.sizes.weight
    flops = 4 * recipe.tokens * recipe.seq * model.q_dim
    out = _linear(recipe, model.q_dim, model.dim, model.out_bias)
    if recipe.attention == "fused":
        log_sums = _FLOAT32 * recipe.tokens * model.heads
        mixing = [ForwardStage(flops=flops, saved=2 * q + 2 * kv + log_sums, scratch=2 * q + 2 * kv)]
        out = replace(out, saved=0)
    else:
        scores = row * model.heads * recipe.seq
        mixing = [
            ForwardStage(flops=flops // 2, saved=2 * q + scores, scratch=2 * scores + q),
            ForwardStage(flops=flops // 2, saved=q, scratch=scores + 2 * q),
        ]
    key = _linear(recipe, model.dim, model.kv_dim, model.qkv_bias, shares_input=True)
    return [
        *_beside(stream, _linear(recipe, model.dim, model.q_dim, model.qkv_bias)),
        *_beside(stream + q, key),
        *_beside(q + kv, key),
        *mixing,
        *_beside(0 if recipe.sizes.autocast else -stream, out),
    ]


def _mlp(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    wide = recipe.tokens * model.ffn * recipe.sizes.compute
    stream = recipe.tokens * model.dim * recipe.sizes.weight
    up = _linear(recipe, model.dim, model.ffn, model.mlp_bias)
    activation = ForwardStage(saved=wide, scratch=2 * wide)
    down = _beside(recipe.sizes.autocast * stream, _linear(recipe, model.ffn, model.dim, model.mlp_bias))
    if model.gpt2:
        return [up, activation, *down]
    second = _linear(recipe, model.dim, model.ffn, model.mlp_bias, shares_input=True)
    product = ForwardStage(saved=2 * wide, scratch=3 * wide)
    return [*_beside(stream, up, activation), *_beside(wide, second), product, *down]


def _experts(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    visits = recipe.tokens * model.active_experts
    routed = visits * model.dim * recipe.sizes.compute
    stream = recipe.tokens * model.dim * recipe.sizes.weight
    whole = _mlp(model, replace(recipe, batch=visits, seq=1))
    share = _mlp(model, replace(recipe, batch=visits // model.experts, seq=1))
    # The most is held at the first or the last expert, so only those two are spelled out.
    one, ends = _beside(routed, *(replace(stage, flops=0) for stage in share)), min(2, model.experts)
    between = [
        ForwardStage((model.experts - ends) * model.mlp_parameters, flops=sum(stage.flops for stage in whole)),
        ForwardStage(saved=sum(stage.saved for stage in whole) - ends * sum(stage.saved for stage in one)),
        ForwardStage(weight_copy=(model.experts - ends) * sum(stage.weight_copy for stage in one)),
    ]
    choices = ForwardStage(saved=visits * (3 * _INDEX + 2 * recipe.sizes.compute), scratch=routed + stream)
    # A recomputed pass still holds the residual stream here, and under autocast the norm's output too.
    unfinished = recipe.checkpointing * (1 + recipe.sizes.autocast) * stream
    mix = ForwardStage(saved=routed, scratch=stream + routed + max(routed, unfinished))
    return [_linear(recipe, model.dim, model.experts), choices, *one * (ends - 1), *between, *one, mix]


def batch_bytes(model: Model, recipe: Recipe) -> int:
    """The inputs and the targets, which stay through the update."""
    return recipe.tokens * (model.dim * recipe.sizes.compute + _FLOAT32 if isinstance(model, Cruncher) else 2 * _INDEX)


def _loss(model: Transformer, recipe: Recipe) -> ForwardStage:
    logits = _FLOAT32 * recipe.tokens * model.vocabulary
    return ForwardStage(saved=logits + _INDEX * recipe.tokens, scratch=2 * logits)

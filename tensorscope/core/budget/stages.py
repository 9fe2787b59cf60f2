"""A forward pass as a list of stages, each with what it keeps for backward and what its backward needs.

This mirrors the modules in `engine/train/models.py`, and tests hold the two together.
"""

from dataclasses import dataclass, replace

from tensorscope.core.budget.models import Cruncher, Model, Transformer
from tensorscope.core.budget.recipe import LOSS_CHUNK, Recipe

_FLOAT32, _INDEX = 4, 8


@dataclass(frozen=True)
class ForwardStage:
    parameters: int = 0
    """Those that get their gradient here."""
    saved: int = 0
    """Bytes kept until this stage's backward has run."""
    scratch: int = 0
    """Bytes of the gradients in flight while it runs."""
    weight_copy: int = 0
    """Bytes of the 16-bit weights that autocast makes, which are kept too."""


@dataclass(frozen=True)
class Block:
    stages: tuple[ForwardStage, ...]
    repeats: int = 1
    checkpoint: int | None = None
    """The bytes of its input, when it keeps only that and runs again during backward."""
    weights: int = 0
    """The parameters that one repeat needs in order to run, frozen ones included."""
    is_layer: bool = False
    """FSDP2 gathers each layer by itself, and all other blocks together."""

    @property
    def trained(self) -> int:
        return sum(stage.parameters for stage in self.stages)

    @property
    def saved(self) -> int:
        return sum(stage.saved + stage.weight_copy for stage in self.stages)

    @property
    def kept(self) -> int:
        """What one repeat holds from forward to backward."""
        return self.saved if self.checkpoint is None else self.checkpoint


def blocks_of(model: Model, recipe: Recipe) -> list[Block]:
    """In the order in which they run. The last is the head with the loss."""
    return _cruncher(model, recipe) if isinstance(model, Cruncher) else _transformer(model, recipe)


def _trained(recipe: Recipe, amount: int) -> int:
    """An amount that LoRA does away with, by freezing the model's own weights."""
    return 0 if recipe.lora else amount


def _linear(recipe: Recipe, fan_in: int, fan_out: int, bias: bool = False, shares_input: bool = False) -> ForwardStage:
    sizes = recipe.sizes
    row = recipe.tokens * sizes.compute
    return ForwardStage(
        parameters=_trained(recipe, (fan_in + bias) * fan_out),
        # Autocast casts an input again for each layer that reads it.
        saved=_trained(recipe, 0 if shares_input and not sizes.autocast else row * fan_in),
        scratch=row * (fan_in + fan_out),
        weight_copy=sizes.autocast * sizes.compute * fan_in * fan_out,
    )


def _adapted(recipe: Recipe, fan_in: int, fan_out: int, bias: bool, shares_input: bool = False) -> ForwardStage:
    """A linear layer that gets an adapter under LoRA."""
    base = _linear(recipe, fan_in, fan_out, bias, shares_input)
    if not recipe.lora:
        return base
    sizes, parameters = recipe.sizes, recipe.lora * (fan_in + fan_out)
    row, copy = recipe.tokens * sizes.compute, sizes.autocast * sizes.compute * parameters
    own_input = 0 if shares_input and not recipe.adapters_copy_input else row * fan_in
    saved = own_input + row * recipe.lora + base.weight_copy
    return ForwardStage(parameters, saved, base.scratch + row * max(fan_in, fan_out), copy)


def _beside(waiting: int, *stages: ForwardStage) -> list[ForwardStage]:
    """Stages whose backward runs while `waiting` bytes of other gradients wait their turn."""
    return [replace(stage, scratch=stage.scratch + waiting) for stage in stages]


def _cruncher(model: Cruncher, recipe: Recipe) -> list[Block]:
    layer = _linear(recipe, model.dim, model.dim)
    # Without an input gradient it keeps no weights, but autocast still makes their gradient in 16 bits first.
    first = replace(layer, scratch=max(layer.saved, layer.weight_copy), weight_copy=0)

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
    table, positions = model.vocabulary * model.dim, model.gpt2 * model.context * model.dim
    weights = model.layer_parameters + recipe.lora * adapter_sides(model, model.experts)
    # Beside accumulated gradients, a tied head's new one waits for the embedding's.
    waiting = _trained(recipe, table * recipe.sizes.weight) if model.tied and recipe.accumulate > 1 else 0
    checkpoint = stream if recipe.checkpointing else None
    return [
        Block(tuple(_beside(waiting, *_embedding(model, recipe))), weights=table + positions),
        Block(tuple(_beside(waiting, *layer, last)), model.layers, checkpoint, weights, is_layer=True),
        Block(tuple(norm), weights=model.norm_parameters),
        Block((_linear(recipe, model.dim, model.vocabulary), _loss(model, recipe)), weights=table),
    ]


def adapter_sides(model: Transformer, experts: int) -> int:
    """The inputs plus the outputs of the adapted matrices in a layer with that many experts."""
    qkv = (1 if model.gpt2 else 3) * model.dim + model.q_dim + 2 * model.kv_dim
    return qkv + model.q_dim + model.dim + max(1, experts) * (2 if model.gpt2 else 3) * (model.dim + model.ffn)


def _embedding(model: Transformer, recipe: Recipe) -> tuple[ForwardStage, ...]:
    sizes = recipe.sizes
    stream, table = recipe.tokens * model.dim * sizes.weight, model.vocabulary * model.dim
    indices = _INDEX * recipe.tokens
    if model.gpt2:
        positions = ForwardStage(model.context * model.dim, saved=_INDEX * recipe.seq, scratch=stream)
    else:
        positions = ForwardStage(saved=2 * recipe.seq * model.head_dim * sizes.compute)
    if recipe.lora:
        return (ForwardStage(saved=positions.saved, scratch=stream),)
    if not model.tied:
        return ForwardStage(table, saved=indices, scratch=stream), positions
    # A tied table gets a gradient from each end of the model, and their sum is a third tensor.
    both = table * sizes.weight
    return ForwardStage(scratch=2 * both), ForwardStage(saved=indices, scratch=stream + both), positions


def _norm(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    weight, elements = recipe.sizes.weight, recipe.tokens * model.dim
    parameters = _trained(recipe, model.norm_parameters)
    if model.gpt2:
        saved = weight * (elements + 2 * recipe.tokens)
        return [ForwardStage(parameters, saved=saved, scratch=2 * weight * elements)]
    # RMSNorm works in float32, then scales in the weights' own format.
    return [
        ForwardStage(saved=_FLOAT32 * (elements + recipe.tokens), scratch=5 * _FLOAT32 * elements),
        ForwardStage(parameters, saved=_trained(recipe, weight * elements), scratch=3 * weight * elements),
    ]


def _attention(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    row = recipe.tokens * recipe.sizes.compute
    q, kv, stream = row * model.q_dim, row * model.kv_dim, recipe.tokens * model.dim * recipe.sizes.weight
    out = _adapted(recipe, model.q_dim, model.dim, model.out_bias)
    if recipe.attention == "fused":
        log_sums = _FLOAT32 * recipe.tokens * model.heads
        mixing = [ForwardStage(saved=2 * q + 2 * kv + log_sums, scratch=2 * q + 2 * kv)]
        # The kernel has kept its result already.
        out = out if recipe.adapters_copy_input else replace(out, saved=out.saved - q)
    else:
        scores = row * model.heads * recipe.seq
        mixing = [
            ForwardStage(saved=2 * q + scores, scratch=2 * scores + q),
            ForwardStage(saved=q, scratch=scores + 2 * q),
        ]
    if model.gpt2 and recipe.lora:
        # GPT-2 has one layer for queries, keys and values, and so one adapter.
        projections = [_adapted(recipe, model.dim, 3 * model.dim, model.qkv_bias)]
    else:
        query = _adapted(recipe, model.dim, model.q_dim, model.qkv_bias)
        key = _adapted(recipe, model.dim, model.kv_dim, model.qkv_bias, shares_input=True)
        projections = [*_beside(stream, query), *_beside(stream + q, key), *_beside(q + kv, key)]
    return [
        *projections,
        *mixing,
        *_beside(0 if recipe.sizes.autocast else -stream, out),
    ]


def _mlp(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    wide = recipe.tokens * model.ffn * recipe.sizes.compute
    stream = recipe.tokens * model.dim * recipe.sizes.weight
    up = _adapted(recipe, model.dim, model.ffn, model.mlp_bias)
    activation = ForwardStage(saved=wide, scratch=2 * wide)
    down = _beside(recipe.sizes.autocast * stream, _adapted(recipe, model.ffn, model.dim, model.mlp_bias))
    if model.gpt2:
        return [up, activation, *down]
    second = _adapted(recipe, model.dim, model.ffn, model.mlp_bias, shares_input=True)
    product = ForwardStage(saved=2 * wide, scratch=3 * wide)
    return [*_beside(stream, up, activation), *_beside(wide, second), product, *down]


def _experts(model: Transformer, recipe: Recipe) -> list[ForwardStage]:
    visits = recipe.tokens * model.active_experts
    routed = visits * model.dim * recipe.sizes.compute
    stream = recipe.tokens * model.dim * recipe.sizes.weight
    whole = _mlp(model, replace(recipe, batch=visits, seq=1))
    share = _mlp(model, replace(recipe, batch=visits // model.experts, seq=1))
    # The most is held at the first or the last expert, so only those two are spelled out.
    one, ends = _beside(routed, *share), min(2, model.experts)
    between = [
        ForwardStage((model.experts - ends) * sum(stage.parameters for stage in one)),
        # What an expert keeps even without a token: autocast's copy of its frozen weights.
        ForwardStage(saved=(model.experts - 1) * sum(stage.saved for stage in _mlp(model, replace(recipe, batch=0)))),
        ForwardStage(saved=sum(stage.saved for stage in whole) - ends * sum(stage.saved for stage in one)),
        ForwardStage(weight_copy=(model.experts - ends) * sum(stage.weight_copy for stage in one)),
    ]
    choices = ForwardStage(saved=visits * (3 * _INDEX + 2 * recipe.sizes.compute), scratch=routed + stream)
    # A recomputed pass still holds the residual stream here, and under autocast the norm's output too.
    unfinished = recipe.checkpointing * (1 + recipe.sizes.autocast) * stream
    mix = ForwardStage(saved=routed, scratch=stream + routed + max(routed, unfinished))
    return [_linear(recipe, model.dim, model.experts), choices, *one * (ends - 1), *between, *one, mix]


def _loss(model: Transformer, recipe: Recipe) -> ForwardStage:
    logits = _FLOAT32 * recipe.tokens * model.vocabulary
    return ForwardStage(saved=logits + _INDEX * recipe.tokens, scratch=2 * logits)


def with_chunked_loss(head: Block, dim: int, vocabulary: int, recipe: Recipe) -> Block:
    """The head and the loss again, with the logits of only one chunk of tokens alive at a time."""
    sizes, table = recipe.sizes, dim * vocabulary
    hidden = recipe.tokens * dim * sizes.weight
    logits = 3 * _FLOAT32 * min(recipe.tokens, LOSS_CHUNK) * vocabulary
    # Each chunk's gradient for the head is added to the sum so far, which a tied head does not count as its own.
    gradients = _trained(recipe, sizes.weight * (2 * table - head.trained))
    scratch = logits + gradients + hidden + sizes.autocast * sizes.compute * table
    return replace(head, stages=(ForwardStage(head.trained, saved=hidden, scratch=scratch),))

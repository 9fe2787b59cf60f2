"""Say where a real run with these settings may need more than the answer counts."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tensorscope.core.budget.measured import WINDOW_NEEDS_FLASH, MeasuredModel, measurement_of
from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.passes import keys_met
from tensorscope.core.budget.plan import TrainingPlan
from tensorscope.core.text.units import size


def plan_notes(plan: TrainingPlan) -> Iterator[str]:
    model, recipe = plan.model, plan.recipe
    if isinstance(model, MeasuredModel):
        yield from measurement_of(model, recipe).notes
    yield from _on_attention(plan)
    yield from _on_sharding(plan)
    if model and model.context and recipe.seq > model.context:
        learned = isinstance(model, Transformer) and model.gpt2
        positions = "learned positions, so their table must grow first" if learned else "positions"
        yield f"seq {recipe.seq:,} is beyond the model's {model.context:,} {positions}."
    if isinstance(model, Transformer) and model.experts and recipe.checkpointing:
        yield "transformers runs a layer's experts all at once, which needs more. Turn on measure to count that."
    if recipe.lora and plan.active_parameters < plan.parameters:
        yield "Each expert has its own adapters. PEFT needs more: it merges them into a copy of the experts."
    if recipe.precision in ("amp", "bf16", "master") and plan.rating == "fp16":
        yield f"The {plan.gpu.name} has no bf16, so this is counted at its fp16 rate. Train with loss scaling."


def _on_attention(plan: TrainingPlan) -> Iterator[str]:
    model, recipe = plan.model, plan.recipe
    if isinstance(model, Transformer):
        if keys_met(model, recipe) < model.layers * recipe.seq:
            yield WINDOW_NEEDS_FLASH
        if not model.gpt2 and recipe.attention == "plain" and recipe.sizes.compute == 2:
            yield "transformers' plain attention also keeps its scores in fp32. Turn on measure to count that."
    # The cards without bf16 are those that are too old for FlashAttention.
    where = "in fp32" if recipe.sizes.compute == 4 else "" if plan.gpu.peak("bf16") else f"on the {plan.gpu.name}"
    if where and recipe.attention == "fused" and plan.passes and plan.passes.shares_keys:
        yield (
            f"FlashAttention does not run {where}, and torch 2.11's SDPA then runs plain attention for heads that "
            "share their keys. Set attention to plain to count that."
        )


def _on_sharding(plan: TrainingPlan) -> Iterator[str]:
    recipe, memory = plan.recipe, plan.memory()
    if plan.shards.buckets:
        copied = plan.memory(replace(plan.shards, buckets=False)).peak + memory.gradients
        if copied > memory.peak and plan.verdict(copied) is not plan.verdict(memory.peak):
            yield f"Give DDP gradient_as_bucket_view=True. Its default copies the gradients, and needs {size(copied)}."
    if recipe.fsdp and plan.passes and (experts := plan.passes.experts) % plan.gpus:
        padded = math.ceil(experts / plan.gpus) * plan.gpus
        yield (
            f"FSDP2 would pad transformers' {experts:,} stacked experts to {padded:,}, which is not counted. "
            "Avoid it with a shard_placement_fn that gives them Shard(1)."
        )
    if recipe.fsdp and (plan.zero in (1, 2) or recipe.precision == "bf16"):
        yield "FSDP2 splits everything and keeps its shards in fp32, whatever ZeRO and the precision say."

"""A model with its data and its loss, ready to train."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tensorscope.core.budget import models as shapes
from tensorscope.core.train.job import Job
from tensorscope.engine.train import data, models

_TRUNCATION = 3


@dataclass(frozen=True)
class Task:
    module: nn.Module
    draw: Callable[[], Any]
    """Gives a batch on the device."""
    loss: Callable[[Any], Tensor]
    layers: Sequence[nn.Module]
    """Those whose output scale is watched."""
    tokens: int
    unit: str
    notes: tuple[str, ...] = ()


def built_in(job: Job, shape: shapes.Model, device: torch.device) -> Task:
    recipe = job.recipe
    module: models.CruncherModule | models.TransformerModule
    with _creating(device, models.weight_dtype(recipe)):
        if isinstance(shape, shapes.Cruncher):
            module = models.CruncherModule(shape, recipe)
        else:
            module = models.TransformerModule(shape, recipe)
    if not job.fake:
        initialize(module, "scaled" if job.init == "auto" else job.init)
    # One seed for both would make the first batch equal the first weights.
    seed = job.seed ^ 0x5EED
    if isinstance(shape, shapes.Cruncher):
        batches = data.regression(shape.dim, recipe, seed)
    elif job.data and not job.fake:
        batches = data.token_file(job.data, shape, recipe, seed)
    else:
        batches = data.counting(shape, recipe, seed)

    def loss(batch: tuple[Tensor, Tensor]) -> Tensor:
        if isinstance(shape, shapes.Cruncher):
            return F.mse_loss(module(batch[0]).float(), batch[1])
        return F.cross_entropy(module(batch[0]).float().flatten(0, 1), batch[1].flatten())

    unit = "samples" if isinstance(shape, shapes.Cruncher) else "tokens"
    layers = [*module.layers, module.head]
    notes: tuple[str, ...] = ()
    fused = recipe.attention == "fused"
    if (
        fused
        and isinstance(shape, shapes.Transformer)
        and models.repeats_heads(shape, device, models.compute_dtype(recipe))
    ):
        notes = ("Keys and values are repeated for CUDA's fp32 kernel, so it keeps a little more than predicted.",)
    return Task(module, lambda: tuple(part.to(device) for part in batches()), loss, layers, recipe.tokens, unit, notes)


@contextmanager
def _creating(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Building in place needs no second copy, and fake modules cannot be cast."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with device:
            yield
    finally:
        torch.set_default_dtype(before)


def initialize(module: nn.Module, how: str) -> None:
    """Draw every matrix again, and leave biases and norms alone."""
    for weight in module.parameters():
        if weight.dim() < 2 or not weight.numel() or not weight.requires_grad:
            continue
        std = 1.0 if how == "naive" else weight[0].numel() ** -0.5
        if how == "truncated":
            # The bounds are absolute, not in standard deviations.
            nn.init.trunc_normal_(weight, std=std, a=-_TRUNCATION * std, b=_TRUNCATION * std)
        else:
            nn.init.normal_(weight, std=std)

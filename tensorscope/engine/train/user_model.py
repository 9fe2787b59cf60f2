"""The user's own model, from a function that returns `(module, inputs)`."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tensorscope.core.errors import UserCodeError
from tensorscope.core.text.units import listing
from tensorscope.core.train.job import Job
from tensorscope.engine.arrays import map_tensors, tensors_within
from tensorscope.engine.train.source import Factory
from tensorscope.engine.train.task import Task, initialize

_HALF_ADAM = (
    "The fused update here does its sums in float32. torch's default Adam does them in float16, where its eps is 0, "
    "and can give NaN. Precision fp16 keeps float32 weights and scales the loss."
)


def own_task(job: Job, factory: Factory, device: torch.device) -> Task:
    taken = {key: size for key, size in job.sizes.items() if key in inspect.signature(factory).parameters}
    module, inputs = _checked(factory(**taken), job)
    if any(map(nn.parameter.is_lazy, module.parameters())):
        with torch.no_grad():
            _call(module, inputs)
    # With fp32 and amp the model keeps the dtypes that it chose. Loss scaling needs float32 weights.
    sizes = job.recipe.sizes
    dtype = torch.bfloat16 if sizes.weight == 2 else torch.float32 if sizes.loss_scaling else None

    def place(tensor: Tensor) -> Tensor:
        placed = tensor.detach().to(device=device, dtype=dtype if tensor.is_floating_point() else None)
        return placed.requires_grad_(tensor.requires_grad)

    inputs = map_tensors(place, inputs)
    module.to(device, dtype)
    if job.init != "auto" and not job.fake:
        initialize(module, job.init)
    layers = _layers(module)
    if job.recipe.checkpointing:
        for layer in set(layers):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    first = next(tensors_within(inputs), torch.empty(()))
    ids = first.dim() == 2 and not first.is_floating_point()
    tokens = first.numel() if ids or not first.dim() else len(first)
    unused = [key for key in job.sizes if key not in taken]
    notes = [f"{job.model.name} has no argument for {listing(unused)}, so it keeps its own."] * bool(unused)
    if job.recipe.optimizer in ("adam", "adamw") and any(w.dtype == torch.float16 for w in module.parameters()):
        notes.append(_HALF_ADAM)
    unit = "tokens" if ids else "samples"
    return Task(module, lambda: inputs, lambda batch: _loss(_call(module, batch)), layers, tokens, unit, tuple(notes))


def _checked(result: object, job: Job) -> tuple[nn.Module, Any]:
    name = job.model.name
    if not (isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[0], nn.Module)):
        kinds = [type(part).__name__ for part in result[:4]] if isinstance(result, tuple | list) else None
        found = type(result).__name__ if kinds is None else f"({', '.join(kinds)})"
        raise UserCodeError(f"{name} must return (module, inputs), and it returned {found}")
    module, inputs = result
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise UserCodeError(f"the module from {name} has no parameters to train")
    return module, inputs


def _layers(module: nn.Module) -> list[nn.Module]:
    """The entries of the list that holds the most parameters, or else the module's children."""
    lists = [part for part in module.modules() if isinstance(part, nn.ModuleList | nn.Sequential)]
    stack = max(lists, key=lambda part: sum(weight.numel() for weight in part.parameters()), default=module)
    # An operation in place would overwrite the input that its checkpoint keeps.
    return [layer for layer in stack.children() if not getattr(layer, "inplace", False)] or [module]


def _call(module: nn.Module, inputs: Any) -> object:
    if isinstance(inputs, Mapping):
        return module(**inputs)
    return module(*inputs) if isinstance(inputs, tuple | list) else module(inputs)


def _loss(output: object) -> Tensor:
    """The model's own loss if it gives one, and otherwise the mean square of what it returns."""
    given = output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)
    if isinstance(given, Tensor):
        return given.mean()
    outputs = [tensor for tensor in tensors_within(output) if tensor.requires_grad]
    if not outputs:
        raise UserCodeError("the model returns no tensor that depends on its parameters, so there is no gradient")
    if scalars := [tensor for tensor in outputs if not tensor.dim()]:
        return scalars[0]
    squares = [(tensor.abs() if tensor.is_complex() else tensor).square().mean() for tensor in outputs]
    return sum(squares[1:], squares[0])

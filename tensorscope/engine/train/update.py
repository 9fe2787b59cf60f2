"""The optimizer's part of a step."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn, optim

from tensorscope.core.budget.recipe import Recipe


class Updater:
    """No update here needs scratch for more than one tensor at a time, as `Recipe.update_scratch_bytes` assumes."""

    def __init__(self, module: nn.Module, recipe: Recipe, lr: float) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self._targets = list(map(_widened, self.parameters)) if recipe.sizes.master else self.parameters
        self._has_masters = bool(recipe.sizes.master)
        # torch's loops keep one tensor's scratch alive into the next, so those get an optimizer each.
        groups = [[target] for target in self._targets] if recipe.update_scratch_bytes else [self._targets]
        self._optimizers = [_optimizer(recipe.optimizer, group, lr) for group in groups]
        self.scaler = torch.GradScaler(self.parameters[0].device.type, enabled=recipe.sizes.loss_scaling)
        self.param_groups = [{"params": self.parameters}]
        """With `step`, this lets the scaler treat all the optimizers as one."""
        self.updates = 0

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def update(self) -> None:
        """With loss scaling, a step whose gradients overflowed is skipped, and the scale is halved."""
        self.scaler.step(self)  # type: ignore[arg-type]
        self.scaler.update()

    @torch.no_grad()
    def step(self) -> None:
        self.updates += 1
        if not self._has_masters:
            for optimizer in self._optimizers:
                optimizer.step()
            return
        for parameter, master, optimizer in zip(self.parameters, self._targets, self._optimizers, strict=True):
            if parameter.grad is not None:
                master.grad = parameter.grad.to(master.dtype)
                optimizer.step()
                master.grad = None
                parameter.copy_(master)

    def state(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Each parameter with each tensor that is kept for it. Step counters are left out."""
        states = {id(target): state for optimizer in self._optimizers for target, state in optimizer.state.items()}
        for parameter, target in zip(self.parameters, self._targets, strict=True):
            if self._has_masters:
                yield parameter, target
            for key, value in states.get(id(target), {}).items():
                if key != "step" and isinstance(value, Tensor):
                    yield parameter, value


def _widened(weight: Tensor) -> Tensor:
    return weight.detach().to(torch.promote_types(weight.dtype, torch.float32), copy=True)


def _optimizer(name: str, weights: list[Tensor], lr: float) -> optim.Optimizer:
    if name in ("adam", "adamw"):
        fused = all(weight.is_floating_point() and weight.is_contiguous() for weight in weights)
        return (optim.Adam if name == "adam" else optim.AdamW)(weights, lr, fused=fused)
    if name in ("sgd", "momentum"):
        return optim.SGD(weights, lr, momentum=0.9 if name == "momentum" else 0, foreach=False)
    return (optim.Adagrad if name == "adagrad" else optim.RMSprop)(weights, lr, foreach=False)

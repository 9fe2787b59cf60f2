"""Freeze a model, and give an adapter to each of its linear layers but the head."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from tensorscope.core.budget.measured import Variant


class Adapter(nn.Module):
    """Two thin matrices for each of `experts`, whose product is added to that of a frozen one."""

    def __init__(self, fan_in: int, fan_out: int, experts: int, dtype: torch.dtype, variant: Variant) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.empty(experts, fan_in, variant.lora, dtype=dtype))
        self.up = nn.Parameter(torch.empty(experts, variant.lora, fan_out, dtype=dtype))
        self._copies_input = variant.adapters_copy_input

    def forward(self, rows: Tensor) -> Tensor:
        """Each row meets one expert, so it costs the same to send them all to the first."""
        return rows.to(self.down.dtype, copy=self._copies_input) @ self.down[0] @ self.up[0]

    def add_to(self, linear: nn.Module, inputs: tuple[Tensor, ...], result: Any) -> Any:
        # A router may be a linear layer that returns its choices too.
        return result if isinstance(result, tuple) else result + self(inputs[0])


def add_adapters(model: Any, variant: Variant) -> None:
    model.requires_grad_(False)
    head = model.get_output_embeddings()
    for module in list(model.modules()):
        if isinstance(module, nn.Linear | Conv1D) and module is not head:
            fan_in, fan_out = module.weight.shape if isinstance(module, Conv1D) else module.weight.shape[::-1]
            module.adapter = adapter = Adapter(fan_in, fan_out, 1, module.weight.dtype, variant)
            module.register_forward_hook(adapter.add_to)
        for name, stacked in list(module.named_parameters(recurse=False)):
            if stacked.dim() == 3 and name.endswith("_proj"):
                experts, fan_in, fan_out = (stacked if getattr(module, "is_transposed", False) else stacked.mT).shape
                # transformers stores two of an expert's matrices side by side.
                parts = 2 if name == "gate_up_proj" else 1
                adapters = (Adapter(fan_in, fan_out // parts, experts, stacked.dtype, variant) for _ in range(parts))
                module.add_module(f"{name}_adapters", nn.ModuleList(adapters))
    # The first layer then does the same work as the layers that it stands for.
    model.enable_input_require_grads()


def with_expert_adapters(module: nn.Module, stacked: Tensor, rows: Tensor, result: Tensor) -> Tensor:
    """Adds to the `result` of a grouped matmul what the adapters of its `stacked` weights give, if it has any."""
    for name, weight in module.named_parameters(recurse=False):
        adapters = getattr(module, f"{name}_adapters", None)
        if adapters and weight.untyped_storage() is stacked.untyped_storage():
            return result + torch.cat([adapter(rows) for adapter in adapters], dim=-1)
    return result

"""The few names that a lesson's expressions get besides the workspace's own."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tensorscope.core.gpus import find_gpu
from tensorscope.engine.observe import torch_private
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import Step


def helpers(workspace: Workspace) -> dict[str, object]:
    record = workspace.records.get(workspace.latest)
    last = _summary(record.step if record else Step("", "none"))
    return {"last": last, "near": near, "peak": peak, "raises": raises, "shares": shares}


def address(tensor: torch.Tensor) -> int:
    """Where its storage starts; 0 if it has none."""
    plain = tensor.layout == torch.strided and torch_private.has_plain_storage(tensor)
    return tensor.untyped_storage().data_ptr() if plain else 0


def shares(one: torch.Tensor, other: torch.Tensor) -> bool:
    return address(one) == address(other) != 0


def near(one: Any, other: Any, within: float = 1e-3) -> bool:
    """Relative to the largest magnitude in `other`, so that a zero among its elements is no special case."""
    got, wanted = (torch.as_tensor(side, dtype=torch.float64).detach() for side in (one, other))
    return got.shape == wanted.shape and bool((got - wanted).abs().max() <= within * wanted.abs().max())


def raises(function: Callable[[], object]) -> bool:
    try:
        function()
    except Exception:
        return True
    return False


def peak(gpu: str, rating: str) -> float:
    """Dense FLOP/s, from the table that Bench and Budget use."""
    return find_gpu(gpu).dense_tflops[rating] * 1e12


def _summary(step: Step) -> SimpleNamespace:
    """Its own record, since teachers' lessons rely on these names."""
    return SimpleNamespace(
        effect=step.effect,
        allocated=step.allocated,
        copied=step.copied,
        flops=step.flops,
        ops=[stage.name for stage in step.stages if stage.effect],
        error=step.error.message.partition("\n")[0] if step.error else "",
        why=step.error.explanation if step.error else next((stage.why for stage in step.stages if stage.why), ""),
    )

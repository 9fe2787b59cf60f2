"""The few names that a lesson's expressions get besides the workspace's own."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from tensorscope.core.gpus import find_gpu
from tensorscope.core.kinds import Effect
from tensorscope.engine.observe.storages import dense_parts
from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.tensor import Step


def helpers(workspace: Workspace) -> dict[str, object]:
    record = workspace.records.get(workspace.latest)
    last = _summary(record.step if record else Step("", Effect.NONE))
    return {"last": last, "near": near, "peak": peak, "raises": raises, "shares": shares}


def shares(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether some byte of one's storage is also in the other's."""
    mine, theirs = ([part.untyped_storage() for part in dense_parts(tensor)] for tensor in (one, other))
    return any(a is b or _lie_over_each_other(a, b) for a in mine for b in theirs)


def _lie_over_each_other(a: torch.UntypedStorage, b: torch.UntypedStorage) -> bool:
    start, end = max(a.data_ptr(), b.data_ptr()), min(a.data_ptr() + a.nbytes(), b.data_ptr() + b.nbytes())
    return a.device == b.device and 0 < start < end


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
        effect=step.effect.value,
        allocated=step.allocated,
        copied=step.copied,
        flops=step.flops,
        ops=[stage.name for stage in step.stages if stage.effect],
        hints=[hint.kind.value for hint in step.hints],
        keeps=step.graph.keeps_bytes if step.graph else 0,
        error=step.error.message.partition("\n")[0] if step.error else "",
        why=step.error.explanation if step.error else next((stage.why for stage in step.stages if stage.why), ""),
    )

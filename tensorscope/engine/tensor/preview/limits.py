"""What a preview may not do: write to anything old, wake a device, or do much work."""

import math
from collections.abc import Sequence

import torch

from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.subscriber import Call, Guard
from tensorscope.engine.tensor.preview.evaluator import MOST_ELEMENTS, NotPure, TooLarge
from tensorscope.engine.tensor.run.write_guard import base_storages
from tensorscope.engine.tensor.state.storage import StepStorages

_MOST_FLOPS = 1 << 29


class SmallAndReadOnly(Guard):
    def __init__(self, storages: StepStorages, step: int) -> None:
        self._storages = storages
        self._step = step

    def calling(self, call: Call) -> None:
        named = [call.kwargs.get("device"), *(call.args[1:2] if call.name == "to" else ())]
        if any(isinstance(name, str | int | torch.device) and str(name) not in ("cpu", "meta") for name in named):
            raise NotPure

    def before(self, event: OpEvent) -> None:
        tensors, device = event.inputs, str(event.kwargs.get("device"))
        on_device = any(tensor.device.type not in ("cpu", "meta") for tensor in tensors) or "cuda" in device
        bases = base_storages(self._storages, event.changed)
        writes_to_old = any(base is None or base.created_in_step != self._step for base in bases)
        if writes_to_old or (on_device and event.info.is_random):
            raise NotPure
        is_free = event.info.effect is OpEffect.VIEW or device == "meta" or (tensors and tensors[0].is_meta)
        if not is_free and _work(event, tensors) > MOST_ELEMENTS:
            raise TooLarge


def _work(event: OpEvent, tensors: Sequence[torch.Tensor]) -> float:
    """An upper bound on the elements that one of the listed operations reads or makes."""
    name, given = event.info.name, dict(zip(event.info.arguments, event.args, strict=False), **event.kwargs)
    counts = [tensor.numel() for tensor in tensors]
    if name in ("mm", "bmm", "addmm") and tensors[-1].dim() and tensors[-2].dim():
        left, columns = tensors[-2], tensors[-1].shape[-1]
        slow = 100 if left.itemsize < 4 or not left.is_floating_point() else 1
        flops = left.numel() * columns * slow
        return max(*counts, left.shape[:-1].numel() * columns, flops * MOST_ELEMENTS / _MOST_FLOPS)
    if name in ("index", "index_select", "diag_embed"):
        return min(math.prod(counts), counts[0] * max(counts)) if name != "diag_embed" else counts[0] ** 2
    if name == "arange":
        return float(abs((given["end"] - given.get("start", 0)) / (given.get("step") or 1)))
    if name in ("eye", "randperm", "linspace"):
        return float(given.get("steps") or given["n"] * given.get("m", given["n"] if name == "eye" else 1))
    if "size" in given or "repeats" in given:
        return float(
            math.prod(given.get("size") or given.get("repeats") or ()) * (sum(counts) if "repeats" in given else 1)
        )
    if event.info.is_pointwise or name in ("where", "masked_fill"):
        rank = max((tensor.dim() for tensor in tensors), default=0)
        return math.prod(max(t.shape[-back] for t in tensors if t.dim() >= back) for back in range(1, rank + 1))
    return sum(counts)

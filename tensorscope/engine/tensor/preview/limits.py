"""What a preview may not do: write to anything old, wake or endanger a device, or do much work."""

import math
import time
from collections.abc import Callable, Sequence

import torch

from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent
from tensorscope.engine.observe.subscriber import Call, Guard
from tensorscope.engine.tensor.preview.evaluator import MOST_ELEMENTS, MOST_RESULTS, NotPure, TooLarge
from tensorscope.engine.tensor.run.write_guard import base_storages
from tensorscope.engine.tensor.state.storage import StepStorages

_MOST_FLOPS = 1 << 29
_MOST_ELEMENTS_IN_ALL = 8 * MOST_ELEMENTS
_MOST_SECONDS = 0.5
_HOST = ("cpu", "meta")
# On CUDA, one of these that is out of range is a device-side assert, after which the process has no GPU.
_INDEX_ARGUMENTS = {"index", "indices", "target", "offsets"}


class SmallAndReadOnly(Guard):
    def __init__(self, storages: StepStorages, step: int, is_cancelled: Callable[[], bool]) -> None:
        self._storages = storages
        self._step = step
        self._is_cancelled = is_cancelled
        self._deadline = time.thread_time() + _MOST_SECONDS
        self._work_done = 0.0

    def calling(self, call: Call) -> None:
        named = [call.kwargs.get("device"), *(call.args[1:2] if call.name == "to" else ())]
        if any(isinstance(name, str | int | torch.device) and str(name) not in _HOST for name in named):
            raise NotPure

    def before(self, event: OpEvent) -> None:
        tensors, device = event.inputs, str(event.kwargs.get("device"))
        on_device = any(tensor.device.type not in _HOST for tensor in tensors) or "cuda" in device
        bases = base_storages(self._storages, event.changed)
        writes_to_old = any(base is None or base.created_in_step != self._step for base in bases)
        if writes_to_old or self._is_cancelled() or (on_device and (event.info.is_random or _takes_indices(event))):
            raise NotPure
        stays_on_meta = device == "meta" or (device == "None" and bool(tensors) and tensors[0].is_meta)
        work = 0 if event.info.effect is OpEffect.VIEW or stays_on_meta else _work(event, tensors)
        self._work_done += work
        if work > MOST_ELEMENTS or self._work_done > _MOST_ELEMENTS_IN_ALL or _results(event) > MOST_RESULTS:
            raise TooLarge
        if time.thread_time() > self._deadline:
            raise TooLarge


def _takes_indices(event: OpEvent) -> bool:
    """The `index` of `select` is a number, which is checked on the host."""
    return any(tensors_in(event.argument(name)) for name in _INDEX_ARGUMENTS.intersection(event.info.arguments))


def _results(event: OpEvent) -> float:
    """How many tensors it gives. Each costs far more than an element does."""
    if event.info.name not in ("unbind", "split", "chunk", "split_with_sizes"):
        return 1
    tensor, dim = event.args[0], event.argument("dim") or 0
    length = tensor.shape[dim] if -tensor.dim() <= dim < tensor.dim() else 1
    sizes = event.argument("split_sizes") or event.argument("split_size") or 1
    return float(event.argument("chunks") or (len(sizes) if isinstance(sizes, Sequence) else length / sizes))


def _picked(event: OpEvent) -> int:
    """An upper bound on the elements that indexing with tensors gives."""
    source, indices = event.args[:2]
    shapes, rest, dim = [], list(source.shape), 0
    for index in indices:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        dims = index.dim() if is_mask else 1
        if index is not None:
            shapes.append((index.numel(),) if is_mask else index.shape)
            rest[dim : dim + dims] = [1] * dims
        dim += dims
    return _broadcast_count(shapes) * math.prod(rest)


def _broadcast_count(shapes: Sequence[Sequence[int]]) -> int:
    backs = range(1, max(map(len, shapes), default=0) + 1)
    return math.prod(max(shape[-back] for shape in shapes if len(shape) >= back) for back in backs)


def _work(event: OpEvent, tensors: Sequence[torch.Tensor]) -> float:
    """An upper bound on the elements that one of the listed operations reads or makes."""
    name, given = event.info.name, dict(zip(event.info.arguments, event.args, strict=False), **event.kwargs)
    # A sum over a dim of size 0 makes elements out of none.
    counts = [math.prod(size or 1 for size in tensor.shape) for tensor in tensors]
    if name in ("mm", "bmm", "addmm") and tensors[-1].dim() and tensors[-2].dim():
        left, columns = tensors[-2], tensors[-1].shape[-1]
        slow = 100 if left.itemsize < 4 or not left.is_floating_point() else 1
        flops = left.numel() * columns * slow
        return max(*counts, left.shape[:-1].numel() * columns, flops * MOST_ELEMENTS / _MOST_FLOPS)
    if name == "index":
        return max(_picked(event), *counts[1:], 0)
    if name == "index_select":
        return counts[1] * counts[0] / max(tensors[0].size(given["dim"]) if tensors[0].dim() else 1, 1)
    if name == "diag_embed":
        return float((counts[0] + abs(given.get("offset", 0))) ** 2)
    if name == "arange":
        return float(abs((given["end"] - given.get("start", 0)) / (given.get("step") or 1)))
    if name in ("eye", "randperm", "linspace"):
        return float(given.get("steps") or given["n"] * given.get("m", given["n"] if name == "eye" else 1))
    if "size" in given or "repeats" in given:
        return float(
            math.prod(given.get("size") or given.get("repeats") or ()) * (sum(counts) if "repeats" in given else 1)
        )
    if event.info.is_pointwise or name in ("where", "masked_fill"):
        return _broadcast_count([tensor.shape for tensor in tensors])
    return sum(counts)

"""Stand-ins for two GPU kernels. They allocate and keep what the real ones do, whatever the dtype and the head size."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor, nn

from tensorscope.engine.budget.lora import with_expert_adapters
from tensorscope.engine.observe import sites

FUSED_ATTENTION = "tensorscope_fused"
CountFlops = Callable[[int], None]
NoteRows = Callable[[nn.Module, int, int], None]


class _FlashAttention(torch.autograd.Function):
    """Needs no mask and no repeated keys, keeps no scores, and skips the keys outside a sliding window."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, window: int | None, count: CountFlops) -> Tensor:
        batch, heads, seq, size = query.shape
        flops = 2 * batch * heads * seq * min(key.shape[2], window or key.shape[2]) * (size + value.shape[3])
        count(flops)
        result = query.new_empty(batch, seq, heads, value.shape[3])
        log_sums = query.new_empty(batch, heads, seq, dtype=torch.float32)
        ctx.save_for_backward(query, key, value, result, log_sums)
        ctx.count_backward = partial(count, 2 * flops)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        ctx.count_backward()
        return *map(torch.empty_like, ctx.saved_tensors[:3]), None, None


def _attend(count: CountFlops, module: nn.Module, *inputs: Any, **options: Any) -> tuple[Tensor, None]:
    tensors = inputs[:3]
    if torch.is_autocast_enabled("cpu"):
        tensors = tuple(tensor.to(torch.get_autocast_dtype("cpu")) for tensor in tensors)
    return _FlashAttention.apply(*tensors, options.get("sliding_window"), count), None  # type: ignore[no-untyped-call]


def _grouped_mm(note_rows: NoteRows, rows: Tensor, experts: Tensor, **options: object) -> Tensor:
    """Each row meets one expert, so it costs the same to send them all to the first."""
    module = next(sites.running_modules())
    note_rows(module, len(rows), len(experts))
    with torch.autocast("cpu", enabled=False):
        # Selecting from the weights as they lie gives their gradient the same layout, which saves a copy.
        result = rows @ (experts[0] if experts.is_contiguous() else experts.mT[0].mT)
        return with_expert_adapters(module, experts, rows, result)


@contextmanager
def stand_ins(count: CountFlops, note_rows: NoteRows) -> Iterator[None]:
    """`count` is told attention's FLOPs, and `note_rows` how many rows a module deals to how many experts."""
    transformers.AttentionInterface.register(FUSED_ATTENTION, partial(_attend, count))
    with patch.object(torch, "_grouped_mm", partial(_grouped_mm, note_rows)):
        yield


# A model is built before its FLOPs are counted, and checks the name then.
transformers.AttentionInterface.register(FUSED_ATTENTION, _attend)

"""The FLOPs of one ATen operation: matmuls, convolutions and attention. Elementwise work counts as none."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.torch_private import Op

_HEAVY = re.compile(
    r"mm(?![a-z])|matmul|conv(?!ert)|attention|transformer|rnn|lstm|gru|linear(?![123]d)|linalg_(?!vector|check)"
    r"|fft|[cp]dist|euclidean_dist|solve|cholesky|geqrf|ormqr"
)
_LIGHT_NAMESPACES = ("aten", "prim", "prims", "profiler", "c10d", "_c10d_functional", "fsdp", "inductor")


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _attention_backward(gradient: Any, *rest: Any) -> int:
    """Twice the forward pass. torch's own table also counts the scores that a fused kernel works out again."""
    return 2 * _attention(*rest)


def _stored_values(tensor: Any) -> int:
    return int((tensor if tensor.layout == torch.strided else torch_private.sparse_parts(tensor)[0]).numel())


def _product(left: Any, right: Any, *rest: Any) -> int | None:
    """Each stored value meets one row or column of the other side. Of two sparse sides, that depends on the indices."""
    if right.layout == torch.strided:
        shape = right.shape
        return 2 * _stored_values(left) * int(shape[-1] if len(shape) > 1 else 1)
    if left.layout == torch.strided:
        return 2 * _stored_values(right) * int(left.shape[-2] if left.dim() > 1 else 1)
    return None


def _added_product(total: Any, left: Any, right: Any, *rest: Any) -> int | None:
    return _product(left, right)


def _sampled_product(pattern: Any, left: Any, *rest: Any) -> int:
    return 2 * _stored_values(pattern) * int(left.shape[-1])


def _trilinear(*args: Any) -> int:
    """`bilinear` and its gradients: the first two operands are contracted, and that result with the third."""
    operands, missing, summed = args[:3], args[3:6], set(args[6])
    rank = operands[0].dim() + len(missing[0])
    first, second, third = (
        dict(zip([dim for dim in range(rank) if dim not in absent], operand.shape, strict=True))
        for operand, absent in zip(operands, missing, strict=True)
    )
    pair = first | second
    kept = {dim: size for dim, size in pair.items() if dim in third or dim not in summed}
    return int(2 * (math.prod(pair.values()) + math.prod((kept | third).values())))


def _fused_attention_layer(query: Any, key: Any, value: Any, width: int, *rest: Any) -> int:
    """The four projections, and the attention between them."""
    return int(4 * width * (query.numel() + key.numel()) + _attention(query, key, value))


def _fused_encoder_layer(source: Any, width: int, *rest: Any) -> int:
    feed_forward = rest[12]
    return _fused_attention_layer(source, source, source, width) + int(4 * source.numel() * len(feed_forward))


def _grouped_product(left: Any, right: Any, *rest: Any) -> int | None:
    # With groups on the left alone, each column on the right meets one of them.
    return _product(left[0] if left.dim() > right.dim() else left, right)


def _convolution_backward(gradient: Any, source: Any, weight: Any, *rest: Any) -> int:
    """torch's own table overcounts the weight gradient of a grouped convolution."""
    transposed, wanted = rest[4], rest[7]
    return int(2 * (source if transposed else gradient).numel() * weight.shape[1:].numel() * sum(wanted[:2]))


def _recurrent(source: Any, weights: Sequence[Any], *rest: Any) -> int:
    return int(2 * source.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.dim() == 2))


_FUSED_ATTENTION = [
    f"_scaled_dot_product_{kernel}"
    for kernel in ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
]
# What torch's own table leaves out, or counts another way.
_FORMULAS: dict[str, Callable[..., int | None]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "hspmm", "_sparse_mm_reduce_impl"), _product),
    **{name + end: _added_product for name in ("addmm", "addmv", "addbmm", "baddbmm") for end in ("", "_")},
    **dict.fromkeys(("_addmm_activation", "_sparse_addmm", "sspaddmm"), _added_product),
    "sparse_sampled_addmm": _sampled_product,
    "_trilinear": _trilinear,
    "_native_multi_head_attention": _fused_attention_layer,
    "_transformer_encoder_layer_fwd": _fused_encoder_layer,
    **dict.fromkeys((*_FUSED_ATTENTION, "_scaled_dot_product_attention_math_for_mps"), _attention),
    **{f"{name}_backward": _attention_backward for name in _FUSED_ATTENTION},
    "_grouped_mm": _grouped_product,
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer": lambda source, *rest: _recurrent(source, rest[:2]),
    "mkldnn_rnn_layer_backward": lambda source, *rest: 2 * _recurrent(source, rest[:2]),
    "_cudnn_rnn": _recurrent,
    "_cudnn_rnn_backward": lambda *args: 2 * _recurrent(*args),
}


def is_heavy(op: Op, name: str) -> bool:
    """Whether the operation has FLOPs to count. A custom or higher-order one may do anything, so it always has."""
    return op.namespace not in _LIGHT_NAMESPACES or name in _FORMULAS or bool(_HEAVY.search(name))


def count(op: Op, name: str, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int | None:
    """For a heavy operation. None when there is no formula, as for any operation on nested tensors."""
    for tensor in args[:3]:
        if isinstance(tensor, torch.Tensor) and (tensor.is_nested or tensor.is_mkldnn):
            return None
    if op.namespace == "aten" and (formula := _FORMULAS.get(name)):
        return formula(*args)
    if torchs_own := torch_private.flop_formula(op):
        return int(torchs_own(*args, **kwargs, out_val=result))
    return None

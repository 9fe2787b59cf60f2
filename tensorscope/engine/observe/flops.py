"""The FLOPs of one ATen operation: matmuls, convolutions and attention. Elementwise work counts as none."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from tensorscope.engine.aten import facts
from tensorscope.engine.observe.torch_private import Op, flop_formula

_HEAVY = re.compile(
    r"mm(?![a-z])|matmul|conv(?!ert)|attention|rnn|lstm|gru|linear(?![123]d)|linalg_(?!vector|check)|fft|cdist|solve"
)


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _attention_backward(gradient: Any, *rest: Any) -> int:
    """Twice the forward pass. torch's own table also counts the scores that a fused kernel works out again."""
    return 2 * _attention(*rest)


def _product(left: Any, right: Any, *rest: Any) -> int:
    return int(2 * left.numel() * (right.shape[-1] if right.dim() > 1 else 1))


def _added_product(total: Any, left: Any, right: Any, *rest: Any) -> int:
    return _product(left, right)


def _grouped_product(left: Any, right: Any, *rest: Any) -> int:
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
_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mv", "dot", "vdot", "_int_mm"), _product),
    **dict.fromkeys(("addmv", "addmv_", "addmm_", "addbmm", "addbmm_", "baddbmm_"), _added_product),
    **dict.fromkeys((*_FUSED_ATTENTION, "_scaled_dot_product_attention_math_for_mps"), _attention),
    **{f"{name}_backward": _attention_backward for name in _FUSED_ATTENTION},
    "_grouped_mm": _grouped_product,
    "convolution_backward": _convolution_backward,
    "mkldnn_rnn_layer": lambda source, *rest: _recurrent(source, rest[:2]),
    "mkldnn_rnn_layer_backward": lambda source, *rest: 2 * _recurrent(source, rest[:2]),
    "_cudnn_rnn": _recurrent,
    "_cudnn_rnn_backward": lambda *args: 2 * _recurrent(*args),
}


def flops_of(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
    if formula := _FORMULAS.get(facts(op).name):
        return formula(*args)
    if known := flop_formula(op):
        return int(known(*args, **kwargs, out_val=result))
    return 0


@cache
def lacks_formula(op: Op) -> bool:
    """Whether the operation looks like heavy work that `flops_of` counts as none. Custom kernels always do."""
    name = facts(op).name
    heavy = op.namespace not in ("aten", "prim", "prims", "profiler") or _HEAVY.search(name)
    return bool(heavy) and name not in _FORMULAS and flop_formula(op) is None

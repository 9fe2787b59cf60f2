"""The FLOPs of one ATen operation: matmuls, convolutions and attention. Elementwise work counts as none."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.utils.flop_counter import flop_registry

from tensorscope.engine.aten import facts
from tensorscope.engine.internals import Op


def _attention(query: Any, key: Any, value: Any, *rest: Any) -> int:
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _product(left: Any, right: Any, *rest: Any) -> int:
    return int(2 * left.numel() * (right.shape[-1] if right.dim() > 1 else 1))


def _added_product(total: Any, left: Any, right: Any, *rest: Any) -> int:
    return _product(left, right)


# What torch's own table leaves out.
_FORMULAS: dict[str, Callable[..., int]] = {
    **dict.fromkeys(("mv", "dot", "vdot", "_int_mm"), _product),
    **dict.fromkeys(("addmv", "addmv_", "addmm_", "addbmm", "addbmm_", "baddbmm_"), _added_product),
    "_scaled_dot_product_flash_attention_for_cpu": _attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": lambda grad, *rest: 2 * _attention(*rest),
}


def flops_of(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
    if formula := _FORMULAS.get(facts(op).name):
        return formula(*args)
    if known := flop_registry.get(op.overloadpacket):
        return int(known(*args, **kwargs, out_val=result))
    return 0

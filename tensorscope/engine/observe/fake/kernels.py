"""Make the choices that CUDA would. The CPU's keep other tensors: every attention score, and a float dropout mask.

The choices are registered with the dispatcher, so that calls from inside torch's own layers meet them too.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.fake.run import FakeRun
from tensorscope.engine.observe.torch_private import Op

_aten = torch.ops.aten
_HALVES = (torch.float16, torch.bfloat16)
_WIDEST_FLASH_HEAD = 256

# CUDA's autocast lists, as in torch's autocast_mode.h. Whatever else it handles runs in float32.
LOWERED = """
    _convolution _scaled_dot_product_flash_attention _thnn_fused_gru_cell _thnn_fused_lstm_cell addbmm addmm addmv addr
    baddbmm bmm chain_matmul conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear lstm_cell matmul mm mv prelu rnn_relu_cell
    rnn_tanh_cell scaled_dot_product_attention
""".split()  # noqa: SIM905
WIDEST_INPUT = "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put scatter_add tensordot vdot".split()  # noqa: SIM905


def follow_cuda(run: FakeRun) -> None:
    library = run.undo.enter_context(torch_private.aten_overrides())
    library.impl("dropout", partial(_dropout, run), "AutogradCPU")
    library.impl("scaled_dot_product_attention", partial(_attention, run), "AutogradCPU")
    run.undo.enter_context(register_optimizer_step_pre_hook(partial(_prefer_foreach, run)))
    run.wrap(torch.autocast, "__init__", partial(_autocast_on_cpu, run))
    # Code that never asks for the GPU keeps the CPU's lists.
    run.before_using_gpu.append(partial(_use_cuda_autocast_lists, library))
    if run.all_as_on_cuda:
        run.device_for("cuda")


def _dropout(run: FakeRun, source: Tensor, p: float, train: bool) -> Any:
    """CUDA's mask takes one byte for each element."""
    if run.is_on_cuda(source) and train and 0 < p < 1 and source.numel():
        return _aten.native_dropout(source, p, train)[0]
    return torch_private.run_composite(_aten.dropout.default, source, p, train)


def _attention(
    run: FakeRun,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Any:
    """Flash attention if it applies, then the memory-efficient kernel, and only then the one that keeps the scores."""
    operands, backends = (query, key, value), torch.backends.cuda
    if not run.is_on_cuda(query):
        whole = _aten.scaled_dot_product_attention.default
        return torch_private.run_composite(whole, *operands, mask, dropout_p, is_causal, **options)
    scale = options.get("scale")
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, torch.zeros((), dtype=query.dtype, device=query.device), -torch.inf)
    if all(each.dim() == 4 and each.numel() and each.stride(-1) == 1 and len(each) == len(query) for each in operands):
        same_heads = query.shape[1] == key.shape[1]
        if (
            (backends.flash_sdp_enabled() or backends.cudnn_sdp_enabled())  # type: ignore[no-untyped-call]
            and query.dtype in _HALVES
            and mask is None
            and query.shape[-1] == value.shape[-1] <= _WIDEST_FLASH_HEAD
            and (same_heads or options.get("enable_gqa"))
        ):
            return _aten._scaled_dot_product_flash_attention(*operands, dropout_p, is_causal, scale=scale)[0]
        if backends.mem_efficient_sdp_enabled() and same_heads and query.dtype != torch.float64:  # type: ignore[no-untyped-call]
            bias = None if mask is None else mask.expand(*query.shape[:-1], key.shape[-2])
            for_backward = torch.is_grad_enabled() and any(each.requires_grad for each in operands)
            efficient = _aten._scaled_dot_product_efficient_attention
            return efficient(*operands, bias, for_backward, dropout_p, is_causal, scale=scale)[0]
    return _aten._scaled_dot_product_attention_math(*operands, mask, dropout_p, is_causal, **options)[0]


def _prefer_foreach(run: FakeRun, optimizer: torch.optim.Optimizer, args: object, kwargs: object) -> None:
    """Left to choose, an optimizer updates all of a GPU's parameters at once, which needs room for a copy of them."""
    for group in optimizer.param_groups:
        is_open = group.get("foreach", False) is None and not (group.get("fused") or group.get("differentiable"))
        if is_open and not isinstance(optimizer, torch.optim.Adafactor) and all(map(run.is_on_cuda, group["params"])):
            group["foreach"] = True


def _autocast_on_cpu(
    run: FakeRun,
    original: Callable[..., None],
    autocast: Any,
    device_type: str,
    dtype: Any = None,
    *rest: Any,
    **more: Any,
) -> None:
    if device_type == "cuda":
        device_type, dtype = run.device_for("cuda").type, dtype or torch.get_autocast_dtype("cuda")
    original(autocast, device_type, dtype, *rest, **more)


def _use_cuda_autocast_lists(library: Any) -> None:
    on_cpu, on_cuda = torch_private.autocast_operations("CPU"), torch_private.autocast_operations("CUDA")
    # torch warns that its own kernels are being overridden.
    with warnings.catch_warnings(action="ignore"):
        for op in on_cpu | on_cuda:
            if op not in on_cuda:
                library.impl(op, torch.library.fallthrough_kernel, "AutocastCPU", allow_override=True)
            elif op not in on_cpu or torch_private.op_name(op) not in LOWERED:
                library.impl(op, partial(_autocast, op), "AutocastCPU", allow_override=True)


def _autocast(op: Op, *args: Any, **kwargs: Any) -> Any:
    name, names = torch_private.op_name(op), torch_private.argument_names(op)
    given = dict(zip(names, args, strict=False)) | kwargs

    def is_eligible(value: Any) -> bool:
        return isinstance(value, Tensor) and value.is_floating_point() and value.dtype != torch.float64

    def cast(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(cast, value))
        return value.to(dtype) if is_eligible(value) else value

    is_all_narrow = all(value.dtype in _HALVES for value in args if is_eligible(value))
    is_lowered = name in LOWERED or (name in WIDEST_INPUT and is_all_narrow)
    dtype = torch.get_autocast_dtype("cpu") if is_lowered else torch.float32
    with torch_private.without_cpu_autocast():
        if "dtype" not in names:
            return op(*map(cast, args), **{key: cast(value) for key, value in kwargs.items()})
        # Softmax and the sums are asked for a float32 result, unless the caller has chosen a dtype.
        if given.get("dtype") is None and is_eligible(args[0]):
            given["dtype"] = dtype
        return op(**given)

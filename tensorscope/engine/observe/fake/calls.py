"""Send `cuda` to its stand-in, and answer the calls that read a tensor's values without an operation."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader

from tensorscope.core.text.units import size
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.fake import tensors
from tensorscope.engine.observe.fake.operations import NeedsValues
from tensorscope.engine.observe.fake.run import FakeRun
from tensorscope.engine.observe.fake.tensors import GPU, HOST, has_values

_MOST_MADE_UP_BYTES = 1 << 26
_ONE_THREAD = "HF_DEACTIVATE_ASYNC_LOAD"
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)


def redirect(run: FakeRun) -> None:
    mode = run.undo.enter_context(_Calls(run))

    def backward(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # torch leaves a mode while it handles `backward`, in which a checkpoint runs the user's code again.
        with mode:
            return original(*args, **kwargs)

    run.wrap(torch.autograd, torch_private.BACKWARD_ENTRY.co_name, backward)
    run.wrap(torch_private.DefaultDevice, "__init__", lambda init, self, device: init(self, run.device_for(device)))
    run.wrap(torch.GradScaler, "__init__", _scaler_on_cpu)
    run.wrap(DataLoader, "__init__", _loader_without_workers)
    run.wrap(torch, "compile", partial(_not_compiled, run))
    # It draws again until every value is within bounds.
    run.wrap(torch.nn.init, "_no_grad_trunc_normal_", lambda original, tensor, *args, **kwargs: tensor)
    # transformers would convert real weights on threads of its own, which no mode reaches.
    if _ONE_THREAD not in os.environ:
        os.environ[_ONE_THREAD] = "1"
        run.undo.callback(os.environ.pop, _ONE_THREAD, None)


class _Calls(TorchFunctionMode):
    def __init__(self, run: FakeRun) -> None:
        self._run = run
        self._special: dict[object, Callable[..., Any]] = {
            **dict.fromkeys((Tensor.to, torch_private.parse_to), self._to),
            **dict.fromkeys(_FROM_DATA, self._from_data),
            **dict.fromkeys((Tensor.numpy, Tensor.__array__, Tensor.tolist), self._read),
            Tensor.cuda: self._cuda,
            Tensor.pin_memory: lambda function, tensor, *args: torch.ops.aten._pin_memory(tensor),
            Tensor.__repr__: _text,
            Tensor.__deepcopy__: _deep_copy,
        }

    def __torch_function__(self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._run.device_for(kwargs["device"])}
        if "pin_memory" in kwargs:
            kwargs = kwargs | {"pin_memory": False}
        special = self._special.get(function)
        return special(function, *args, **kwargs) if special else function(*args, **kwargs)

    def _to(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*map(self._run.device_for, args[:2]), *args[2:], **kwargs)

    def _cuda(self, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        kwargs.pop("device", None)
        return tensor.to(self._run.device_for("cuda"), **kwargs)

    def _from_data(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        """torch fills these tensors and moves them out of any mode's sight, so they are moved here."""
        device = args[0].device if function is Tensor.new_tensor else None
        if torch.device(kwargs.get("device") or device or torch.get_default_device()) != GPU:
            return function(*args, **kwargs)
        if isinstance(args[0], Tensor) and function is not Tensor.new_tensor:
            return function(*args, **kwargs | {"device": GPU})
        on_host = function(*args, **kwargs | {"device": HOST})
        return on_host.detach().to(GPU).requires_grad_(on_host.requires_grad)

    def _read(self, function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not has_values(tensor):
            if tensor.nbytes > _MOST_MADE_UP_BYTES:
                raise NeedsValues(f"this reads {size(tensor.nbytes)} of values, and fake tensors have none")
            self._run.note_made_up(f"each of a tensor's values was taken to be {tensors.stand_in_for(tensor)}")
            with torch_private.without_modes():
                tensor = torch.full(tensor.shape, tensors.stand_in_for(tensor), dtype=tensor.dtype, device=HOST)
        with torch_private.without_modes():
            return function(tensor, *args, **kwargs)


def _text(function: Any, tensor: Tensor, **kwargs: Any) -> Any:
    if not has_values(tensor):
        return f"tensor(..., size={tuple(tensor.shape)}, dtype={tensor.dtype})"
    with torch_private.without_modes():
        return function(tensors.relabelled(tensor, HOST), **kwargs)


def _deep_copy(function: Any, tensor: Tensor, memo: dict[int, Any]) -> Any:
    """torch would allocate the new storage itself."""
    if tensor.is_leaf and id(tensor) not in memo and (tensor.device == GPU or not has_values(tensor)):
        memo[id(tensor)] = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    return function(tensor, memo)


def _scaler_on_cpu(
    original: Callable[..., None], scaler: object, device: str = "cuda", *rest: Any, **more: Any
) -> None:
    original(scaler, "cpu", *rest, **more)


def _loader_without_workers(original: Callable[..., None], loader: Any, *args: Any, **kwargs: Any) -> None:
    """A fake tensor cannot be sent from another process or thread."""
    original(loader, *args, **kwargs)
    vars(loader).update(num_workers=0, persistent_workers=False, pin_memory=False, timeout=0)


def _not_compiled(run: FakeRun, original: object, model: Any = None, **options: object) -> Any:
    run.note_skipped("torch.compile: the model was counted as eager code, and fused kernels often need less memory")
    return (lambda function: function) if model is None else model

"""The private torch names that measuring a step relies on."""

import logging
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import Tensor, nn

from tensorscope.engine.observe.torch_private import is_fake


def load_compiler() -> None:
    """Optimizers import dynamo on first use. An interrupt halfway through would leave it broken, so it waits."""
    if "torch._dynamo" in sys.modules or threading.current_thread() is not threading.main_thread():
        return
    interrupts: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
    try:
        import_module("torch._dynamo")
    finally:
        signal.signal(signal.SIGINT, before)
    if interrupts:
        raise KeyboardInterrupt


@contextmanager
def fake_mode() -> Iterator[None]:
    """Tensors made inside have shapes and no data. `trunc_normal_`, `module.to` and `deepcopy` are made to work."""
    from torch._subclasses.fake_tensor import FakeTensorMode

    class Mode(FakeTensorMode):  # type: ignore[no-untyped-call]
        def __deepcopy__(self, memo: object) -> "Mode":
            # A copied layer would otherwise belong to a copied mode, and be converted again at every use.
            return self

    truncate, convert = nn.init._no_grad_trunc_normal_, nn.Module._apply
    nn.init._no_grad_trunc_normal_ = lambda tensor, *args, **kwargs: tensor
    nn.Module._apply = _convert_in_place  # type: ignore[method-assign]
    # Fake tensors log a traceback of their own before they raise.
    logging.disable(logging.ERROR)
    try:
        with Mode(allow_non_fake_inputs=True), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
        nn.init._no_grad_trunc_normal_, nn.Module._apply = truncate, convert  # type: ignore[method-assign]


def _convert_in_place(module: nn.Module, change: Callable[[Tensor], Tensor], recurse: bool = True) -> nn.Module:
    """Stands in for what `module.to` calls. Only dtypes change: every fake tensor here stays on the CPU."""
    for tensor in (*module.parameters(recurse), *module.buffers(recurse)):
        if is_fake(tensor):
            tensor.data = tensor.data.to(change(tensor.data).dtype)
    return module


def needs_values(error: BaseException) -> bool:
    from torch._subclasses import fake_tensor

    return isinstance(error, fake_tensor.DataDependentOutputException | fake_tensor.DynamicOutputShapeException)


def storages_of(tensor: Tensor) -> list[torch.UntypedStorage]:
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices().untyped_storage(), tensor._values().untyped_storage()]
    return [tensor.untyped_storage()] if tensor.layout == torch.strided else []

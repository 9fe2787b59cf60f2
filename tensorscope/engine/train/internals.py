"""The private torch names that measuring a step relies on."""

import signal
import sys
import threading
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

import torch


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


def fake_mode() -> AbstractContextManager[Any]:
    from torch._subclasses.fake_tensor import FakeTensorMode

    return FakeTensorMode(allow_non_fake_inputs=True)


def is_fake(tensor: torch.Tensor) -> bool:
    from torch._subclasses.fake_tensor import FakeTensor

    return isinstance(tensor, FakeTensor)


def storages_of(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    if tensor.layout == torch.sparse_coo:
        return [tensor._indices().untyped_storage(), tensor._values().untyped_storage()]
    return [tensor.untyped_storage()] if tensor.layout == torch.strided else []

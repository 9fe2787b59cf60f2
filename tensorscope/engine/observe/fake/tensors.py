"""A fake tensor is a plain tensor whose storage has a size, but no memory of its own.

torch's own FakeTensor is not used for the script's tensors. It is ten times slower, `Module.to` and `deepcopy` trip
over it, and transformers takes other branches when it sees one. A build without CUDA cannot run autograd on `cuda`,
so the device `cpu:0` stands in for it: torch tells that from `cpu`, and hands it on from one tensor to the next.
"""

import mmap
import sys
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorscope.engine.observe import torch_private

HOST, GPU = torch.device("cpu"), torch.device("cpu", 0)
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
_ZEROS_BYTES = 1 << 36
_ALIGNMENT = 64
_made = count()


class TensorSpec(NamedTuple):
    """All that there is to a fake tensor, apart from its device."""

    shape: Sequence[int]
    stride: Sequence[int]
    offset: int
    dtype: torch.dtype
    nbytes: int
    """Of its storage."""

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "TensorSpec":
        nbytes = tensor.untyped_storage().nbytes()
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype, nbytes)


@cache
def _zeros(nbytes: int = _ZEROS_BYTES) -> np.ndarray[Any, Any]:
    """Untouched pages, which cost nothing. Native code that reads a fake tensor finds these, and does not crash."""
    try:
        return np.frombuffer(mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
    except OSError:
        return _zeros(nbytes // 64)


@cache
def _first_address() -> int:
    return int(_zeros().ctypes.data)


def fake_tensor(spec: TensorSpec, device: torch.device) -> torch.Tensor:
    # Libraries take tensors at one address to be tied weights.
    address = _first_address() + next(_made) * _ALIGNMENT % (len(_zeros()) // 2)
    storage = torch_private.storage_at(address, device, spec.nbytes)
    storage.stand_in = None
    return _over(storage, spec, device)


def relabelled(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The same memory, said to be on another device."""
    if tensor.device == device:
        return tensor
    return _over(relabelled_storage(tensor.untyped_storage(), device), TensorSpec.of(tensor), device)


def relabelled_storage(storage: torch.UntypedStorage, device: torch.device) -> Any:
    other = torch_private.storage_at(storage.data_ptr(), device, storage.nbytes())
    other.memory_owner = storage
    return other


def _over(storage: torch.UntypedStorage, spec: TensorSpec, device: torch.device) -> torch.Tensor:
    empty = torch_private.empty_on(device, spec.dtype, torch.is_inference_mode_enabled())
    return empty.detach().set_(storage, spec.offset, spec.shape, spec.stride)


def has_values(tensor: torch.Tensor) -> bool:
    """False for a fake tensor, and for a real one that has been given the result of a fake operation."""
    return not (torch_private.has_storage(tensor) and hasattr(tensor.untyped_storage(), "stand_in"))


def forget_values(tensor: torch.Tensor, stand_in: bool | None = None) -> None:
    if torch_private.has_storage(tensor):
        tensor.untyped_storage().stand_in = stand_in  # type: ignore[attr-defined]


def stand_in_for(tensor: torch.Tensor) -> Any:
    """The value to give for each element. One is safe as a loss, a divisor and an index."""
    chosen = getattr(tensor.untyped_storage(), "stand_in", None)
    if tensor.dtype == torch.bool:
        return bool(chosen)
    return 1.0 if tensor.is_floating_point() or tensor.is_complex() else 1


def device_name(device: torch.device) -> str:
    return "cuda:0" if device == GPU else str(device)

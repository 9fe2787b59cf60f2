"""Read any tensor or array as chunks of rows, without changing it or holding more than one chunk."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from tensorscope.core.formats import FLOAT4, codec
from tensorscope.engine.arrays import Array, dtype_name, layout_of
from tensorscope.engine.cast.quantized import Scales

CHUNK = 1 << 17  # Smaller chunks spend their time in Python, and larger ones leave the CPU's cache.
Region = tuple[slice, ...]
"""A start and a stop for every dim."""


class NoValues(Exception):
    """The message says why, and reads well after the tensor's name."""


READ_FAILURES = (NoValues, RuntimeError, TypeError, ValueError)


def why_unread(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    return cause if isinstance(error, NoValues) else f"cannot be read: {cause}"


@dataclass(frozen=True)
class ChunkReader:
    data: Array
    """Has at least one dim. An expanded dim is cut to one element."""
    repeats: int
    """How often the tensor shows each element of `data`."""
    identity: Hashable
    """Equal for two names of the same values, such as tied weights, in whatever shape."""
    scales: Scales | None
    """What the elements are to be multiplied by."""

    @property
    def values(self) -> int:
        return value_count(self.data)

    @property
    def row_layout(self) -> Hashable:
        """Equal if two names of the same values also cut them into the same rows."""
        strides = self.data.strides if isinstance(self.data, np.ndarray) else self.data.stride()
        return strides[-1], self.data.shape[-1]

    @property
    def exact_dtype(self) -> torch.dtype:
        """The narrower of float32 and float64 that holds the values."""
        narrow = self.data.itemsize <= 2 or dtype_name(self.data) in ("float32", "complex64")
        return torch.float32 if narrow else torch.float64

    def regions(self, multiple: int = 1) -> Iterator[Region]:
        """Whole rows, unless one is longer than a chunk. That is cut at a multiple of `multiple`."""
        steps: list[int] = []
        room = CHUNK
        for size in reversed(self.data.shape):
            steps.insert(0, max(1, room) if steps else max(multiple, room - room % multiple))
            room //= max(1, size)
        dims = list(zip(self.data.shape, steps, strict=True))
        return product(*([slice(at, min(at + step, size)) for at in range(0, size, step)] for size, step in dims))

    def read(self, region: Region, dtype: torch.dtype) -> torch.Tensor:
        """A copy on the CPU, as a matrix of rows."""
        values = _copied(self.data[region], dtype)
        if self.scales:
            values *= self.scales.over(region)
        return values.view(-1, values.shape[-1])


def is_whole(array: Array) -> bool:
    return dtype_name(array).startswith(("int", "uint", "bool"))


def values_per_element(array: Array) -> int:
    name = dtype_name(array)
    return 2 if name.startswith("complex") or name == FLOAT4.name else 1


def stored_shape(array: Array) -> tuple[int, ...]:
    """For a sparse tensor, only the elements that it stores. A scalar is a row of one."""
    return tuple((array if isinstance(array, np.ndarray) else _dense(array)).shape) or (1,)


def value_count(array: Array) -> int:
    return math.prod(stored_shape(array)) * values_per_element(array)


def open_source(array: Array, scales: Scales | None = None) -> ChunkReader:
    array = readable(array)
    if isinstance(array, np.ndarray):
        strides, address = array.strides, array.__array_interface__["data"][0]
    else:
        strides, address = array.stride(), (str(array.device), array.data_ptr(), array.is_neg(), array.is_conj())
    dims = list(zip(strides, array.shape, strict=True))
    expanded = [stride == 0 and not scales for stride, _ in dims]
    data = array[tuple(slice(1 if cut else None) for cut in expanded)]
    repeats = math.prod(size for size, cut in zip(array.shape, expanded, strict=True) if cut)
    return ChunkReader(data, repeats, (address, array.dtype, _merged(dims), scales and scales.name), scales)


def readable(array: Array) -> Array:
    """The stored elements as a plain array of at least one dim. Raises NoValues if there are none to read."""
    if isinstance(array, np.ndarray):
        if array.dtype.kind not in "biufc" and "float" not in array.dtype.name:
            raise NoValues("holds no numbers")
        return np.atleast_1d(np.asarray(array))
    tensor = _dense(array).detach()
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        raise NoValues("has a shape but no values")
    if layout_of(tensor).span.stop * tensor.itemsize > storage.nbytes():
        raise NoValues("has had its storage freed")
    return tensor if tensor.ndim else tensor[None]


def _merged(dims: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """In memory order, with dims that run on from each other joined, so that a tensor and its flat view look alike."""
    merged: list[tuple[int, int]] = []
    for stride, size in sorted(dims, key=lambda dim: -abs(dim[0])):
        if merged and merged[-1][0] == stride * size:
            merged[-1] = stride, merged[-1][1] * size
        elif size != 1:
            merged.append((stride, size))
    return tuple(merged)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_sparse:
        return tensor.detach().coalesce().values()
    if tensor.is_mkldnn:
        return tensor.detach().to_dense()
    return tensor.detach().values() if tensor.is_nested or tensor.layout != torch.strided else tensor


def _copied(piece: Array, dtype: torch.dtype) -> torch.Tensor:
    """Contiguous. The two values of a complex or packed element stand side by side in their row."""
    if isinstance(piece, np.ndarray):
        with np.errstate(all="ignore"):
            copy = np.array(piece, dtype=np.complex128 if piece.dtype.kind == "c" else np.float64, order="C")
        return torch.from_numpy(copy.view(np.float64)).to(dtype)
    if dtype_name(piece) == FLOAT4.name:
        packed = piece.view(torch.uint8).cpu().long()
        table = torch.tensor([codec.decode(FLOAT4, bits) for bits in range(16)], dtype=dtype, device="cpu")
        return table[torch.stack([packed & 15, packed >> 4], -1).flatten(-2)].contiguous()
    piece = (piece.dequantize() if piece.is_quantized else piece).cpu().resolve_conj().resolve_neg()
    piece = torch.view_as_real(piece).flatten(-2) if piece.is_complex() else piece
    return piece.to(dtype, copy=True, memory_format=torch.contiguous_format)

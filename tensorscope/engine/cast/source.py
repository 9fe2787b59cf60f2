"""Read any tensor or array as flat float64 chunks, without changing it or holding more than one chunk."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from tensorscope.core.formats import FLOAT4, codec
from tensorscope.engine.arrays import Array, dtype_name, layout_of

CHUNK = 1 << 16  # The working copies of a chunk stay in the CPU's cache.


class NoValues(Exception):
    """The message says why, and reads well after the tensor's name."""


@dataclass(frozen=True)
class ChunkReader:
    data: Array
    """Each distinct element once, with the dims in memory order."""
    repeats: int
    """How often the tensor shows each of them."""
    identity: Hashable
    """Equal for two names of the same values, such as tied weights."""

    @property
    def values(self) -> int:
        return value_count(self.data)

    def chunks(self) -> Iterator[torch.Tensor]:
        """A chunk may be the user's own memory: never write to it."""
        return map(_as_float64, _pieces(self.data))


def is_whole(array: Array) -> bool:
    return dtype_name(array).startswith(("int", "uint", "bool"))


def element_count(array: Array) -> int:
    """For a sparse tensor, only the elements that it stores."""
    return array.size if isinstance(array, np.ndarray) else _dense(array).numel()


def value_count(array: Array) -> int:
    name = dtype_name(array)
    return element_count(array) * (2 if name.startswith("complex") or name == FLOAT4.name else 1)


def open_source(array: Array) -> ChunkReader:
    if isinstance(array, np.ndarray):
        if array.dtype.kind not in "biufc" and "float" not in array.dtype.name:
            raise NoValues("holds no numbers")
        array = np.asarray(array)
        strides, address = array.strides, array.__array_interface__["data"][0]
    else:
        array = _readable(_dense(array).detach())
        strides, address = array.stride(), (str(array.device), array.data_ptr(), array.is_neg(), array.is_conj())
    dims = sorted(zip(strides, array.shape, range(array.ndim), strict=True), key=lambda dim: -abs(dim[0]))
    order = [dim for _, _, dim in dims]
    data = array.transpose(order) if isinstance(array, np.ndarray) else array.permute(order)
    data = data[(*(slice(1 if stride == 0 else None) for stride, _, _ in dims), ...)]
    repeats = math.prod(size for stride, size, _ in dims if stride == 0)
    return ChunkReader(data, repeats, (address, array.dtype, _merged([(stride, size) for stride, size, _ in dims])))


def _merged(dims: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """Join dims that run on from each other, so that a tensor and its flat view look alike."""
    merged: list[tuple[int, int]] = []
    for stride, size in dims:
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


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    storage = tensor.untyped_storage()
    if storage.device.type == "meta":
        raise NoValues("has a shape but no values")
    needed = layout_of(tensor).span.stop
    if needed * tensor.itemsize > storage.nbytes():
        raise NoValues("has had its storage freed")
    return tensor


def _pieces(data: Array) -> Iterator[Array]:
    count = math.prod(data.shape)
    if count <= CHUNK:
        yield from [data] if count else []
    elif rows := CHUNK // (count // len(data)):
        for first in range(0, len(data), rows):
            yield data[first : first + rows]
    else:
        for row in range(len(data)):
            yield from _pieces(data[row])


def _as_float64(piece: Array) -> torch.Tensor:
    if isinstance(piece, np.ndarray):
        with np.errstate(all="ignore"):
            copy = np.array(piece, dtype=np.complex128 if piece.dtype.kind == "c" else np.float64, order="C")
        return torch.from_numpy(copy.reshape(-1).view(np.float64))
    if dtype_name(piece) == FLOAT4.name:
        packed = piece.view(torch.uint8).cpu().reshape(-1).long()
        table = torch.tensor([codec.decode(FLOAT4, bits) for bits in range(16)], dtype=torch.float64, device="cpu")
        return table[torch.cat([packed & 15, packed >> 4])]
    piece = (piece.dequantize() if piece.is_quantized else piece).cpu().resolve_conj().resolve_neg()
    return (torch.view_as_real(piece) if piece.is_complex() else piece).double().reshape(-1)

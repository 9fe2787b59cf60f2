"""Formats that are a header followed by elements: safetensors, .npy, and raw files, which lack the header."""

import io
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from tensorscope.core.text.names import clip
from tensorscope.engine.arrays import Array
from tensorscope.engine.files.memory import Unreadable, part, tensor_over

_LARGEST_HEADER = 100_000_000
_LARGEST_NPY_HEADER = 65_536
_SAFETENSORS_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu", "F4": "float4_e2m1fn_x2",
}  # fmt: skip


def read_safetensors(data: memoryview) -> Iterator[tuple[str, Array]]:
    """The safetensors package is not used, because it cannot map a file that is larger than memory."""
    length = int.from_bytes(data[:8], "little")
    if length > _LARGEST_HEADER:
        raise Unreadable(f"is damaged: its header claims {length:,} bytes, over the format's limit")
    header = json.loads(bytes(part(data, 8, length, "the header")))
    header.pop("__metadata__", None)
    body = data[8 + length :]
    part(body, 0, max((entry["data_offsets"][1] for entry in header.values()), default=0), "its data")
    # Writers sort the header by dtype and then by letter, which puts layer 10 before layer 2.
    for name, entry in sorted(header.items(), key=lambda item: _natural(item[0])):
        dtype = getattr(torch, _SAFETENSORS_DTYPES.get(entry["dtype"], ""), None)
        if dtype is None:
            raise Unreadable(f"holds {clip(name)} as {clip(entry['dtype'])}, a dtype that torch does not have")
        shape, (start, end) = entry["shape"], entry["data_offsets"]
        if entry["dtype"] == "F4":
            # The file counts values, and torch counts pairs of them.
            shape[-1] //= 2
        if (
            not all(type(size) is int and size >= 0 for size in shape)
            or end - start != math.prod(shape) * dtype.itemsize
        ):
            raise Unreadable(f"is damaged: the shape of {clip(name)} does not fit its {end - start:,} bytes")
        yield name, tensor_over(part(body, start, end - start, name), dtype).view(shape)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)


def read_npy(data: memoryview, name: str) -> Iterator[tuple[str, Array]]:
    """The array if it holds numbers, or each field of a structured one that does."""
    width = 2 if bytes(data[6:7]) == b"\x01" else 4
    length = int.from_bytes(part(data, 8, width, "the header"), "little")
    if length > _LARGEST_NPY_HEADER:
        raise Unreadable(f"is damaged: the header of {clip(name)} claims {length:,} bytes")
    read_header = np.lib.format.read_array_header_1_0 if width == 2 else np.lib.format.read_array_header_2_0
    header = io.BytesIO(part(data, 8, width + length, "the header"))
    shape, fortran, dtype = read_header(header, max_header_size=_LARGEST_NPY_HEADER)
    if dtype.hasobject:
        raise Unreadable(f"holds an object array ({clip(name)}), which is pickled Python and not numbers")
    body = part(data, 8 + width + length, math.prod(shape) * dtype.itemsize, clip(name))
    if dtype.itemsize:
        yield from _numeric(name, np.frombuffer(body, dtype).reshape(shape, order="F" if fortran else "C"))


def _numeric(name: str, array: np.ndarray[Any, Any]) -> Iterator[tuple[str, Array]]:
    if array.dtype.kind in "biufc":
        yield name, array
    for field in array.dtype.names or ():
        yield from _numeric(f"{name}.{field}", array[field])


def read_raw(data: memoryview, dtype_name: str) -> Array:
    dtype = getattr(torch, dtype_name, None)
    if not isinstance(dtype, torch.dtype):
        raise Unreadable(f"cannot be read as {dtype_name}, because torch has no tensors of that dtype")
    if len(data) % dtype.itemsize:
        raise Unreadable(
            f"has {len(data):,} bytes, which is no whole number of {dtype.itemsize}-byte {dtype_name} elements; "
            "it is truncated, or needs another --dtype"
        )
    return tensor_over(data, dtype)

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
from tensorscope.engine.files.checkpoint import TRAILING
from tensorscope.engine.files.memory import Opening, Unreadable, part, tensor_over
from tensorscope.engine.files.naming import Named

_LARGEST_HEADER = 100_000_000
_LARGEST_NPY_HEADER = 65_536
_SAFETENSORS_DTYPES = {
    "BOOL": "bool", "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32", "F64": "float64",
    "C64": "complex64", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu", "F4": "float4_e2m1fn_x2",
}  # fmt: skip


def read_safetensors(data: memoryview, opening: Opening) -> Iterator[Named]:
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
            opening.leave_out(name, f"torch has no dtype for {clip(entry['dtype'])}")
            continue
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


def read_npy(data: memoryview, name: str, opening: Opening, raw_dtype: str = "") -> Iterator[Named]:
    """The array if it holds numbers, or each field of a structured one that does.

    For a type that NumPy lacks, such as bfloat16, the header gives only a size, and `raw_dtype` says which it is.
    """
    (shape, fortran, dtype), start = _npy_header(data, name)
    is_unnamed = dtype.kind == "V" and not dtype.names
    if raw_dtype and not is_unnamed:
        raise Unreadable(f"is a NumPy file of {dtype.name}, not raw elements; leave out --dtype")
    if dtype.hasobject:
        opening.leave_out(name, "an object array is pickled Python, not numbers")
        return
    body = part(data, start, math.prod(shape) * dtype.itemsize, clip(name))
    if start + len(body) < len(data):
        opening.leave_out("the rest of the file", TRAILING)
    if raw_dtype:
        elements = read_raw(body, raw_dtype)
        if elements.itemsize != dtype.itemsize:
            raise Unreadable(f"holds {dtype.itemsize}-byte elements, so they are not {raw_dtype}")
        yield (
            name,
            elements.view(shape[::-1]).permute(*reversed(range(len(shape)))) if fortran else elements.view(shape),
        )
    elif is_unnamed:
        opening.leave_out(name, "the file names no type for it; a .npy opens with one, as in --dtype bfloat16")
    elif dtype.itemsize:
        yield from _numeric(name, np.frombuffer(body, dtype).reshape(shape, order="F" if fortran else "C"), opening)


def _npy_header(data: memoryview, name: str) -> tuple[tuple[tuple[int, ...], bool, np.dtype[Any]], int]:
    """The shape, whether the order is Fortran's, and the dtype; then where the elements start."""
    version = bytes(data[6:7])
    width = 2 if version == b"\x01" else 4
    length = int.from_bytes(part(data, 8, width, "the header"), "little")
    if length > _LARGEST_NPY_HEADER:
        raise Unreadable(f"is damaged: the header of {clip(name)} claims {length:,} bytes")
    text = bytes(part(data, 8 + width, length, "the header")).decode("utf-8" if version == b"\x03" else "latin-1")
    # NumPy's public parser takes no UTF-8, nor the 1-byte float that ml_dtypes writes for float8_e5m2.
    header = text.replace("'descr': '<f1'", "'descr': '|V1'").encode("ascii", "backslashreplace")
    stream = io.BytesIO(len(header).to_bytes(4, "little") + header)
    return np.lib.format.read_array_header_2_0(stream, max_header_size=len(header)), 8 + width + length


def _numeric(name: str, array: np.ndarray[Any, Any], opening: Opening) -> Iterator[Named]:
    if array.dtype.kind in "biufc":
        yield name, array
    elif not array.dtype.names:
        opening.leave_out(name, "only arrays of numbers are read")
    for field in array.dtype.names or ():
        yield from _numeric(f"{name}.{field}", array[field], opening)


def read_raw(data: memoryview, dtype_name: str) -> torch.Tensor:
    dtype = getattr(torch, dtype_name, None)
    if not isinstance(dtype, torch.dtype):
        raise Unreadable(f"cannot be read as {dtype_name}, because torch has no tensors of that dtype")
    if len(data) % dtype.itemsize:
        raise Unreadable(
            f"has {len(data):,} bytes, which is no whole number of {dtype.itemsize}-byte {dtype_name} elements; "
            "it is truncated, or needs another --dtype"
        )
    return tensor_over(data, dtype)

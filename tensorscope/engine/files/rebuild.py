"""Make tensors and arrays from what a pickle says about them."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tensorscope.core.layout.strides import Layout
from tensorscope.engine.arrays import Array
from tensorscope.engine.files.memory import Unreadable, strided_over
from tensorscope.engine.files.pickles import Pickled, StorageRef, name_of

# Quantized tensors open as the integers that they store.
_STORAGE_DTYPES = {
    "Double": torch.float64, "Float": torch.float32, "Half": torch.float16, "BFloat16": torch.bfloat16,
    "Long": torch.int64, "Int": torch.int32, "Short": torch.int16, "Char": torch.int8, "Byte": torch.uint8,
    "Bool": torch.bool, "ComplexDouble": torch.complex128, "ComplexFloat": torch.complex64, "Untyped": torch.uint8,
    "QInt8": torch.int8, "QInt32": torch.int32, "QUInt8": torch.uint8,
}  # fmt: skip


class LeftOut(Exception):
    """One array cannot be made, and the rest of the file can. The message says why."""


def dtype_of(ref: StorageRef) -> torch.dtype:
    dtype = _STORAGE_DTYPES.get(ref.type_name.removesuffix("Storage"))
    if dtype is None:
        raise Unreadable(f"holds a {ref.type_name}, which cannot be opened")
    return dtype


class Rebuilder:
    def __init__(
        self, storage: Callable[[StorageRef], torch.UntypedStorage], embedded: Callable[[bytes], torch.Tensor]
    ) -> None:
        self._storage = storage
        self._embedded = embedded
        self._built: dict[Pickled | StorageRef, Array | None] = {}

    def build(self, saved: Pickled | StorageRef) -> Array | None:
        """None for an object that is no tensor. One that was saved under two names stays one object."""
        if saved not in self._built:
            if isinstance(saved, StorageRef):
                self._built[saved] = torch.empty(0, dtype=dtype_of(saved)).set_(self._storage(saved))
            elif saved.name.startswith("numpy"):
                self._built[saved] = _array(saved)
            else:
                self._built[saved] = self._tensor(saved.name, saved.args)
        return self._built[saved]

    def _tensor(self, function: str, args: tuple[Any, ...]) -> Array | None:
        if not function.startswith("torch."):
            return None
        match function.rpartition(".")[2].removeprefix("_rebuild_"):
            case "tensor" | "qtensor":
                return self._strided(args)
            case "tensor_v2":
                return _with_flags(self._strided(args), *args[6:])
            case "tensor_v3":
                return _with_flags(self._strided(args, args[6]), *args[7:])
            case "parameter" | "parameter_with_state" | "device_tensor_from_cpu_tensor" | "device_tensor_from_numpy":
                return self.build(args[0])
            case "from_type" | "from_type_v2":
                return self._tensor(name_of(args[0]), args[2])
            case "meta_tensor_no_storage":
                return torch.empty_strided(args[1], args[2], dtype=torch_constant(args[0], torch.dtype), device="meta")
            case "sparse_tensor":
                return self._sparse(*args)
            case "_load_from_bytes":
                return self._embedded(_bytes(args[0]))
        return None

    def _strided(self, args: tuple[Any, ...], dtype: object = None) -> torch.Tensor:
        source, offset, shape, stride = args[:4]
        flat = self.build(source)
        if not isinstance(flat, torch.Tensor):
            raise Unreadable("is damaged: a tensor has no storage")
        element_type = torch_constant(dtype, torch.dtype) if dtype else flat.dtype
        return strided_over(flat.untyped_storage(), element_type, Layout(shape, stride, offset))

    def _sparse(self, layout: Pickled, parts: tuple[Any, ...]) -> torch.Tensor:
        kind = torch_constant(layout.args[0], torch.layout)
        count = 2 if kind == torch.sparse_coo else 3
        tensors: list[Any] = [self.build(saved) for saved in parts[:count]]
        shape = parts[count].args[0]
        with warnings.catch_warnings(action="ignore"):
            if kind == torch.sparse_coo:
                return torch.sparse_coo_tensor(tensors[0], tensors[1], shape, check_invariants=True)
            rows, columns, values = tensors
            return torch.sparse_compressed_tensor(rows, columns, values, shape, layout=kind, check_invariants=True)


def torch_constant(saved: object, kind: type) -> Any:
    """torch's own dtype or layout of that name."""
    name = saved if isinstance(saved, str) else name_of(saved)
    found = vars(torch).get(name.removeprefix("torch."))
    if not isinstance(found, kind):
        raise Unreadable(f"needs {name}, which torch {torch.__version__} does not have")
    return found


def _with_flags(tensor: torch.Tensor, flags: dict[str, bool] | None = None) -> torch.Tensor:
    if flags and flags.get("conj"):
        tensor = tensor.conj()
    return tensor.neg() if flags and flags.get("neg") else tensor


def _bytes(saved: Any) -> bytes:
    """Pickle protocol 2 has no bytes, and writes them as a call that encodes a string."""
    if isinstance(saved, Pickled):
        return _bytes(saved.args[0]) if saved.args else b""
    return saved.encode("latin-1") if isinstance(saved, str) else bytes(memoryview(saved))


def _array(saved: Pickled) -> Array | None:
    axes = None
    if saved.name.endswith("multiarray._reconstruct"):
        shape, dtype, fortran, data = saved.state[-4:]
    elif saved.name.endswith("numeric._frombuffer"):
        data, dtype, shape, order, *more = saved.args
        fortran, axes = order == "F", more[0] if more else None
    elif saved.name.endswith("._mareconstruct"):
        raise LeftOut("a masked array is not read")
    else:
        return None
    code = dtype.args[0]
    if isinstance(data, list):
        return None  # An array of objects, which are searched like those in any list.
    if not (isinstance(code, str) and re.fullmatch(r"[biufc]\d+", code)):
        raise LeftOut("in a pickle, only arrays of NumPy's own number types are read")
    flat = np.frombuffer(bytearray(_bytes(data)), np.dtype(code).newbyteorder(dtype.state[1]))
    array = flat.reshape(shape, order="F" if fortran else "C")
    # Protocol 5 writes a permuted array in the order of its memory.
    return array if axes is None else array.transpose(axes)

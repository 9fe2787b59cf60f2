"""A tensor or array as the engine remembers it: enough to draw, without keeping it alive."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tensorscope.core.formats import FLOAT4, codec
from tensorscope.core.layout.strides import Layout
from tensorscope.engine.arrays import Array, dtype_name, layout_of
from tensorscope.engine.observe import torch_private
from tensorscope.engine.tensor.state.storage import Bytes, Ints, StepStorage, StepStorages, array_at
from tensorscope.protocol.tensor import TensorFacts, Value

StrideMismatch = tuple[int, int]
"""Between two neighbouring dims: the outer stride, and the one that merging them would need."""
_MOST_OVERLAP_WORK = 100_000
_KNOWN_TO_NUMPY = {
    *("bool", "float16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
_STORED_AS = {"qint8": torch.int8, "qint32": torch.int32}


@dataclass(frozen=True)
class StrideCause:
    step: int
    op: str


@dataclass(frozen=True, eq=False)
class TensorSnapshot:
    bare_facts: TensorFacts
    storage: StepStorage | None = None
    dtype: torch.dtype | np.dtype[Any] | None = None
    """None when the bytes are not the values."""
    byte_offset: int = 0
    """Bytes from the start of the memory to slot 0."""
    axes: tuple[str, ...] = ()
    stride_causes: Mapping[StrideMismatch, StrideCause] = field(default_factory=dict)
    frozen: Bytes | None = None

    @property
    def facts(self) -> TensorFacts:
        label = (self.storage.label or "new") if self.storage else None
        return replace(self.bare_facts, storage=label, axes=self.axes)

    @property
    def layout(self) -> Layout | None:
        return self.bare_facts.layout

    @property
    def itemsize(self) -> int:
        return self.bare_facts.itemsize

    @property
    def place(self) -> tuple[StepStorage | None, Layout | None, int]:
        """Equal for tensors that read the same bytes in the same order."""
        return self.storage, self.layout, self.itemsize

    @cached_property
    def byte_span(self) -> range:
        span = self.layout.span if self.layout else range(0)
        return range(self.byte_offset + span.start * self.itemsize, self.byte_offset + span.stop * self.itemsize)

    @property
    def base(self) -> StepStorage | None:
        return self.storage and self.storage.base

    @property
    def start_in_base(self) -> int:
        """Bytes from the start of the oldest storage over this memory to slot 0."""
        storage = self.storage
        return self.byte_offset + (storage.address - storage.base.address if storage else 0)

    def without_values(self, note: str) -> "TensorSnapshot":
        return replace(self, dtype=None, bare_facts=replace(self.bare_facts, note=note))

    def freeze(self) -> "TensorSnapshot":
        return replace(self, frozen=self.storage.freeze()) if self.storage else self

    def all_slots(self) -> Ints:
        """In row-major order."""
        assert self.layout is not None
        slots = np.array([self.layout.offset] if self.layout.numel else [], dtype=np.int64)
        for size, stride in zip(self.layout.shape, self.layout.stride, strict=True):
            slots = (slots[:, None] + np.arange(size if slots.size else 0) * stride).ravel()
        return slots

    def offsets(self, slots: Ints) -> Ints:
        """The offset of every byte: one row a slot."""
        return self.byte_offset + slots[:, None] * self.itemsize + np.arange(self.itemsize)

    def read(self, slots: Ints) -> Bytes | None:
        if self.storage is None or self.dtype is None:
            return None
        offsets = self.offsets(slots)
        if self.frozen is None:
            return self.storage.gather(offsets)
        return (
            self.frozen[offsets] if not slots.size or 0 <= offsets.min() <= offsets.max() < self.frozen.size else None
        )

    def numbers_at(self, slots: Ints) -> NDArray[Any] | None:
        raw = self.read(slots)
        return None if raw is None else self._as_numbers(raw)

    def numbers(self, part: Layout) -> NDArray[Any] | None:
        """Any strided part of its storage, in that part's shape. None if its values are gone, or are no numbers."""
        storage, size = self.storage, self.itemsize
        if storage is None or self.dtype is None or (self.frozen is None and storage.update() is None):
            return None
        if self.byte_offset + part.span.stop * size > (storage.nbytes if self.frozen is None else self.frozen.size):
            return None
        start = self.byte_offset + part.offset * size
        # NumPy allows few dims, and those of size 1 can be put back afterwards.
        dims = [(length, step * size) for length, step in zip(part.shape, part.stride, strict=True) if length != 1]
        shape, steps = [*(length for length, _ in dims), size], [*(step for _, step in dims), 1]
        if self.frozen is None:
            raw = storage.strided(start, shape, steps)
        else:
            raw = array_at(self.frozen.ctypes.data + start, 1, shape, steps, self.frozen)
        numbers = None if raw is None else self._as_numbers(raw)
        return None if numbers is None else numbers.reshape(part.shape)

    def _as_numbers(self, raw: Bytes) -> NDArray[Any] | None:
        """The last dim of `raw` is one element's bytes."""
        name = str(self.dtype).removeprefix("torch.")
        if isinstance(self.dtype, np.dtype) or name in _KNOWN_TO_NUMPY:
            numbers = raw.view(self.dtype if isinstance(self.dtype, np.dtype) else name)[..., 0]
        elif name.startswith(("bfloat", "float8")) and self.dtype is not None:
            bits = torch.from_numpy(np.array(raw.view(f"int{8 * self.itemsize}")[..., 0]))
            numbers = bits.view(self.dtype).float().numpy()
        else:
            return None
        if numbers.dtype.kind not in "biufc":
            return None
        return np.asarray(-numbers if self.bare_facts.negated else numbers)

    def decode(self, raw: Bytes) -> list[Value]:
        if not raw.size:
            return []
        if isinstance(self.dtype, np.dtype):
            return [_builtin(value) for value in raw.view(self.dtype).ravel().tolist()]
        assert self.dtype is not None
        if self.bare_facts.dtype.startswith("float4"):
            return [
                f"{codec.decode(FLOAT4, byte & 15):g}|{codec.decode(FLOAT4, byte >> 4):g}"
                for byte in raw.ravel().tolist()
            ]
        try:
            values: list[Value] = torch.from_numpy(raw.ravel()).view(self.dtype).tolist()
        except RuntimeError:
            return ["0x" + row[::-1].tobytes().hex() for row in raw]
        return values

    def overlaps(self, other: "TensorSnapshot") -> bool:
        """Whether some byte belongs to an element of both."""
        if not (self.storage and other.storage and self.storage.base is other.storage.base):
            return False
        mine, theirs, shift = self.byte_span, other.byte_span, other.storage.address - self.storage.address
        if not mine or not theirs or mine.stop <= theirs.start + shift or theirs.stop + shift <= mine.start:
            return False
        try:
            return bool(np.shares_memory(self._footprint(0), other._footprint(shift), _MOST_OVERLAP_WORK))  # type: ignore[arg-type,unused-ignore]
        except (np.exceptions.TooHardError, ValueError):
            return True

    def _footprint(self, shift: int) -> Bytes:
        """An array with these addresses, for NumPy to compare. It is never read."""
        assert self.layout is not None
        plain = self.layout.without_repeats()
        address = (1 << 48) + shift + self.byte_offset + plain.offset * self.itemsize
        return array_at(address, self.itemsize, plain.shape, (stride * self.itemsize for stride in plain.stride))


def _builtin(value: object) -> Value:
    return value if type(value) in (bool, int, float, complex) else str(value)  # type: ignore[return-value]


def examine(value: Array, storages: StepStorages, created_in_step: int) -> TensorSnapshot:
    if isinstance(value, np.ndarray):
        return _examine_array(value, storages, created_in_step)
    dtype, device = dtype_name(value), str(value.device)
    if why := _why_no_strides(value):
        shape = None if value.is_nested or _is_lazy(value) else tuple(map(int, value.shape))
        return TensorSnapshot(
            TensorFacts(shape, dtype, device, value.dtype.itemsize, requires_grad=value.requires_grad, note=why)
        )
    storage, layout = storages.of(value, created_in_step), layout_of(value)
    if value.is_contiguous():
        _colour_by_rows(storage, layout, storages)
    freed = layout.span.stop * value.itemsize > storage.nbytes
    facts = TensorFacts(
        layout.shape,
        dtype,
        device,
        value.itemsize,
        layout,
        storage_bytes=storage.nbytes,
        contiguous=value.is_contiguous(),
        memory_format=_memory_format(value),
        requires_grad=value.requires_grad,
        grad_fn=_grad_fn(value),
        conjugated=value.is_conj(),
        negated=value.is_neg(),
        note=_note(value, freed, storage.nbytes),
    )
    stored_as = _STORED_AS.get(dtype, torch.uint8) if value.is_quantized else value.dtype
    return TensorSnapshot(facts, storage, None if freed or value.is_meta else stored_as)


def _colour_by_rows(storage: StepStorage, layout: Layout, storages: StepStorages) -> None:
    """A new storage gets one hue for each row of the first tensor with rows that is seen in it."""
    is_recent = storage.created_in_step == storages.running_step
    if is_recent and not storage.slots_per_hue and layout.rank > 1 and layout.shape[-1] > 1:
        storage.slots_per_hue = layout.shape[-1]


def _is_lazy(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.parameter.UninitializedParameter | torch.nn.parameter.UninitializedBuffer)


def _grad_fn(tensor: torch.Tensor) -> str:
    try:
        return tensor.grad_fn.name().rpartition("::")[2] if tensor.grad_fn else ""
    except RuntimeError:  # A view whose base was written to in a way that autograd cannot follow.
        return ""


def _why_no_strides(tensor: torch.Tensor) -> str:
    if _is_lazy(tensor):
        return "A lazy parameter: it gets its shape and memory on the first forward pass."
    if tensor.is_nested:
        return f"A nested tensor of {tensor.size(0)} parts that differ in size. Look at one part, such as [0]."
    if tensor.layout != torch.strided:
        kind = str(tensor.layout).removeprefix("torch.").lstrip("_")
        if not kind.startswith("sparse"):
            return f"The {kind} layout is opaque: it has no strides. Look at .to_dense()."
        stored = torch_private.stored_elements(tensor)
        return f"A {kind} tensor keeps {stored:,} entries and their indices, not strides. Look at .to_dense()."
    if not torch_private.has_plain_storage(tensor):
        return f"This {type(tensor).__name__} wraps other tensors, and has no memory of its own to show."
    return ""


def _note(tensor: torch.Tensor, freed: bool, nbytes: int) -> str:
    if freed:
        return f"Its storage was freed or shrunk to {nbytes:,} B, so it has no values to read."
    if tensor.is_meta:
        return "On the meta device a tensor has a layout, and no values."
    if tensor.is_quantized:
        if tensor.qscheme() != torch.per_tensor_affine:
            return "Quantized: these are the stored integers; each channel has its own scale."
        return (
            f"Quantized: these are the stored integers; value = (q − {tensor.q_zero_point()}) × {tensor.q_scale():g}."
        )
    if tensor.is_conj() or tensor.is_neg():
        return f"A lazy {'conjugate' if tensor.is_conj() else 'negation'}: signs flip on reading, not in memory."
    if str(tensor.dtype).endswith("_x2"):
        return "Each byte packs two values, low half first."
    return ""


def _memory_format(tensor: torch.Tensor) -> str:
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.dim())
    return str(order).removeprefix("torch.") if order and tensor.is_contiguous(memory_format=order) else ""


def _examine_array(array: np.ndarray[Any, Any], storages: StepStorages, created_in_step: int) -> TensorSnapshot:
    storage, itemsize = storages.of(array, created_in_step), array.itemsize
    facts = TensorFacts(array.shape, array.dtype.name, "cpu", itemsize, storage_bytes=storage.nbytes, numpy=True)
    if not itemsize or any(step % itemsize for step in array.strides):
        note = f"Its strides, {array.strides} bytes, are not whole elements, so it has no slots to show."
        return TensorSnapshot(replace(facts, note=note), storage)
    start = array.__array_interface__["data"][0] - storage.address if array.size else 0
    layout = Layout(array.shape, tuple(step // itemsize for step in array.strides), start // itemsize)
    if layout.span and (layout.span.start < 0 or layout.span.stop * itemsize > storage.nbytes):
        return TensorSnapshot(
            replace(facts, note="Its tensor's storage has moved, so it points at memory that was freed.")
        )
    if array.flags.c_contiguous:
        _colour_by_rows(storage, layout, storages)
    note = "" if array.dtype.isnative else "Big-endian: each element's bytes are in the opposite order."
    readable = not array.dtype.hasobject and itemsize <= 1024
    facts = replace(
        facts,
        layout=layout,
        contiguous=array.flags.c_contiguous,
        memory_format="Fortran order" if array.flags.f_contiguous and not array.flags.c_contiguous else "",
        note=note if readable else "Its slots hold pointers to objects or long records, which are not shown.",
    )
    return TensorSnapshot(facts, storage, array.dtype if readable else None, byte_offset=start % itemsize)

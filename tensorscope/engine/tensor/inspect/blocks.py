"""Boil a part of a tensor down to one value for each block, for a picture that is zoomed out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.inspect.colours import colours
from tensorscope.engine.tensor.inspect.statistics import as_real
from tensorscope.engine.tensor.sources.picks import slots_in_order, whole
from tensorscope.engine.tensor.state.snapshot import TensorSnapshot
from tensorscope.protocol.tensor import ReadBlocks
from tensorscope.protocol.values import Blocks

_MOST_READ = 1 << 24


def read_blocks(snapshot: TensorSnapshot, request: ReadBlocks) -> Blocks:
    if snapshot.layout is None or snapshot.storage is None:
        return Blocks([], [], False)
    # Dims with one index are dropped, since NumPy allows only so many.
    dims = [dim for dim, part in enumerate(request.part) if part.stop - part.start > 1]
    corners = snapshot.layout.sliced(request.part).permuted(dims)
    everything = snapshot.layout.sliced([range(part.start, part.stop) for part in request.part]).permuted(dims)
    is_sampled = everything.numel > _MOST_READ
    numbers, values, origins = snapshot.numbers(corners if is_sampled else everything), [], []
    if numbers is not None:
        steps = [1 if is_sampled else request.part[dim].step for dim in dims]
        with np.errstate(all="ignore"):
            values = (_means if request.averaged else _extremes)(as_real(numbers), steps).ravel().tolist()
    if request.with_origins:
        offsets = snapshot.byte_offset + slots_in_order(corners, whole(corners.shape)) * snapshot.itemsize
        origins = list(zip(*(each.tolist() for each in colours(snapshot.storage, offsets)), strict=True))
    return Blocks(values, origins, is_sampled)


def _reduced(combine: np.ufunc, numbers: NDArray[Any], steps: list[int]) -> NDArray[np.float64]:
    """The dims are taken from the outside in, so that the large first pass works on whole rows."""
    for dim in sorted(range(numbers.ndim), key=lambda dim: -abs(numbers.strides[dim])):
        if steps[dim] > 1:
            blocks = np.split(numbers, range(steps[dim], numbers.shape[dim], steps[dim]), dim)
            numbers = np.stack([combine.reduce(block, dim) for block in blocks], dim)
    return numbers.astype(np.float64)


def _extremes(numbers: NDArray[Any], steps: list[int]) -> NDArray[np.float64]:
    low, high = _reduced(np.minimum, numbers, steps), _reduced(np.maximum, numbers, steps)
    return np.where(-low > high, low, high)


def _means(numbers: NDArray[Any], steps: list[int]) -> NDArray[np.float64]:
    ones = np.broadcast_to(np.float32(1), numbers.shape)
    return _reduced(np.add, numbers.astype(np.float32), steps) / _reduced(np.add, ones, steps)

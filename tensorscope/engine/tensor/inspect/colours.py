"""Each slot gets a colour when it is first filled, and an element keeps that colour through views and copies."""

import math

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.state.storage import Ints, StepStorage
from tensorscope.protocol.tensor import HUES

_MOST_SHADES = 16
_MOST_COPIES_FOLLOWED = 64


def colours(storage: StepStorage, offsets: Ints, depth: int = 0) -> tuple[Ints, NDArray[np.float64]]:
    """The hue and the shade of the elements at these byte offsets. Neighbouring slots share a hue."""
    if storage.base is not storage:
        return colours(storage.base, np.maximum(offsets + (storage.address - storage.base.address), 0), depth)
    length = storage.slots_per_hue or _likely_row_length(storage.nbytes // storage.itemsize)
    rows, columns = np.divmod(offsets // storage.itemsize, length)
    period = min(length, _MOST_SHADES)
    # Each round of the hues starts one later, or the channels of a 224-row image would all look alike.
    hues = rows + rows // HUES + rows // HUES**2 + storage.first_hue
    shades = columns % period / max(period - 1, 1)
    if (origin := storage.origin) and depth < _MOST_COPIES_FOLLOWED:
        which, slots = origin.locate(offsets // origin.itemsize)
        for number in np.unique(which[which >= 0]):
            (source, itemsize), mine = origin.sources[number], which == number
            hues[mine], shades[mine] = colours(source, slots[mine] * itemsize, depth + 1)
    return hues, shades


def _likely_row_length(count: int) -> int:
    """For elements that were made in one dim: the row length that they will most likely be viewed with."""
    if count <= 4 or count > 256:
        return 1 if count <= 4 else 16
    root = math.isqrt(count - 1) + 1
    return next((length for length in range(root, count // 2 + 1) if count % length == 0), root)

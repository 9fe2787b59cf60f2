"""A large 16-bit tensor has few distinct values. Counting them once spares casting each many times over."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from tensorscope.engine.cast.source import ChunkReader

_PATTERNS = 1 << 16


class Distinct(NamedTuple):
    values: np.ndarray
    """float32, and finite."""
    counts: np.ndarray
    non_finite: int


def count_distinct(source: ChunkReader, advance: Callable[[int], None]) -> Distinct | None:
    """None for a tensor that would gain nothing."""
    data = source.data
    if not isinstance(data, torch.Tensor) or data.dtype not in (torch.float16, torch.bfloat16):
        return None
    if source.scales or source.values < _PATTERNS:
        return None
    counts = np.zeros(_PATTERNS, np.int64)
    for region in source.regions():
        bits = data[region].cpu().resolve_neg().view(torch.uint16).int().reshape(-1)
        counts += torch.bincount(bits, minlength=_PATTERNS).numpy()
        advance(len(bits))
    patterns = np.flatnonzero(counts != 0)
    values = torch.from_numpy(patterns.astype(np.uint16)).view(data.dtype).float().numpy()
    finite, counts = np.isfinite(values), counts[patterns]
    return Distinct(values[finite], counts[finite], int(counts[~finite].sum()))

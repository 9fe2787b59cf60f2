"""Why a new shape can or cannot be a view, in the user's own numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import mul

from tensorscope.core.layout.strides import Layout


@dataclass(frozen=True, slots=True)
class Blocker:
    """Two neighbouring dims that a shape merges although their strides do not chain."""

    outer: int
    inner: int
    inner_size: int
    inner_stride: int
    found: int

    @property
    def needed(self) -> int:
        return self.inner_size * self.inner_stride

    def sentence(self, axes: Sequence[str] = ()) -> str:
        if axes and axes[self.outer] and axes[self.inner]:
            outer, merged = axes[self.outer], f"{axes[self.outer]} and {axes[self.inner]}"
        else:
            outer, merged = str(self.outer), f"dims {self.outer} and {self.inner}"
        sum_ = f"{self.inner_size} × {self.inner_stride} = {self.needed}"
        return f"Merging {merged} needs stride[{outer}] = {sum_}, but it is {self.found}."


def resolve_shape(asked: Sequence[int], numel: int) -> tuple[int, ...] | None:
    """The shape with its -1 filled in, or None when it cannot hold `numel` elements."""
    known = math.prod(size for size in asked if size != -1)
    unknowns = list(asked).count(-1)
    if unknowns > 1 or any(size < -1 for size in asked) or (unknowns and known == 0):
        return None
    shape = tuple(numel // known if size == -1 else size for size in asked)
    return shape if math.prod(shape) == numel else None


def blockers(layout: Layout, shape: Sequence[int]) -> list[Blocker]:
    """Empty exactly when `shape`, which has the same element count, can be a view."""
    if layout.numel == 0:
        return []
    cuts = set(accumulate(shape, mul))
    dims = [dim for dim, size in enumerate(layout.shape) if size != 1]
    pairs = (
        Blocker(outer, inner, layout.shape[inner], layout.stride[inner], layout.stride[outer])
        for outer, inner in pairwise(dims)
        if math.prod(layout.shape[: outer + 1]) not in cuts
    )
    return [pair for pair in pairs if pair.found != pair.needed]

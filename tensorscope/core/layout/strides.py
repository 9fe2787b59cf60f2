"""Where a strided tensor's elements lie in its storage."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

Index = tuple[int, ...]
_MOST_SEARCH_STEPS = 20_000


@dataclass(frozen=True, slots=True)
class Layout:
    """Strides and the offset count elements. NumPy's strides may be negative."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int = 0

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> "Layout":
        stride = [math.prod(max(size, 1) for size in shape[dim + 1 :]) for dim in range(len(shape))]
        return cls(tuple(shape), tuple(stride))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> range:
        """From the lowest slot that is read to the highest."""
        if self.numel == 0:
            return range(0)
        reaches = [(size - 1) * stride for size, stride in zip(self.shape, self.stride, strict=True)]
        low, high = sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
        return range(self.offset + low, self.offset + high + 1)

    @property
    def contiguous(self) -> bool:
        dense = Layout.row_major(self.shape).stride
        return self.numel == 0 or all(n == 1 or a == b for n, a, b in zip(self.shape, self.stride, dense, strict=True))

    @property
    def is_gapless(self) -> bool:
        """Whether it reads every slot of its span, in whatever order."""
        return self.slots_read() == len(self.span)

    def nearest(self, index: Sequence[int]) -> Index:
        """Extra numbers are dropped, missing ones are 0, and each is clamped to its dim."""
        return tuple(max(0, min(i, size - 1)) for i, size in zip((*index, *[0] * self.rank), self.shape, strict=False))

    def permuted(self, order: Sequence[int]) -> "Layout":
        return Layout(tuple(self.shape[dim] for dim in order), tuple(self.stride[dim] for dim in order), self.offset)

    def sliced(self, ranges: Sequence[range]) -> "Layout":
        """With one range of indices for each dim."""
        stride = tuple(stride * part.step for stride, part in zip(self.stride, ranges, strict=True))
        return Layout(tuple(map(len, ranges)), stride, self.slot([part.start for part in ranges]))

    def slot(self, index: Sequence[int]) -> int:
        return self.offset + sum(i * stride for i, stride in zip(index, self.stride, strict=True))

    def slots(self) -> Iterator[int]:
        """The storage walk: each element's slot, in row-major order."""
        return map(self.slot, product(*map(range, self.shape)))

    def position(self, index: Sequence[int]) -> int:
        """How many elements come before this one in row-major order."""
        position = 0
        for i, size in zip(index, self.shape, strict=True):
            position = position * size + i
        return position

    def index(self, position: int) -> Index:
        index = []
        for size in reversed(self.shape):
            position, i = divmod(position, size)
            index.append(i)
        return tuple(reversed(index))

    def readers(self, slot: int, most: int = 1) -> list[Index]:
        """Up to `most` indices that read a slot, found without visiting every element."""
        span = self.span
        if slot not in span:
            return []
        dims = sorted(range(self.rank), key=lambda dim: -abs(self.stride[dim]))
        reaches = [(self.shape[dim] - 1) * abs(self.stride[dim]) for dim in dims]
        found: list[Index] = []
        index = [0] * self.rank
        steps_left = _MOST_SEARCH_STEPS

        def search(depth: int, rest: int) -> None:
            nonlocal steps_left
            if depth == len(dims):
                found.append(tuple(index))
                return
            dim = dims[depth]
            size, stride, later = self.shape[dim], abs(self.stride[dim]), sum(reaches[depth + 1 :])
            first, last = (max(0, -((later - rest) // stride)), rest // stride) if stride else (0, size)
            for i in range(first, min(last + 1, size)):
                steps_left -= 1
                if len(found) >= most or steps_left < 0:
                    return
                index[dim] = i if self.stride[dim] >= 0 else size - 1 - i
                search(depth + 1, rest - i * stride)

        if (slot - span.start) % (math.gcd(*self.stride) or 1) == 0:
            search(0, slot - span.start)
        return sorted(found)

    def without_repeats(self) -> "Layout":
        """The same slots, without the dims that only repeat them."""
        kept = [(n, s) for n, s in zip(self.shape, self.stride, strict=True) if n == 0 or (n > 1 and s != 0)]
        return Layout(tuple(n for n, _ in kept), tuple(s for _, s in kept), self.offset)

    def slots_read(self) -> int:
        """How many distinct slots are read. An upper bound for a huge layout that overlaps irregularly."""
        plain = self.without_repeats()
        if plain.numel == 0:
            return 0
        count, extent = 1, 1
        for stride, size in sorted(zip(map(abs, plain.stride), plain.shape, strict=True)):
            grown = extent + (size - 1) * stride
            if stride >= extent:
                count *= size
            elif count == extent:
                count = grown
            else:
                return len(set(plain.slots())) if plain.numel <= 1 << 16 else min(plain.numel, len(plain.span))
            extent = grown
        return count

    def overlaps_itself(self) -> bool:
        return self.slots_read() < self.numel

"""Add up what a step's operations compute and move. A training loop runs this for every operation."""

from collections.abc import Sequence
from typing import Any

import torch

from tensorscope.core.step_cost import Verdict, judge
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.observe.effects import FROM_OUTSIDE, MAKE_ROOM, OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.storages import dense_parts
from tensorscope.protocol.tensor import Product

_MOST_PRODUCTS = 16
_IGNORE_FIRST = {"bernoulli_", "copy_", "exponential_", "fill_", "normal_", "random_", "uniform_", "zero_"}
_LOOKUPS = {"embedding", "gather", "index", "index_select", "take"}
_PRODUCTS = {"_addmm_activation", "addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv"}
_Tensor = torch.Tensor


def _bytes_in(values: Sequence[Any]) -> int:
    """Of the tensors among them. An expanded tensor counts each of its slots once."""
    total = 0
    for value in values:
        if isinstance(value, _Tensor):
            try:
                total += _bytes_without_repeats(value) if 0 in value.stride() else value.nbytes
            except RuntimeError:  # It is sparse or nested.
                total += sum(part.untyped_storage().nbytes() for part in dense_parts(value))
        elif type(value) in (list, tuple):
            total += _bytes_in(value)
    return total


def _bytes_without_repeats(tensor: torch.Tensor) -> int:
    total = tensor.itemsize
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        total *= size if stride else min(size, 1)
    return total


def _is_usual(info: OpInfo) -> bool:
    """Whether it reads all its positional arguments, and writes all that it returns."""
    name = info.name
    ignores_first = name in _IGNORE_FIRST or name.endswith("_like") or name.startswith("new_")
    is_special = ignores_first or name in _LOOKUPS or name in MAKE_ROOM or name in FROM_OUTSIDE
    return not is_special and info.effect is not OpEffect.RELAYOUT and not name.startswith("_foreach")


def _moved_by_unusual(event: OpEvent) -> int:
    name = event.info.name
    if event.info.effect is OpEffect.RELAYOUT or "empty" in name:
        return 0
    written = _bytes_in(event.outputs or event.written)
    if name.startswith("_foreach"):
        return written + _bytes_in(event.args[name in ("_foreach_copy_", "_foreach_zero_") :])
    # A lookup reads only the part of its table that it returns.
    return written + _bytes_in(event.args[1:]) + (min(written, _bytes_in(event.args[:1])) if name in _LOOKUPS else 0)


class CostTally:
    def __init__(self) -> None:
        self.moved_bytes = 0
        self.flops: dict[str, int] = {}
        """By the rating that they ran at."""
        self.uncounted: set[str] = set()
        """Heavy operations that have no FLOP formula."""
        self.products: dict[Product, None] = {}
        self._is_usual: dict[str, bool] = {}

    def add(self, event: OpEvent) -> int:
        """For an operation that is no view. Gives its FLOPs."""
        info = event.info
        if (is_usual := self._is_usual.get(info.name)) is None:
            is_usual = self._is_usual[info.name] = _is_usual(info)
        if not is_usual:
            self.moved_bytes += _moved_by_unusual(event)
        elif event.kwargs:
            named = [value for name, value in event.kwargs.items() if name not in info.writes]
            self.moved_bytes += _bytes_in((*event.args, *named, event.result))
        else:
            self.moved_bytes += _bytes_in((*event.args, event.result))
        return self._add_flops(event) if info.is_heavy else 0

    def _add_flops(self, event: OpEvent) -> int:
        if (flops := event.flops) is None:
            self.uncounted.add(event.info.name)
        elif flops:
            rating = event.rating
            self.flops[rating] = self.flops.get(rating, 0) + flops
        return flops or 0

    def note_products(self, event: OpEvent) -> None:
        """The shapes of a matmul, or of the two in attention."""
        name, tensors = event.info.name, event.inputs
        if len(self.products) >= _MOST_PRODUCTS or not all(
            t.layout == torch.strided and not t.is_nested for t in tensors
        ):
            return
        if name in _PRODUCTS:
            left, right = tensors_in(event.args)[-2:]
            batch, rows, inner = (1, 1, *left.shape)[-3:]
            shapes = [(batch, rows, inner, right.shape[-1] if right.dim() > 1 else 1)]
        elif name.startswith("_scaled_dot_product") and not name.endswith("backward"):
            query, key, value = tensors[:3]
            batch, (rows, inner), keys = query.shape[:-2].numel(), query.shape[-2:], key.shape[-2]
            shapes = [(batch, rows, inner, keys), (batch, rows, keys, value.shape[-1])]
        else:
            return
        self.products.update((Product(*shape, event.rating), None) for shape in shapes if all(shape))

    @property
    def verdict(self) -> Verdict | None:
        return None if self.uncounted else judge(self.flops, self.moved_bytes)

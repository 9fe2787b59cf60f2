"""Hints that need only shapes and axis names, and so work on any device and at any size."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, permutations
from operator import mul

import torch

from tensorscope.core.layout.axes import Axes
from tensorscope.core.text.units import listing
from tensorscope.engine.arrays import tensors_in
from tensorscope.engine.einops_errors import einsum_axes, running_einsum_pattern
from tensorscope.engine.observe.effects import OpEffect
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.subscriber import Call
from tensorscope.engine.tensor.hints.rule import Rule, RuleContext, bare_name, is_users_own

_MOST_AXES_REORDERED = 6
_MAKE_COLUMNS = ("unsqueeze", "view", "slice", "select", "_to_copy")
_RESHAPES = ("view", "unsafe_view", "reshape_alias")


@dataclass(frozen=True)
class AddedAxis:
    """A column whose axis of size 1 was put there by the user."""

    step: int
    lasts: bool
    """`x[:, None]` says what it is for. In a later step, `x.view(n, 1)` or `2 * column` may just be the data."""


def _is_column(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and tensor.dim() == 2 and tensor.shape[1] == 1 and tensor.shape[0] > 1


class OuterBroadcast(Rule):
    calls = frozenset({"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"})

    @classmethod
    def watches(cls, info: OpInfo) -> bool:
        return info.is_pointwise or "keepdim" in info.arguments or info.name in _MAKE_COLUMNS

    def check(self, event: OpEvent) -> str | None:
        result = next(iter(event.outputs), None)
        if result is None or result.dim() != 2:
            return None
        if _is_column(result):
            self._note_added_axis(event, result)
        elif event.info.is_pointwise and (pair := self._column_and_row(event.inputs)):
            column, row = pair
            is_meant = self._is_meant(event, column) or self.context.storage(column) is self.context.storage(row)
            return self._message(column, row) if not is_meant and is_users_own(event) else None
        return None

    def check_call(self, call: Call) -> str | None:
        pair = self._column_and_row([each for each in tensors_in(call.args[:2]) if not each.is_nested])
        return pair and self._message(*pair)

    def _column_and_row(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor] | None:
        """Beside a full matrix, as in `where`, a column and a row are plainly meant."""
        match sorted((each for each in tensors if each.numel() > 1), key=lambda each: -each.dim()):
            case [column, row] if _is_column(column) and row.shape == column.shape[:1]:
                return column, row
        return None

    def _added_axis(self, column: torch.Tensor) -> AddedAxis | None:
        storage = self.context.storage(column)
        return self.context.history.added_axes.get(storage) if storage else None

    def _is_meant(self, event: OpEvent, column: torch.Tensor) -> bool:
        """If the axis was added a while ago, only a residual is suspect. Masks and outer products are not."""
        added = self._added_axis(column)
        is_residual = bare_name(event.info) in ("sub", "rsub") and event.outputs[0].is_floating_point()
        return added is not None and (added.lasts or added.step == self.context.step or not is_residual)

    def _note_added_axis(self, event: OpEvent, column: torch.Tensor) -> None:
        step, added = self.context.step, None
        if event.info.name == "unsqueeze" or event.argument("keepdim"):
            added = AddedAxis(step, lasts=True)
        elif event.info.effect is OpEffect.VIEW:
            is_new = not _is_column(event.args[0]) and (event.info.name != "view" or event.args[0].dim() == 1)
            added = AddedAxis(step, lasts=False) if is_new else None
        elif earlier := next(filter(None, map(self._added_axis, filter(_is_column, event.inputs))), None):
            is_fresh = earlier.lasts or earlier.step == step
            added = AddedAxis(step if is_fresh else earlier.step, earlier.lasts and earlier.step == step)
        if added and (storage := self.context.storage(column)):
            self.context.history.added_axes[storage] = added

    def _message(self, column: torch.Tensor, row: torch.Tensor) -> str:
        size, (first, second) = len(row), (self.context.names.of_tensor(each) for each in (column, row))
        shapes = f"{first} ({size}, 1) against {second}".strip() + f" ({size},)"
        way_out = f"write {first}.squeeze(1)" if first else "call squeeze(1) on the column"
        return f"{shapes} broadcast to {size} × {size}, every pair: for {size} matching pairs, {way_out}."


def _unmatched_runs(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of old dims, and of new sizes, with equal products, where both sides have several."""
    old_ends, new_ends = list(accumulate(old, mul)), list(accumulate(new, mul))
    start = 1
    for end in sorted(set(old_ends) & set(new_ends)):
        dims = [dim for dim, at in enumerate(old_ends) if start < at <= end and old[dim] > 1]
        sizes = [size for size, at in zip(new, new_ends, strict=True) if start < at <= end and size > 1]
        if len(dims) > 1 and len(sizes) > 1:
            yield dims, sizes
        start = end


def _looks_reordered(old: Sequence[int], new: Sequence[int], into_rows: bool) -> bool:
    """Group norm and block scales split an axis evenly, and merge the parts with its neighbours.

    That is suspect only if a new size is that of one old axis, which then seems to have been moved.
    """
    ends = sorted({*accumulate(old, mul), *accumulate(new, mul)})
    is_even = all(later % earlier == 0 for earlier, later in combinations(ends, 2))
    return not is_even or (not into_rows and any(old.count(size) == 1 for size in new))


def _regrouped(axes: Sequence[str], old: Sequence[int], new: Sequence[int]) -> str | None:
    """The right side of an einops pattern that gives the new shape from whole axes."""
    for order in permutations(range(len(old))) if len(old) <= _MOST_AXES_REORDERED else ():
        waiting, groups = list(order), []
        for size in new:
            group = [waiting.pop(0)] if waiting and (size > 1 or old[waiting[0]] == 1) else []
            while waiting and math.prod(old[dim] for dim in group) < size:
                group.append(waiting.pop(0))
            groups.append(group)
        if not waiting and [math.prod(old[dim] for dim in group) for group in groups] == list(new):
            words = [" ".join(axes[dim] for dim in group) for group in groups]
            return " ".join(word if word.isidentifier() else f"({word})" for word in words)
    return None


class MixedAxes(Rule):
    """The names that the pane shows end at a matmul, so this carries them through attention, where heads are merged."""

    calls = frozenset({"matmul", "__matmul__", "scaled_dot_product_attention", "view", "reshape"})

    def __init__(self, context: RuleContext) -> None:
        super().__init__(context)
        self._awaited: tuple[torch.Size, Axes] | None = None
        self._into_rows = False
        """The running call is like `view(-1, 32)`. Its operation no longer has the −1."""

    @classmethod
    def watches(cls, info: OpInfo) -> bool:
        return bare_name(info) in _RESHAPES or info.name == "clone" or info.name.startswith("_scaled_dot_product")

    def check_call(self, call: Call) -> None:
        if call.name in ("view", "reshape"):
            self._into_rows = len(call.args) == 3 and call.args[1] == -1
            return
        self._awaited = None
        match tensors_in(call.args[:3]):
            case [first, *between, values] if values.dim() > 2 and not (first.is_nested or values.is_nested):
                keeps_shape = first.shape[:-1] == values.shape[:-1] and (between or first.shape[-1] == first.shape[-2])
                if keeps_shape and (axes := self._axes(values)):
                    self._awaited = values.shape, axes

    def _axes(self, tensor: torch.Tensor) -> Axes:
        storage = self.context.storage(tensor)
        shape, axes = self.context.history.attended.get(storage, (None, ())) if storage else (None, ())
        return self.context.axes_of(tensor) or (axes if tensor.shape == shape else ())

    def _carry_names(self, event: OpEvent) -> None:
        attended, result = self.context.history.attended, event.outputs[0]
        if event.info.name == "clone":
            found = attended.get(source) if (source := self.context.storage(event.args[0])) else None
        else:
            found = self._awaited if event.info.name not in ("view", "_reshape_alias") else None
        if found and found[0] == result.shape and (storage := self.context.storage(result)):
            attended[storage] = found
            self._awaited = self._awaited if event.info.name == "clone" else None

    def check(self, event: OpEvent) -> str | None:
        if self._awaited or self.context.history.attended:
            self._carry_names(event)
        if bare_name(event.info) not in _RESHAPES:
            return None
        old, new = tuple(event.args[0].shape), tuple(event.result.shape)
        if 0 in old or event.args[0].dtype != event.result.dtype:
            return None
        unmatched = _unmatched_runs(old, new)
        runs = [dims for dims, sizes in unmatched if _looks_reordered([old[d] for d in dims], sizes, self._into_rows)]
        axes = self._axes(event.args[0]) if runs else ()
        mixed = next((dims for dims in runs if axes and all(axes[dim] for dim in dims)), None)
        if not mixed or event.site.inside_torch or not event.site.call.startswith(("view", "reshape")):
            return None
        cut = listing([f"{axes[dim]} ({old[dim]})" for dim in mixed])
        right = _regrouped(axes, old, new) if all(name.isidentifier() for name in axes) else None
        way_out = f'rearrange with "{" ".join(axes)} -> {right}"' if right else "split or merge first, then transpose"
        return f"Reshaping to {new} cuts across {cut}, since it moves no axis: {way_out}."


class LoneAxis(Rule):
    calls = frozenset({"einsum"})

    def check_call(self, call: Call) -> str | None:
        equation, operands = call.args[0] if call.args else None, tensors_in(call.args[1:])
        if not isinstance(equation, str) or "->" not in equation:
            return None
        sizes, kept = einsum_axes(equation, running_einsum_pattern(), [tuple(each.shape) for each in operands])
        uses = [axis for operand in sizes for axis, _ in operand]
        lone = [
            (place, axis, size)
            for place, operand in enumerate(sizes)
            for axis, size in operand
            if uses.count(axis) == 1 and axis not in kept and size > 1
        ]
        for (place, axis, size), (other_place, other, other_size) in combinations(lone, 2):
            if place != other_place and size == other_size:
                return (
                    f"{axis} and {other} both have size {size}, but each is summed by itself, before anything is "
                    "multiplied: if they are one axis, spell them alike."
                )
        return None

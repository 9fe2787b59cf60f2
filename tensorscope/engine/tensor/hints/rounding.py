"""Hints at values that their dtype could not hold."""

import torch

from tensorscope.core.kinds import Phase
from tensorscope.core.text.units import figures
from tensorscope.engine.arrays import dtype_name, tensors_in
from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.tensor.hints.rule import Rule, bare_name, first_index, in_float64, is_users_own, number, share

_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32)
_HALVES = (torch.float16, torch.bfloat16)
_NARROW_FLOATS = (*_HALVES, torch.float32, torch.float8_e4m3fn, torch.float8_e5m2)
_SOURCES = (*_NARROW_INTEGERS, torch.int64, *_HALVES, torch.float32, torch.float64)
_LARGEST_EPSILON = 1e-5
_HIGHEST_MASK = -9984
"""−10,000 in bfloat16."""
_ARITHMETIC = {"add", "sub", "rsub", "mul", "pow", "neg", "abs", "mm", "bmm", "mv", "dot", "sum", "cumsum"}
_EXPECT_WRAPPING = {"bitwise_and", "bitwise_xor", "lshift", "rshift", "remainder", "where"}
_LEAST_HASH_FACTOR = 1 << 16


class Wraparound(Rule):
    """Hashes, random generators and bit tricks wrap on purpose, and `where` picks the side that did not."""

    operations = frozenset(_ARITHMETIC | _EXPECT_WRAPPING)
    reads_values = True

    def applies(self, event: OpEvent) -> bool:
        if not any(each.dtype in _NARROW_INTEGERS for each in event.inputs):
            return False
        name, factor = bare_name(event.info), event.args[-1]
        is_hash = name == "mul" and isinstance(factor, int) and abs(factor) > _LEAST_HASH_FACTOR and factor % 2 == 1
        self.is_excused |= is_hash or name in _EXPECT_WRAPPING
        return not self.is_excused

    def check(self, event: OpEvent) -> str | None:
        result = event.result
        if not isinstance(result, torch.Tensor) or result.dtype not in _NARROW_INTEGERS or not is_users_own(event):
            return None
        exact, limits = in_float64(event), torch.iinfo(result.dtype)
        wrapped = (exact < limits.min) | (exact > limits.max)
        if not wrapped.any():
            return None
        at, wider = first_index(wrapped), "long" if result.dtype == torch.int32 else "int"
        return (
            f"{bare_name(event.info)} wrapped around{share(wrapped)}, so that "
            f"{figures(exact[at].item(), 12)} became {result[at].item():,}: {dtype_name(result)} holds "
            f"{limits.min:,} to {limits.max:,}, so call .{wider}() or .float() first."
        )


def _all_whole_up_to(dtype: torch.dtype) -> int:
    return round(2 / torch.finfo(dtype).eps)


class LossyCast(Rule):
    """It is about numbers that tell things apart. Amounts, such as quantized weights, are meant to be rounded."""

    operations = frozenset({"to_copy", "copy", "arange"})
    reads_values = True

    def applies(self, event: OpEvent) -> bool:
        dtypes = [event.kwargs.get("dtype"), *(each.dtype for each in event.inputs)]
        return len(set(dtypes) - {None}) > 1 or event.info.name == "arange"

    def check(self, event: OpEvent) -> str | None:
        result = event.result
        if not isinstance(result, torch.Tensor) or result.dtype not in _NARROW_FLOATS or result.numel() < 2:
            return None
        source = in_float64(event) if event.info.name == "arange" else event.args[event.info.name != "_to_copy"]
        if not isinstance(source, torch.Tensor) or source.dtype not in _SOURCES or source.shape != result.shape:
            return None
        (least, largest), limit = (each.item() for each in torch.aminmax(source)), _all_whole_up_to(result.dtype)
        if least < 0 or not largest > limit:
            return None
        # Large floats are all whole, whatever they stand for.
        if source.is_floating_point() and largest > _all_whole_up_to(source.dtype) / 4:
            return None
        if (source.is_floating_point() and source.frac().any()) or not (stored := result.double()).isfinite().all():
            return None
        before, after = len(torch.unique(source)), len(torch.unique(stored))
        # A few of very many random numbers always meet.
        is_chance = before <= largest - least and after > 0.99 * before
        if after >= before or is_chance or not is_users_own(event):
            return None
        wide = "float64" if result.dtype == torch.float32 else "float32"
        way_out = (
            "compute with them outside autocast"
            if torch_private.autocasting("cpu")
            else f"keep them in {wide} or as integers"
        )
        return (
            f"{before:,} different whole numbers became {after:,} in {dtype_name(result)}, "
            f"which has every one only up to {limit:,}: {way_out}."
        )


class LostUpdate(Rule):
    """Training in float32 erases tiny updates all the time and is none the worse, so there only plain numbers count."""

    operations = frozenset({"add", "sub", "addcdiv", "addcmul", "mul", "lerp"})
    reads_values = True

    @classmethod
    def watches(cls, info: OpInfo) -> bool:
        return super().watches(info) and info.writes == ("self",)

    def applies(self, event: OpEvent) -> bool:
        name, amount, targets = bare_name(event.info), event.args[1], event.written
        is_number = isinstance(amount, int | float) and name in ("add", "sub")
        if is_number and name == "add" and 0 < amount <= _LARGEST_EPSILON and not self._is_narrow_variable(targets):
            return False  # It is there to keep a divisor from zero, and is meant to vanish elsewhere.
        if not targets or not all(
            each.dtype in _HALVES or (is_number and each.is_floating_point()) for each in targets
        ):
            return False
        if event.phase is Phase.UPDATE and not event.site.direct:
            return name.startswith("add") and all(each.requires_grad for each in targets)
        return event.site.direct and is_users_own(event)

    def _is_narrow_variable(self, targets: list[torch.Tensor]) -> bool:
        return all(each.dtype in _HALVES and self.context.names.of_tensor(each) for each in targets)

    def check(self, event: OpEvent) -> str | None:
        for old, new, exact in zip(
            tensors_in(event.args[0]), event.written, tensors_in(in_float64(event)), strict=True
        ):
            # A mask's huge value is meant to swallow whatever is added to it.
            meant = (exact != old.double()) & (old > _HIGHEST_MASK) & (old < torch.finfo(old.dtype).max / 2)
            erased = meant & (new == old)
            if 2 * erased.sum() > meant.sum():
                at, name = first_index(erased), self.context.names.of_tensor(new)
                was, wide = old[at].item(), "float32" if old.dtype in _HALVES else "float64"
                change = exact[at].item() - was
                return (
                    f"Rounding erased the update{name and ' of '}{name}{share(erased)}, "
                    f"since {number(was)} {'+' if change > 0 else '-'} {number(abs(change))} "
                    f"is {number(was)} again in {dtype_name(old)}: "
                    + ("use a larger update." if old.dtype == torch.float64 else f"keep what you update in {wide}.")
                )
        return None

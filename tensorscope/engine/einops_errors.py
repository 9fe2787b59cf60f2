"""Explain a failed einops call, or einsum, in the user's own axes and sizes."""

import math
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from types import FrameType

import numpy as np
import torch

from tensorscope.core.layout.axes import dims_of_side
from tensorscope.core.text.units import listing, plural

Shape = tuple[int, ...]
_DEEPEST_EINSUM_FRAME = 12
_SIDE = r"(?:[\w\s.…]|\([\w\s.…]*\))*"
_WELL_FORMED = re.compile(f"{_SIDE}->{_SIDE}")


def explain(error: BaseException) -> str:
    """Empty if it did not come from einops, or is not about shapes. The arguments are read from the traceback."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module, function = frame.f_globals.get("__name__"), frame.f_code.co_name
        if (module, function) == ("einops.einops", "reduce"):
            given = frame.f_locals
            found = given["pattern"], given["tensor"], given["axes_lengths"], given["reduction"]
        elif (module, function) == ("einops.layers.torch", "forward") and "input" in frame.f_locals:
            layer = frame.f_locals["self"]
            reduction = getattr(layer, "reduction", "rearrange")
            found = layer.pattern, frame.f_locals["input"], getattr(layer, "axes_lengths", {}), reduction
        elif (pattern := _einsum_pattern(frame)) and (shapes := _shapes(frame.f_locals["tensors_and_pattern"][:-1])):
            return _why_no_einsum(pattern, shapes)
        else:
            continue
        pattern, tensor, lengths, reduction = found
        shapes = _shapes(tensor if isinstance(tensor, list) else [tensor])
        if not (shapes and isinstance(pattern, str) and _WELL_FORMED.fullmatch(pattern)):
            return ""
        if len(set(shapes)) > 1:
            return f"A list is stacked first, so its shapes must agree, but it has {listing([*map(str, {*shapes})])}."
        shape = (len(shapes), *shapes[0]) if isinstance(tensor, list) else shapes[0]
        whole = {name: size for name, size in lengths.items() if isinstance(size, int) and size > 0}
        return why_no_fit(pattern, shape, whole, reduction) if len(whole) == len(lengths) else ""
    return ""


def _shapes(values: Sequence[object]) -> list[Shape]:
    """Empty unless every one has a shape."""
    arrays = [each for each in values if isinstance(each, torch.Tensor | np.ndarray)]
    has_shapes = len(arrays) == len(values) and not any(getattr(each, "is_nested", False) for each in arrays)
    return [tuple(each.shape) for each in arrays] if has_shapes else []


def why_no_fit(pattern: str, shape: Shape, lengths: Mapping[str, int], reduction: object = "rearrange") -> str:
    """
    >>> why_no_fit("(x px) -> x px", (7,), {"px": 2})
    '(x px) is dim 0 of (7,), and 7 does not divide by px=2. Crop it to 6, or pad it to 8.'
    """
    left, _, right = (side.strip() for side in pattern.partition("->"))
    before, after = (set(re.findall(r"[^\W\d]\w*", side)) for side in (left, right))
    dropped, added = sorted(before - after), sorted(after - before)
    for name in added:
        if name not in lengths or reduction != "repeat":
            alike = get_close_matches(name, dropped, 1)
            advice = f"Is it {alike[0]}, misspelt?" if alike else f"To add an axis, call repeat with {name}=its size."
            return f"{name} is only on the right side. {advice}"
    if dropped and reduction in ("rearrange", "repeat"):
        return f"{dropped[0]} is only on the left side. Keep it on the right, or call reduce to remove it."
    groups = dims_of_side(left, len(shape))
    if len(groups) != len(shape):
        return f"The left side, {left}, names {plural(len(groups), 'dim')}, but the tensor has {len(shape)}: {shape}."
    for dim, (group, size) in enumerate(zip(groups, shape, strict=True)):
        label = f"({' '.join(group)})" if len(group) > 1 else "".join(group) or "1"
        sizes = {name: int(name) if name.isdecimal() else lengths.get(name) for name in group}
        unknown = [name for name, length in sizes.items() if length is None]
        known = math.prod(length for length in sizes.values() if length)
        factors = " × ".join(name if name.isdecimal() else f"{name}={n}" for name, n in sizes.items() if n) or "1"
        told = f"{label} is dim {dim} of {shape}"
        if len(unknown) > 1:
            return f"{told}, and {size} can be split in several ways. Give all but one of {listing(unknown)} a size."
        if not unknown and known != size:
            return f"{told}, which has size {size}, and not {factors}."
        if size % known:
            crop = f"Crop it to {size - size % known}, or pad" if size > known else "Pad"
            return f"{told}, and {size} does not divide by {factors}. {crop} it to {size - size % known + known}."
    return ""


def _einsum_pattern(frame: FrameType) -> str | None:
    is_einsum = (frame.f_globals.get("__name__"), frame.f_code.co_name) == ("einops.einops", "einsum")
    given = frame.f_locals["tensors_and_pattern"] if is_einsum else ()
    return given[-1] if given and isinstance(given[-1], str) and "->" in given[-1] else None


def running_einsum_pattern() -> str | None:
    """einops hands torch single letters. The user's names are still on the stack."""
    frames = zip(traceback.walk_stack(sys._getframe()), range(_DEEPEST_EINSUM_FRAME), strict=False)
    return next(filter(None, (_einsum_pattern(frame) for (frame, _), _ in frames)), None)


def einsum_axes(
    equation: str, pattern: str | None, shapes: Sequence[Shape]
) -> tuple[list[list[tuple[str, int]]], set[str]]:
    """Each operand's named axes with their sizes, and the result's axes. No operands if the shapes do not fit."""
    left, _, right = (pattern or re.sub(r"(\w)", r" \1 ", equation)).partition("->")
    sides = [dims_of_side(side, len(shape)) for side, shape in zip(left.split(","), shapes, strict=False)]
    if left.count(",") + 1 != len(shapes) or list(map(len, sides)) != list(map(len, shapes)):
        return [], set()
    named = (zip(map(" ".join, side), shape, strict=True) for side, shape in zip(sides, shapes, strict=True))
    return [[(name, size) for name, size in each if name.isidentifier()] for each in named], set(right.split())


def _why_no_einsum(pattern: str, shapes: Sequence[Shape]) -> str:
    sides = [side.strip() for side in pattern.partition("->")[0].split(",")]
    if len(sides) != len(shapes):
        return f"The pattern has {plural(len(sides), 'operand')}, but the call has {len(shapes)}."
    for side, shape in zip(sides, shapes, strict=True):
        if (count := len(dims_of_side(side, len(shape)))) != len(shape):
            return f"{side} names {plural(count, 'dim')}, but its tensor has {len(shape)}: {shape}."
    seen: dict[str, tuple[int, Shape]] = {}
    for shape, operand in zip(shapes, einsum_axes("", pattern, shapes)[0], strict=False):
        for name, size in operand:
            if size != 1 and (first := seen.setdefault(name, (size, shape)))[0] != size:
                return f"{name} is {first[0]} in {first[1]}, but {size} in {shape}. An axis has one size throughout."
    return ""

"""Rules for operations that slide a window, or move and average elements in a fixed pattern."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from tensorscope.engine.tensor.sources.picks import (
    Indices,
    NotFollowed,
    Span,
    distinct_indices,
    every_index,
    within_limit,
)
from tensorscope.engine.tensor.sources.rules.base import Read, present
from tensorscope.engine.tensor.sources.tape import Entry, Operand

_SAME_WINDOWS = {"adaptive_max_pool2d": "_adaptive_avg_pool2d", "adaptive_max_pool3d": "_adaptive_avg_pool3d"}


class _Taps(NamedTuple):
    """Each meeting of a kernel's element with an input element. Those that meet padding are left out."""

    window: Any
    """Which of the given output positions it belongs to."""
    in_kernel: Indices
    in_input: Indices


def _taps(entry: Entry, at: Indices, kernel: Sequence[int], sizes: Sequence[int]) -> _Taps:
    """`at` and `sizes` have only the spatial dims."""

    def each_dim(name: str, default: Sequence[int]) -> list[int]:
        given = list(entry.args.get(name) or default)
        return given * len(kernel) if len(given) == 1 else given

    within_limit(at[0].size * math.prod(kernel))
    in_kernel, in_input = every_index(kernel), []
    meets = np.ones((at[0].size, math.prod(kernel)), dtype=bool)
    geometry = each_dim("stride", kernel), each_dim("padding", [0]), each_dim("dilation", [1])
    for index, tap, size, stride, padding, dilation in zip(at, in_kernel, sizes, *geometry, strict=True):
        if entry.args.get("transposed"):
            found, rest = np.divmod(index[:, None] + padding - tap * dilation, stride)
            meets &= rest == 0
        else:
            found = index[:, None] * stride - padding + tap * dilation
        meets &= (found >= 0) & (found < size)
        in_input.append(found)
    window, tap = np.nonzero(meets)
    return _Taps(window, tuple(index[tap] for index in in_kernel), tuple(found[meets] for found in in_input))


def convolution(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    source, weight, groups = entry.args["input"], entry.args["weight"], entry.args["groups"]
    batch, channels, *sizes = entry.outputs[0].shape
    width, per_group = source.shape[1] // groups, channels // groups

    def taps(positions: Sequence[Any]) -> _Taps:
        return _taps(entry, tuple(positions), weight.shape[2:], source.shape[2:])

    # The channels of a group read the same input, and the items of a batch the same weights.
    item, group, *places = distinct_indices((at[0], at[1] // per_group, *at[2:]), (batch, groups, *sizes))
    met = taps(places)
    yield Read(source, (item[met.window], Span(group[met.window] * width, width), *met.in_input))
    channel, *places = distinct_indices(at[1:], (channels, *sizes))
    met = taps(places)
    channel = channel[met.window]
    if entry.args["transposed"]:
        yield Read(weight, (Span(channel // per_group * width, width), channel % per_group, *met.in_kernel))
    else:
        yield Read(weight, (channel, Span(0, width), *met.in_kernel))
    yield from (Read(bias, (at[1],)) for bias in present(entry, "bias"))


def max_pool(entry: Entry, output: int, at: Indices) -> list[Read]:
    source, count = entry.args["self"], 3 if "3d" in entry.name else 2
    kernel = entry.args["kernel_size"]
    met = _taps(entry, at[-count:], kernel * count if len(kernel) == 1 else kernel, source.shape[-count:])
    return [Read(source, (*(index[met.window] for index in at[:-count]), *met.in_input))]


def linear_map(entry: Entry, output: int, at: Indices) -> list[Read]:
    """The operation's own backward says what it read, and with which weights. That holds only if it is linear."""
    operands = list(entry.operands)
    for operand in (*operands, *entry.outputs):
        within_limit(operand.layout.numel)
    op = getattr(torch.ops.aten, _SAME_WINDOWS[entry.name]) if entry.name in _SAME_WINDOWS else entry.info.op
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        stand_ins = {each: torch.zeros(each.shape, dtype=torch.float64, requires_grad=True) for each in operands}

        def given(value: Any) -> Any:
            if isinstance(value, list):
                return [given(item) for item in value]
            return stand_ins[value] if isinstance(value, Operand) else value

        first, *rest = entry.args
        try:
            result = op(given(entry.args[first]), **{name: given(entry.args[name]) for name in rest})
            seed = np.zeros(result.shape)
            # Unequal seeds keep weights of opposite signs from cancelling.
            seed[at] = np.sqrt(np.arange(1, at[0].size + 1)) if at else 1
            slopes = torch.autograd.grad(result, list(stand_ins.values()), torch.from_numpy(seed))
        except RuntimeError as error:
            raise NotFollowed(f"torch would not run {entry.info.name} again to show what it reads.") from error
    reads = []
    for operand, slope in zip(operands, (slope.numpy() for slope in slopes), strict=True):
        if slope.any():
            reads.append(Read(operand, np.nonzero(slope) if slope.ndim else (), weights=slope[slope != 0]))
    return reads

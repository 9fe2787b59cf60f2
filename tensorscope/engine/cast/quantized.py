"""Recognize weights that are quantized already, by the names and shapes of the tensors beside them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from tensorscope.engine.arrays import Array, dtype_name

_SCALE_ENDINGS = ("_scale_inv", "_scale")
_SCALE_SIBLINGS = ("scale_weight", "scale")
_OFFSET_ENDING = "_zero_point"
_EXTRA_ENDINGS = ("_scale_2", "_global_scale", "_shape", "_g_idx")
_EXTRA_SIBLINGS = ("input_scale", "scale_input", "input_global_scale")
_BITSANDBYTES = ("SCB", "weight.absmax", "weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map")
_PACKED_LAYOUTS = {
    # What the codes' name ends in, and what that ending is replaced by in the names of their scales.
    "qweight": ("scales", "qzeros", "g_idx"),  # GPTQ and AWQ
    "blocks": ("scales",),  # gpt-oss
    "weight_packed": ("weight_scale",),  # compressed-tensors
    "weight": ("scales", "biases", *_BITSANDBYTES),  # MLX and bitsandbytes
}


@dataclass(frozen=True)
class Scales:
    """A grid of multipliers, each for one tile of the codes."""

    name: str
    grid: torch.Tensor
    tile: tuple[int, ...]

    def over(self, region: tuple[slice, ...]) -> torch.Tensor:
        """The multiplier of each element in a region of the codes."""
        spans = list(zip(region, self.tile, strict=True))
        grid = self.grid[tuple(slice(span.start // size, -(-span.stop // size)) for span, size in spans)].cpu()
        # The MX formats keep their powers of two in plain bytes.
        grid = (grid.view(torch.float8_e8m0fnu) if grid.dtype == torch.uint8 else grid).float()
        for dim, (span, size) in reversed(list(enumerate(spans))):
            if grid.shape[dim] > 1:
                tiles = torch.arange(span.start, span.stop, device="cpu") // size
                grid = grid.index_select(dim, tiles - tiles[0])
        return grid


@dataclass
class Quantized:
    """What is quantized among some tensors, by their names."""

    scales: dict[str, Scales] = field(default_factory=dict)
    """Codes that become weights when they are multiplied."""
    codes: set[str] = field(default_factory=set)
    """Codes in a layout that we do not decode."""
    companions: set[str] = field(default_factory=set)
    """Scales, offsets and the like, which are no weights themselves."""


def find_quantized(tensors: Mapping[str, Array]) -> Quantized:
    found = Quantized()
    for name, codes in tensors.items():
        dtype = dtype_name(codes)
        if not dtype.startswith(("float8", "float4", "int", "uint")):
            continue
        stem = name.removesuffix("_packed")
        scale_names = _beside(stem, _SCALE_ENDINGS, _SCALE_SIBLINGS, tensors)
        others = _beside(stem, (_OFFSET_ENDING,), (), tensors) + [
            other
            for ending, replacements in _PACKED_LAYOUTS.items()
            for replacement in replacements
            if name.endswith(ending) and (other := name.removesuffix(ending) + replacement) in tensors
        ]
        if not (scale_names or others):
            continue
        one_to_a_byte = dtype.startswith("float8") or dtype == "int8"
        if one_to_a_byte and not others and (scales := _fit(codes, scale_names[0], tensors[scale_names[0]])):
            found.scales[name] = scales
        else:
            found.codes.add(name)
        found.companions.update(scale_names, others, _beside(stem, _EXTRA_ENDINGS, _EXTRA_SIBLINGS, tensors))
    return found


def _beside(name: str, endings: tuple[str, ...], siblings: tuple[str, ...], tensors: Mapping[str, Array]) -> list[str]:
    """The tensors called `name` with one of the endings, and the siblings of a layer's `weight`."""
    names = [name + ending for ending in endings]
    if name.rpartition(".")[2] == "weight":
        names += [name.removesuffix("weight") + sibling for sibling in siblings]
    return [other for other in names if other in tensors]


def _fit(codes: Array, name: str, grid: Array) -> Scales | None:
    """None if the shape of the scales does not say which codes each one is for."""
    if (
        not isinstance(grid, torch.Tensor)
        or grid.is_meta
        or not (grid.is_floating_point() or grid.dtype == torch.uint8)
    ):
        return None
    shape = () if grid.numel() == 1 else tuple(grid.shape)
    if len(shape) > codes.ndim or not codes.ndim or 0 in shape:
        return None
    # Missing dims are the last ones, so a vector of scales has one for each row.
    tile = [_tile(size, count) for size, count in zip(codes.shape, (*shape, *[1] * codes.ndim), strict=False)]
    if not all(tile) or (0 < len(shape) < codes.ndim and shape != tuple(codes.shape[: len(shape)])):
        return None
    return Scales(name, grid.detach().reshape(*shape, *[1] * (codes.ndim - len(shape))), tuple(tile))


def _tile(size: int, count: int) -> int:
    """How many of `size` codes share each of `count` scales, or 0. Only a power of two may leave a short last tile."""
    least = max(1, -(-size // count))
    power_of_two = 1 << (least - 1).bit_length()
    if -(-size // power_of_two) == count:
        return power_of_two
    return 0 if size % count else least

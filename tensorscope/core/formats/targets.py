"""What a tensor is cast to: a format, and which values share a scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tensorscope.core.errors import InputError
from tensorscope.core.formats.blocks import INT4, BlockFormat, ElementFormat, ScaleRule, find_any_format
from tensorscope.core.formats.table import FLOAT32, ComplexFormat, IntFormat, RealFormat
from tensorscope.core.text.names import clip, fold

LARGEST_GROUP = 65_536
TargetFormat = RealFormat | BlockFormat


class Whole(StrEnum):
    TENSOR = "tensor"
    ROW = "row"
    """A run along the last dim. In a linear layer's weight, that is an output channel."""


Group = Whole | int
"""The values that share a scale: a whole tensor or row, or so many neighbours in a row."""


@dataclass(frozen=True)
class Target:
    fmt: TargetFormat
    asked: Group | None = None
    """What the user wants to share a scale. Of the block formats only int4 listens: the others are standards."""

    @property
    def name(self) -> str:
        return self.fmt.name

    @property
    def is_block(self) -> bool:
        return isinstance(self.fmt, BlockFormat)

    @property
    def has_scales(self) -> bool:
        """Whether scales were asked for, or belong to the format."""
        return bool(self.asked) or self.is_block

    @property
    def element(self) -> ElementFormat:
        return self.fmt.element if isinstance(self.fmt, BlockFormat) else self.fmt

    @property
    def rule(self) -> ScaleRule:
        return self.fmt.rule if isinstance(self.fmt, BlockFormat) else ScaleRule.ABSMAX

    @property
    def group(self) -> Group:
        if not isinstance(self.fmt, BlockFormat):
            return self.asked or Whole.TENSOR
        return self.asked if self.asked and self.fmt is INT4 else self.fmt.size

    @property
    def judged_scaled(self) -> bool:
        """Whether the scaled cast is the one that counts. Unscaled, weights all vanish in an integer or in 4 bits."""
        return self.has_scales or isinstance(self.fmt, IntFormat) or self.element.bits < 8

    def bytes_for(self, rows: Mapping[int, int], tensors: int) -> int:
        """`rows` counts rows by their length. The scales are included."""
        element = self.element
        # tf32 is stored as float32, and anything under a byte is packed.
        bits = element.bits if element.bits < 8 else 1 << (element.bits - 1).bit_length()
        nbytes = -(-bits * sum(length * count for length, count in rows.items()) // 8)
        if not nbytes or not self.has_scales:
            return nbytes
        if isinstance(self.group, int):
            scales = sum(math.ceil(length / self.group) * count for length, count in rows.items())
        else:
            scales = sum(rows.values()) if self.group is Whole.ROW else tensors
        tensor_scales = tensors if self.rule is ScaleRule.TWO_LEVEL else 0
        return nbytes + scales * self.rule.scale_format.itemsize + tensor_scales * FLOAT32.itemsize


def find_target(name: str, asked: Group | None = None) -> Target:
    fmt = find_any_format(name)
    if isinstance(fmt, ComplexFormat):
        raise InputError(f"{fmt.name} is cast part by part; choose {fmt.part.name}")
    return Target(fmt, asked)


def parse_group(text: str) -> Group:
    word = fold(text).removeprefix("per") if not text.strip().startswith("-") else text
    if word in ("tensor", "row", "channel"):
        return Whole.TENSOR if word == "tensor" else Whole.ROW
    if word.isdecimal() and len(word) < 10 and 1 <= int(word) <= LARGEST_GROUP:
        return int(word)
    raise InputError(f"scale: {clip(text)!r} is not tensor, channel or a number of values from 1 to {LARGEST_GROUP:,}")

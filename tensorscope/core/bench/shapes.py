"""Matmul shapes: as people type them, and the presets."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip, pick
from tensorscope.core.text.quantities import parse_count

LONGEST_SIDE = 2**31 - 1
MOST_SHAPES = 64
_LONGEST_TEXT = 4096
_EXAMPLES = "1024, MxKxN as in 96x160x224, BxMxKxN for a batch, or 64..2048"


@dataclass(frozen=True, order=True)
class Shape:
    """(m × k) @ (k × n), for each matrix of a batch."""

    m: int
    k: int
    n: int
    label: str = field(default="", compare=False)
    batch: int = 1

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.k * self.n

    @property
    def square(self) -> bool:
        return self.m == self.k == self.n and self.batch == 1

    def __str__(self) -> str:
        sides = f"{self.m}×{self.k}×{self.n}"
        return sides if self.batch == 1 else f"{self.batch}×{sides}"


def cube(side: int, label: str = "") -> Shape:
    return Shape(side, side, side, label)


@dataclass(frozen=True)
class Preset:
    name: str
    meaning: str
    on_cpu: Sequence[Shape]
    on_gpu: Sequence[Shape]


def _doubling(first: int, last: int) -> list[Shape]:
    sides = [first << step for step in range((last // first).bit_length())]
    return [cube(side) for side in dict.fromkeys([*sides, last])]


def _layer(tokens: int, width: int, qkv: int, hidden: int) -> list[Shape]:
    return [
        Shape(tokens, width, qkv, "q, k, v"),
        Shape(tokens, width, width, "attn out"),
        Shape(tokens, width, hidden, "MLP up"),
        Shape(tokens, hidden, width, "MLP down"),
        Shape(1, width, hidden, "1 token"),
    ]


def _around(side: int) -> list[Shape]:
    return [cube(side - 1, "odd"), cube(side, "aligned"), cube(side + 1, "odd")]


LECTURE_SHAPE = Shape(16384, 32768, 8192)
_VOCABULARIES = [Shape(8192, 768, 50257, "GPT-2 logits"), Shape(8192, 768, 50304, "padded logits")]
PRESETS = (
    Preset("square", "a sweep of squares", _doubling(32, 2048), _doubling(128, 16384)),
    Preset("lecture", "the product timed in CS336 lecture 2", [LECTURE_SHAPE], [LECTURE_SHAPE]),
    # A layer of GPT-2 small, and one of Llama 3 8B.
    Preset("transformer", "a transformer's layer", _layer(1024, 768, 2304, 3072), _layer(8192, 4096, 6144, 14336)),
    Preset("odd", "aligned against odd sizes", _around(256) + _around(1024), _around(4096) + _VOCABULARIES),
)


def parse_shapes(text: str) -> tuple[Shape | Preset, ...]:
    """Presets, sides, MxKxN, BxMxKxN and sweeps, with spaces between them. A comma inside a number groups thousands."""
    if len(text) > _LONGEST_TEXT:
        raise InputError(f"shape: over {_LONGEST_TEXT:,} characters")
    tight = re.sub(r"(?<=\d) ?([x×*]|\.\.) ?(?=\d)", r"\1", " ".join(text.lower().split()))
    found = [one for word in re.split(r",? |;|,(?!\d{3}(?!\d))", tight) if word for one in _parse_word(word)]
    if not found:
        raise InputError(f"shape: none given; write it like {_EXAMPLES}")
    if len(found) > MOST_SHAPES:
        raise InputError(f"shape: {len(found)} given, but a run takes at most {MOST_SHAPES}")
    return tuple(found)


def _parse_word(word: str) -> Sequence[Shape | Preset]:
    if word.isalpha():
        return [pick(word, {preset.name: preset for preset in PRESETS}, "shape preset")]
    sweep = ".." in word
    parts = word.split("..") if sweep else re.split("[x×*]", word)
    if len(parts) not in ((2,) if sweep else (1, 3, 4)) or not all(parts):
        raise InputError(f"shape: cannot read {clip(word)!r}; write it like {_EXAMPLES}")
    sides = [parse_count(part, "shape") for part in parts]
    if max(sides) > LONGEST_SIDE:
        raise InputError(f"shape: a side of {clip(word)!r} is over {LONGEST_SIDE:,}")
    if sweep:
        return _doubling(min(sides), max(sides))
    if len(sides) == 1:
        return [cube(sides[0])]
    *batch, m, k, n = sides
    return [Shape(m, k, n, batch=math.prod(batch))]

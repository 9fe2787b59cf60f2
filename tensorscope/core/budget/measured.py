"""A model that has no formula, and the measurements that stand in for one.

Nothing here runs torch. `measurement_of` raises `NotMeasured` for what it does not know, and the caller then asks an
engine, hands the result to `remember` and tries again.
"""

import json
from contextlib import suppress
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tensorscope import __version__
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.bugs import state_folder
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import read_json, write_text

_FORMAT = 2
WINDOW_NEEDS_FLASH = "The sliding window is counted as FlashAttention runs it. SDPA saves no FLOPs, and keeps a mask."


@dataclass(frozen=True)
class MeasuredModel:
    name: str
    config: str
    """What transformers builds it from, as JSON."""
    context: int | None
    """The longest sequence, if the config says."""


@dataclass(frozen=True)
class Variant:
    """All that a measurement depends on. The batch, checkpointing, the loss and the sharding are worked out from it."""

    config: str
    seq: int
    weight_bytes: int
    compute_bytes: int
    fused_attention: bool
    lora: int
    adapters_copy_input: bool


class MeasuredStage(NamedTuple):
    """A `ForwardStage` for any batch. Its bytes have a fixed part, and a part for each sequence."""

    parameters: int
    saved: int
    saved_each: int
    scratch: int
    scratch_each: int


class MeasuredBlock(NamedTuple):
    stages: tuple[MeasuredStage, ...]
    repeats: int
    weights: int
    input_each: int
    """For a layer, the bytes of its input for each sequence. Otherwise 0."""
    forward_flops: int


class MeasuredPasses(NamedTuple):
    """One forward and backward pass. FLOPs are those of one sequence."""

    blocks: tuple[MeasuredBlock, ...]
    components: dict[str, tuple[int, int]]
    """The parameters and the forward FLOPs of each."""
    backward_flops: int
    trained: int
    active_parameters: int
    largest_tensor: int
    dim: int
    vocabulary: int
    experts: int
    shares_keys: bool
    model_class: str
    version: str
    """Of transformers."""
    notes: tuple[str, ...]


class NotMeasured(Exception):
    def __init__(self, name: str, variant: Variant) -> None:
        super().__init__(name)
        self.name, self.variant = name, variant


_known: dict[Variant, MeasuredPasses] = {}


def measurement_of(model: MeasuredModel, recipe: Recipe) -> MeasuredPasses:
    sizes, fused = recipe.sizes, recipe.attention == "fused"
    variant = Variant(
        model.config, recipe.seq, sizes.weight, sizes.compute, fused, recipe.lora, recipe.adapters_copy_input
    )
    if variant not in _known:
        try:
            blocks, *rest = read_json(_file_for(variant))
            blocks = [MeasuredBlock(tuple(MeasuredStage(*row) for row in rows), *facts) for rows, *facts in blocks]
            _known[variant] = MeasuredPasses(tuple(blocks), *rest)
        except (InputError, TypeError, ValueError):
            raise NotMeasured(model.name, variant) from None
    return _known[variant]


def remember(variant: Variant, passes: MeasuredPasses) -> None:
    _known[variant] = passes
    path = _file_for(variant)
    # A folder that cannot be written costs only the time to measure again.
    with suppress(OSError, InputError):
        state_folder().mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        write_text(path, json.dumps(passes))


def _file_for(variant: Variant) -> Path:
    from hashlib import sha256

    key = json.dumps([_FORMAT, __version__, _library_versions(), astuple(variant)])
    return state_folder() / "measured" / f"{sha256(key.encode()).hexdigest()[:32]}.json"


@cache
def _library_versions() -> list[str]:
    from importlib.metadata import distributions

    return [found.version for name in ("torch", "transformers") for found in distributions(name=name)]

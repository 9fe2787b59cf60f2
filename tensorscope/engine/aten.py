"""What kind of thing each ATen operation does to memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from tensorscope.engine.observe import torch_private
from tensorscope.engine.observe.torch_private import Op

# These fill their result with elements of their first argument, cast at most.
_MOVES = {
    "_to_copy", "_unsafe_index", "cat", "channel_shuffle", "clone", "constant_pad_nd", "diag_embed", "embedding",
    "flip", "gather", "im2col", "index", "index_select", "masked_select", "pixel_shuffle", "pixel_unshuffle",
    "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "repeat", "replication_pad1d", "replication_pad2d",
    "replication_pad3d", "roll", "rot90", "stack", "take",
}  # fmt: skip
# Batch norm updates its statistics, and its schema does not say so.
_UNDECLARED_WRITES = {"native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"}


@dataclass(frozen=True, slots=True)
class OpFacts:
    name: str
    arguments: tuple[str, ...]
    moves: bool
    """The result is new memory, filled from the first argument."""
    writes: tuple[str, ...]
    """The arguments whose elements are written. `t_` and `resize_` write none: they change the layout."""
    relayouts: bool
    composite: bool


@cache
def facts(op: Op) -> OpFacts:
    name = torch_private.op_name(op)
    relayouts = torch.Tag.inplace_view in op.tags
    writes = ["running_mean", "running_var"] if name in _UNDECLARED_WRITES else torch_private.declared_writes(op)
    return OpFacts(
        name=name,
        arguments=tuple(torch_private.argument_names(op)),
        moves=name in _MOVES or ("view_copy" in map(_tag_name, op.tags) and name != "lift_fresh_copy"),
        writes=() if relayouts else tuple(writes),
        relayouts=relayouts,
        composite=torch_private.is_composite(op),
    )


def _tag_name(tag: object) -> str:
    return str(tag).rpartition(".")[2]


def tensors_in(value: object) -> Iterator[torch.Tensor]:
    """The tensors in an argument or a result."""
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def written(op: OpFacts, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    if not op.writes:
        return []
    given = dict(zip(op.arguments, args, strict=False), **kwargs)
    if op.name in _UNDECLARED_WRITES and not given.get("training"):
        return []
    return list(tensors_in([given.get(name) for name in op.writes]))

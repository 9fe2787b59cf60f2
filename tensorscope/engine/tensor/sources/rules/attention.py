"""Rules for attention, which torch runs as one operation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed, Span, positions, slots_in_order, within_limit
from tensorscope.engine.tensor.sources.rules.base import Read, all_of, broadcast, chosen, only_first_output, present
from tensorscope.engine.tensor.sources.tape import Entry, Operand
from tensorscope.engine.tensor.state.storage import Ints

_ALIGNS_CAUSAL_MASK_RIGHT = "_scaled_dot_product_flash_attention"


def _head_of(operand: Operand, head: Indices, batch: tuple[int, ...]) -> Indices:
    """Several query heads may share one head of keys and values."""
    return tuple(index * size // count for index, size, count in zip(head, operand.shape, batch, strict=False))


def visible_keys(entry: Entry, head: Indices, queries: Ints) -> tuple[NDArray[np.bool_], list[Read], NDArray[Any]]:
    """For some queries of one head: the keys that each sees, its reads of the mask, and what that adds to a score."""
    count, length = entry.args["key"].shape[-2], entry.args["query"].shape[-2]
    within_limit(queries.size * count)
    visible, added = np.ones((queries.size, count), dtype=bool), np.zeros((queries.size, count))
    if entry.args.get("is_causal"):
        visible = np.arange(count) <= queries[:, None] + (count - length) * (entry.name == _ALIGNS_CAUSAL_MASK_RIGHT)
    reads = []
    for mask in present(entry, "attn_mask", "attn_bias"):
        rows, keys = np.nonzero(visible)
        reads.append(broadcast(mask, (*head, queries[rows], keys), selects=True))
        added[visible] = mask.numbers(slots_in_order(mask.layout, reads[0].picks))
    return visible & (added != -np.inf), reads, added


def attention(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """One query, the keys that it sees, and one column of their values."""
    only_first_output(entry, output)
    query, key, value = (entry.args[name] for name in ("query", "key", "value"))
    batch, features = entry.outputs[0].shape[:-2], Span(0, query.shape[-1])
    heads = np.broadcast_to(positions(at[:-2], batch), at[-1].shape)
    for number in np.unique(heads):
        *own, rows, columns = chosen(at, heads == number)
        head = tuple(index[:1] for index in own)
        queries, row_numbers = np.unique(rows, return_inverse=True)
        visible, mask_reads, _ = visible_keys(entry, head, queries)
        wanted = np.zeros((queries.size, value.shape[-1]), dtype=np.float32)
        wanted[row_numbers, columns] = 1
        yield Read(query, (*_head_of(query, head, batch), queries, features))
        yield Read(key, (*_head_of(key, head, batch), np.flatnonzero(visible.any(axis=0)), features))
        yield Read(value, (*_head_of(value, head, batch), *np.nonzero(visible.T @ wanted)))
        yield from mask_reads


def _unmasked(entry: Entry, output: int) -> None:
    only_first_output(entry, output)
    if present(entry, "mask"):
        raise NotFollowed(f"There is no rule for {entry.info.name} with a mask. With gradients on, torch avoids it.")


def multi_head(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """The inference kernel of nn.MultiheadAttention."""
    _unmasked(entry, output)
    args, (item, token, feature) = entry.args, at
    features = Span(0, args["embed_dim"])
    yield Read(args["query"], (item, token, features))
    yield from (Read(each, (item, Span(0, each.shape[1]), features)) for each in present(entry, "key", "value"))
    yield from map(all_of, present(entry, "qkv_weight", "qkv_bias"))
    yield from (Read(args["proj_weight"], (feature, features)), Read(args["proj_bias"], (feature,)))


def encoder_layer(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """The inference kernel of nn.TransformerEncoderLayer. Only its last part works on one feature at a time."""
    _unmasked(entry, output)
    source, (item, _, feature) = entry.args["src"], at
    last = present(
        entry, *(("ffn_weight_2", "ffn_bias_2") if entry.args["norm_first"] else ("norm_weight_2", "norm_bias_2"))
    )
    for operand in entry.operands:
        first = item if operand is source else feature if operand in last else Span(0, operand.shape[0])
        yield Read(operand, (first, *(Span(0, size) for size in operand.shape[1:])))

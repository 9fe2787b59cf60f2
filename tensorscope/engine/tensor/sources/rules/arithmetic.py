"""Rules that follow from shapes alone: elementwise work, reductions, products, norms and losses."""

from collections.abc import Iterator

import numpy as np

from tensorscope.engine.tensor.sources.picks import Indices, NotFollowed, Span, positions, whole, within_limit
from tensorscope.engine.tensor.sources.rules.base import Read, all_of, broadcast, chosen, only_first_output, present
from tensorscope.engine.tensor.sources.tape import Entry

NO_REDUCTION, MEAN, SUM = range(3)
"""The values of a loss's `reduction` argument."""
_LAST_DIM_BY_DEFAULT = ("kthvalue", "mode", "multinomial", "sort", "topk")


def constant(entry: Entry, output: int, at: Indices) -> list[Read]:
    return []


def unwritten(entry: Entry, output: int, at: Indices) -> list[Read]:
    raise NotFollowed(f"It uses memory from {entry.name}, and no operation of torch's was seen to fill that.")


def elementwise(entry: Entry, output: int, at: Indices) -> list[Read]:
    return [broadcast(operand, at) for operand in entry.operands]


def overwrite(entry: Entry, output: int, at: Indices) -> list[Read]:
    """`copy_` lets its source have more dims than its target, if they are of size 1."""
    sources = list(entry.operands)[1:]
    return [broadcast(source, (*[np.zeros(1, dtype=np.int64)] * len(source.shape), *at)) for source in sources]


def gated(entry: Entry, output: int, at: Indices) -> list[Read]:
    source = entry.args["self"]
    dim = entry.args.get("dim", -1) % len(at)
    return [Read(source, at), Read(source, (*at[:dim], at[dim] + source.shape[dim] // 2, *at[dim + 1 :]))]


def triangle(entry: Entry, output: int, at: Indices) -> list[Read]:
    above = at[-1] - at[-2] - entry.args.get("diagonal", 0)
    return [Read(entry.args["self"], chosen(at, above <= 0 if entry.name == "tril" else above >= 0))]


def _dims(entry: Entry, rank: int) -> set[int]:
    given = entry.args.get("dim", -1 if entry.name in _LAST_DIM_BY_DEFAULT else None)
    if given is None or (given == [] and entry.name not in ("all", "any")):
        return set(range(rank))
    return {dim % rank for dim in (given if isinstance(given, list) else [given]) if rank}


def reduction(entry: Entry, output: int, at: Indices) -> list[Read]:
    if "other" in entry.args:
        return elementwise(entry, output, at)
    source = entry.args["self"]
    dims = _dims(entry, len(source.shape))
    kept = (index for dim, index in enumerate(at) if len(at) < len(source.shape) or dim not in dims)
    return [Read(source, tuple(Span(0, size) if dim in dims else next(kept) for dim, size in enumerate(source.shape)))]


def along_dim(entry: Entry, output: int, at: Indices) -> list[Read]:
    source = entry.args["self"]
    dims = _dims(entry, len(at))
    return [Read(source, tuple(Span(0, size) if dim in dims else at[dim] for dim, size in enumerate(source.shape)))]


def scan(entry: Entry, output: int, at: Indices) -> list[Read]:
    source = entry.args["self"]
    if not at:
        return [all_of(source)]
    dim = entry.args["dim"] % len(at)
    # The element furthest along each line of the scan needs all that the others on that line do.
    lines = positions((*at[:dim], 0 * at[dim], *at[dim + 1 :]), source.shape)
    furthest_first = np.argsort(-at[dim], kind="stable")
    ends = furthest_first[np.unique(lines[furthest_first], return_index=True)[1]]
    lengths = at[dim][ends] + 1
    within_limit(int(lengths.sum()))
    picks = [np.repeat(index[ends], lengths) for index in at]
    picks[dim] = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return [Read(source, tuple(picks))]


def product(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    """A row of the left side, a column of the right side, and then whatever is added."""
    *added, left, right = entry.operands
    inner = Span(0, left.shape[-1])
    batch = whole(left.shape[:1]) if entry.name == "addbmm" else at[:-2]
    if len(right.shape) == 1:
        yield from (Read(left, (*at, inner)), Read(right, (inner,)))
    else:
        yield from (Read(left, (*batch, at[-2], inner)), Read(right, (*batch, inner, at[-1])))
    if added and entry.args.get("beta", 1) != 0:
        yield broadcast(added[0], at)


def layer_norm(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    source, count = entry.args["input"], len(entry.args["normalized_shape"])
    yield Read(source, (*at[:-count], *whole(source.shape[-count:])))
    yield from (Read(operand, at[-count:]) for operand in present(entry, "weight", "bias") if output == 0)


def group_norm(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    only_first_output(entry, output)
    source = entry.args["input"]
    width = source.shape[1] // entry.args["group"]
    yield Read(source, (at[0], Span(at[1] // width * width, width), *whole(source.shape[2:])))
    yield from (Read(operand, (at[1],)) for operand in present(entry, "weight", "bias"))


def batch_norm(entry: Entry, output: int, at: Indices) -> Iterator[Read]:
    only_first_output(entry, output)
    source, training = entry.args["input"], entry.args.get("training")
    yield Read(source, (Span(0, source.shape[0]), at[1], *whole(source.shape[2:])) if training else at)
    statistics = () if training else ("running_mean", "running_var")
    yield from (Read(operand, (at[1],)) for operand in present(entry, "weight", "bias", *statistics))


def elementwise_loss(entry: Entry, output: int, at: Indices) -> list[Read]:
    if entry.args.get("reduction", MEAN) == NO_REDUCTION:
        return elementwise(entry, output, at)
    return [all_of(operand) for operand in entry.operands]

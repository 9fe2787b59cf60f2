"""Cast the workspace's tensors, and read one block of them."""

import math

import numpy as np
import torch

from tensorscope.core.errors import InputError
from tensorscope.core.formats.blocks import BLOCK_FORMATS
from tensorscope.core.formats.targets import find_target
from tensorscope.core.text.names import clip
from tensorscope.engine.arrays import Array
from tensorscope.engine.cast import source as sources
from tensorscope.engine.cast.measure import measure, one_thread
from tensorscope.engine.cast.quantized import find_quantized
from tensorscope.engine.cast.source import ChunkReader, NoValues, Region
from tensorscope.engine.router import Context, Handlers
from tensorscope.protocol.cast import CastReport, CastWorkspace, ReadBlock, RowPart

_PART = math.lcm(*(fmt.size for fmt in BLOCK_FORMATS))
MOST_READ_FOR_ABSMAX = 1 << 26


def cast_workspace(request: CastWorkspace, context: Context) -> CastReport:
    tensors = _tensors(context, request.name)
    names = None if request.name is None else tensors.keys() & {request.name}
    targets = [find_target(name, request.scale) for name in request.dtypes]
    return measure(tensors, targets, context.progress, names, request.most_values)


@one_thread()
def read_block(request: ReadBlock, context: Context) -> RowPart:
    tensors, name = _tensors(context, request.name), request.name
    if name not in tensors:
        raise InputError(f"There is no tensor named {clip(name)!r}.")
    try:
        return _row_part(tensors, name, request.index)
    except sources.READ_FAILURES as error:
        raise InputError(f"{clip(name)} {sources.why_unread(error)}.") from None


def _tensors(context: Context, name: str | None) -> dict[str, Array]:
    """All of them, since any may hold the scales of another. The one that is named may be a result without a name."""
    named = None if name is None else context.workspace.tensor(name)
    return context.workspace.tensors() | ({} if name is None or named is None else {name: named})


def _row_part(tensors: dict[str, Array], name: str, index: tuple[int, ...] | None) -> RowPart:
    array, quantized = tensors[name], find_quantized(tensors)
    if name in quantized.codes:
        raise NoValues("holds quantized codes, not weights")
    if isinstance(array, torch.Tensor) and (array.is_nested or array.layout != torch.strided):
        raise NoValues("is not dense, so it has no blocks")
    if sources.values_per_element(array) > 1:
        raise NoValues("has two values in each element, so it has no blocks")
    data, scales = sources.readable(array), quantized.scales.get(name)
    if not sources.value_count(data):
        raise NoValues("is empty")
    whole = ChunkReader(data, 1, None, scales)
    absmax, largest_at = _largest(whole) if whole.values <= MOST_READ_FOR_ABSMAX else (None, (0,) * data.ndim)
    index = largest_at if index is None else index or (0,)
    if len(index) != data.ndim or any(at >= size for at, size in zip(index, data.shape, strict=True)):
        raise NoValues(f"has the shape {tuple(array.shape)}, so it has no element {clip(str(list(index)))}")
    start = index[-1] - index[-1] % _PART
    region = (*(slice(at, at + 1) for at in index[:-1]), slice(start, min(start + _PART, data.shape[-1])))
    values = whole.read(region, torch.float64)[0].tolist()
    return RowPart(tuple(values), index, start, absmax, scales.name if scales else None)


def _largest(source: ChunkReader) -> tuple[float, tuple[int, ...]]:
    """The largest finite magnitude, and its index."""

    def largest_in(region: Region) -> tuple[float, tuple[int, ...]]:
        sizes = source.read(region, source.exact_dtype).nan_to_num_(0, 0, 0).abs_().numpy()
        place = int(sizes.argmax())
        within = np.unravel_index(place, [span.stop - span.start for span in region])
        return float(sizes.flat[place]), tuple(span.start + int(at) for span, at in zip(region, within, strict=True))

    return max(map(largest_in, source.regions()), key=lambda found: found[0])


HANDLERS: Handlers = {CastWorkspace: cast_workspace, ReadBlock: read_block}

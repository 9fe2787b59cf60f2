"""The folders that torch.distributed.checkpoint writes.

`.metadata` is a pickle that lists each tensor's chunks, and where they lie in the ranks' files. Each chunk is a whole
torch.save archive. A tensor that was saved in one chunk is used where it lies, and one in several is joined in memory.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import torch

from tensorscope.core.text.names import clip
from tensorscope.engine.files import checkpoint
from tensorscope.engine.files.memory import Archive, Opening, Region, Unreadable, check_room_for
from tensorscope.engine.files.naming import Named
from tensorscope.engine.files.pickles import Pickled, Reader
from tensorscope.engine.files.rebuild import torch_constant

METADATA = ".metadata"
LARGEST_METADATA = 100_000_000
_MERGE = "merge it with `python -m torch.distributed.checkpoint.format_utils dcp_to_torch`"
Sizes = tuple[int, ...]


def read_distributed(folder: Path, opening: Opening) -> Iterator[Named]:
    if (folder / METADATA).stat().st_size > LARGEST_METADATA:
        raise Unreadable(f"has over {LARGEST_METADATA // 10**6} MB of {METADATA}, which is the limit; {_MERGE}")
    with (folder / METADATA).open("rb") as file:
        opening.watch(file)
        metadata = Reader(file).next().state
    entries = {name: entry.state or {} for name, entry in metadata["state_dict_metadata"].items()}
    places = {
        (key.state["fqn"], _sizes(key.state.get("offset"))): at.state for key, at in metadata["storage_data"].items()
    }
    split = [entry for entry in entries.values() if len(entry.get("chunks", ())) > 1]
    joined_bytes = sum(math.prod(_sizes(entry["size"])) * _dtype(entry).itemsize for entry in split)
    check_room_for(joined_bytes, "has tensors in several shards that add up to", _MERGE)

    with ExitStack() as stack:

        @cache
        def rank_file(name: str) -> Region:
            if Path(name).name != name or not (folder / name).is_file():
                raise Unreadable(f"is incomplete: its file {clip(name)} is missing")
            file = stack.enter_context((folder / name).open("rb"))
            return Region(file, opening.bytes_of(file))

        def read(name: str, offsets: Sizes) -> list[Named]:
            place = places[name, offsets]
            if place.get("transform_descriptors"):
                raise Unreadable(f"was saved compressed or encrypted, which is not read; {_MERGE}")
            region = rank_file(place["relative_path"]).within(place["offset"], place["length"], place["relative_path"])
            if bytes(region.data[:2]) != b"PK":
                raise Unreadable(f"is damaged, or its chunks are not in torch.save's format; {_MERGE}")
            return list(checkpoint.read_zipped(Archive(region), "", Opening(left_out=opening.left_out)))

        for name, entry in entries.items():
            if "chunks" in entry:
                yield name, _joined(name, entry, read)
            elif inside := read(name, ()):
                yield from ((f"{name}.{inner.lstrip('.')}", tensor) for inner, tensor in inside)
            else:
                opening.other_values.append(name)


def _joined(name: str, entry: dict[str, Any], read: Callable[[str, Sizes], list[Named]]) -> torch.Tensor:
    shape, dtype = _sizes(entry["size"]), _dtype(entry)
    boxes = {_sizes(chunk.state["offsets"]): _sizes(chunk.state["sizes"]) for chunk in entry["chunks"]}
    if sum(map(math.prod, boxes.values())) != math.prod(shape):
        raise Unreadable(f"is incomplete: the shards of {clip(name)} do not add up to its shape, {shape}")
    whole = None
    for offsets, sizes in boxes.items():
        if not math.prod(sizes):
            continue
        ((_, chunk),) = read(name, offsets)
        if not isinstance(chunk, torch.Tensor) or (chunk.shape, chunk.dtype) != (sizes, dtype):
            raise Unreadable(f"is damaged: a shard of {clip(name)} is not what {METADATA} says")
        if sizes == shape:
            return chunk
        target = whole = torch.zeros(shape, dtype=dtype, device="cpu") if whole is None else whole
        for dim, (start, length) in enumerate(zip(offsets, sizes, strict=True)):
            target = target.narrow(dim, start, length)
        target.copy_(chunk)
    return torch.empty(shape, dtype=dtype, device="cpu") if whole is None else whole


def _sizes(saved: Pickled | None) -> Sizes:
    """Of a pickled torch.Size."""
    return () if saved is None else tuple(saved.args[0] if isinstance(saved, Pickled) else saved)


def _dtype(entry: dict[str, Any]) -> torch.dtype:
    properties = entry["properties"].state
    dtype: torch.dtype = torch_constant(
        properties["dtype"] if isinstance(properties, dict) else properties[0], torch.dtype
    )
    return dtype

"""The files that torch.save writes: a zip archive since torch 1.6, and a run of pickles before."""

import io
from collections.abc import Iterator
from functools import cache
from typing import IO

import torch

from tensorscope.engine.arrays import Array
from tensorscope.engine.files.memory import Archive, Unreadable, part, tensor_over
from tensorscope.engine.files.naming import named_tensors
from tensorscope.engine.files.pickles import Reader, StorageRef
from tensorscope.engine.files.rebuild import Rebuilder, dtype_of


def read_zipped(archive: Archive, folder: str, stem: str) -> Iterator[tuple[str, Array]]:
    order = f"{folder}/byteorder"
    big_endian = order in archive.names and bytes(archive.read(order)) == b"big"

    @cache
    def storage(ref: StorageRef) -> torch.UntypedStorage:
        found = tensor_over(archive.read(f"{folder}/data/{ref.key}"), torch.uint8).untyped_storage()
        if big_endian:
            found.byteswap(dtype_of(ref))  # type: ignore[no-untyped-call]
        return found

    saved = Reader(io.BytesIO(archive.read(f"{folder}/data.pkl"))).next()
    return named_tensors(saved, stem, Rebuilder(storage, _embedded).build)


def read_old(file: IO[bytes], data: memoryview, stem: str) -> Iterator[tuple[str, Array]]:
    saved, storages = _parse_old(file, data)
    return named_tensors(saved, stem, Rebuilder(storages.__getitem__, _embedded).build)


def read_pickle(file: IO[bytes], stem: str) -> Iterator[tuple[str, Array]]:
    def storage(ref: StorageRef) -> torch.UntypedStorage:
        raise Unreadable("is only the pickle of a checkpoint; its elements are in other files")

    return named_tensors(Reader(file).next(), stem, Rebuilder(storage, _embedded).build)


def _parse_old(file: IO[bytes], data: memoryview) -> tuple[object, dict[StorageRef, torch.UntypedStorage]]:
    for _ in ("magic number", "version", "system"):
        Reader(file).next()
    reader = Reader(file)
    saved = reader.next()
    keys = Reader(file).next()
    storages, start = {}, file.tell()
    for key in keys:
        ref = reader.storages[key]
        # Each storage starts with its element count, which the pickle has already given.
        elements = part(data, start + 8, ref.numel * dtype_of(ref).itemsize, "a storage")
        storages[ref] = tensor_over(elements, torch.uint8).untyped_storage()
        start += 8 + len(elements)
    return saved, storages


def _embedded(data: bytes) -> torch.Tensor:
    """pickle.dump writes each storage as a whole file in the old format."""
    _, storages = _parse_old(io.BytesIO(data), memoryview(bytearray(data)))
    ((ref, storage),) = storages.items()
    return torch.empty(0, dtype=dtype_of(ref)).set_(storage)

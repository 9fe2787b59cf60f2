"""The files that torch.save writes: a zip archive since torch 1.6, and a run of pickles before."""

import io
from collections.abc import Iterator
from functools import cache
from typing import IO

import torch

from tensorscope.engine.files.memory import Archive, Opening, Unreadable, part, tensor_over
from tensorscope.engine.files.naming import Named, named_tensors
from tensorscope.engine.files.pickles import Reader, StorageRef
from tensorscope.engine.files.rebuild import Rebuilder, dtype_of

TRAILING = "it was written after the first object, and only the first is read"


def folder_in(archive: Archive) -> str | None:
    """The folder that holds the checkpoint, if the archive is one."""
    pickles = [name for name in archive.names if name.endswith("/data.pkl")]
    return min(pickles, key=len).removesuffix("/data.pkl") if pickles else None


def read_zipped(archive: Archive, stem: str, opening: Opening) -> Iterator[Named]:
    folder = folder_in(archive)
    if folder is None:
        raise Unreadable("is damaged: a part of it that torch.save should have written has no data.pkl")
    saved, rebuilder = _parse_record(archive, folder, "data")
    yield from named_tensors(saved, stem, rebuilder.build, opening)
    if f"{folder}/constants.pkl" in archive.names:
        # Freezing TorchScript turns the weights into constants, which its code calls c0, c1 and so on.
        saved, rebuilder = _parse_record(archive, folder, "constants")
        assert isinstance(saved, tuple)
        constants = {f"constants.c{number}": constant for number, constant in enumerate(saved)}
        yield from named_tensors(constants, stem, rebuilder.build, opening)


def _parse_record(archive: Archive, folder: str, record: str) -> tuple[object, Rebuilder]:
    order = f"{folder}/byteorder"
    big_endian = order in archive.names and bytes(archive.read(order)) == b"big"

    @cache
    def storage(ref: StorageRef) -> torch.UntypedStorage:
        found = tensor_over(archive.read(f"{folder}/{record}/{ref.key}"), torch.uint8).untyped_storage()
        if big_endian:
            found.byteswap(dtype_of(ref))  # type: ignore[no-untyped-call]
        return found

    return Reader(io.BytesIO(archive.read(f"{folder}/{record}.pkl"))).next(), Rebuilder(storage, _embedded)


def read_old(file: IO[bytes], data: memoryview, stem: str, opening: Opening) -> Iterator[Named]:
    file.seek(0)
    saved, storages, end = _parse_old(file, data)
    if end < len(data):
        opening.leave_out("the rest of the file", TRAILING)
    return named_tensors(saved, stem, Rebuilder(storages.__getitem__, _embedded).build, opening)


def read_pickle(file: IO[bytes], stem: str, opening: Opening) -> Iterator[Named]:
    def storage(ref: StorageRef) -> torch.UntypedStorage:
        raise Unreadable("is only the pickle of a checkpoint; its elements are in other files")

    saved = Reader(file).next()
    if file.read(1):
        opening.leave_out("the rest of the file", TRAILING)
    return named_tensors(saved, stem, Rebuilder(storage, _embedded).build, opening)


def _parse_old(file: IO[bytes], data: memoryview) -> tuple[object, dict[StorageRef, torch.UntypedStorage], int]:
    """What was saved, its storages, and where they end."""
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
    return saved, storages, start


def _embedded(data: bytes) -> torch.Tensor:
    """pickle.dump writes each storage as a whole file in the old format."""
    _, storages, _ = _parse_old(io.BytesIO(data), memoryview(bytearray(data)))
    ((ref, storage),) = storages.items()
    return torch.empty(0, dtype=dtype_of(ref)).set_(storage)

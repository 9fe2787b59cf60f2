"""A file's bytes as memory that can be written to while the file stays as it is."""

import mmap
import os
import struct
import sys
import zipfile
from typing import BinaryIO

import torch

# Linux otherwise sets memory aside for every page that could be written, and refuses a file larger than RAM.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_ZIP_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 24


class Unreadable(Exception):
    """The message completes a sentence that starts with the file's name."""


def map_privately(file: BinaryIO) -> memoryview:
    if sys.platform == "win32":
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return memoryview(mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE))


def part(data: memoryview, start: int, length: int, what: str) -> memoryview:
    if start < 0 or length < 0:
        raise Unreadable(f"is damaged: {what} has a negative size or position")
    if (missing := start + length - len(data)) > 0:
        raise Unreadable(f"is truncated: {what} needs {missing:,} more bytes")
    return data[start : start + length]


def tensor_over(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
    """A flat tensor whose storage is exactly these bytes."""
    return torch.frombuffer(data, dtype=dtype) if len(data) else torch.empty(0, dtype=dtype)


class Archive:
    """A zip file. Members that are stored as they are come back mapped."""

    def __init__(self, file: BinaryIO) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile:
            raise Unreadable("is truncated or damaged: the zip directory at its end is missing") from None
        self._file = file
        self._data = map_privately(file)
        self.names = self._zip.namelist()
        packed = sum(member.file_size for member in self._zip.infolist() if member.compress_type != zipfile.ZIP_STORED)
        if packed > _half_of_memory():
            raise Unreadable(f"unpacks to {packed:,} bytes, over half of this machine's memory; save it uncompressed")

    def read(self, name: str) -> memoryview:
        try:
            member = self._zip.getinfo(name)
        except KeyError:
            raise Unreadable(f"is damaged: its member {name} is missing") from None
        if member.flag_bits & 1:
            raise Unreadable("is encrypted")
        if member.compress_type != zipfile.ZIP_STORED:
            return self._unpack(member)
        # Through the map, each header would pull in the pages around it.
        self._file.seek(member.header_offset)
        mark, name_length, extra_length = _ZIP_HEADER.unpack(self._file.read(_ZIP_HEADER.size))
        if mark != b"PK\x03\x04":
            raise Unreadable(f"is damaged: its member {name} is not where the zip directory says")
        return part(self._data, self._file.tell() + name_length + extra_length, member.file_size, name)

    def _unpack(self, member: zipfile.ZipInfo) -> memoryview:
        data = bytearray()
        with self._zip.open(member) as stream:
            while chunk := stream.read(_CHUNK):
                data += chunk
        return memoryview(data)


def _half_of_memory() -> int:
    return sys.maxsize if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2

"""What the readers share: the files of one opening, parts of their bytes, and zip archives."""

import io
import os
import struct
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import torch

from tensorscope.core.filestamps import FileStamp
from tensorscope.core.layout.strides import Layout
from tensorscope.core.text.names import clip
from tensorscope.engine.files import mapping

_ZIP_HEADER = struct.Struct("<4s22xHH")
_CHUNK = 1 << 24


class Unreadable(Exception):
    """The message completes a sentence that starts with the file's name."""


@dataclass
class Opening:
    """One file, or all the files of one model, while they are being read."""

    files: dict[FileStamp, mapping.FileMap | None] = field(default_factory=dict)
    """Each with its map, unless it was read into memory."""
    left_out: dict[str, list[str]] = field(default_factory=dict)
    """Each reason, with the names of the data that it kept out."""
    other_values: list[str] = field(default_factory=list)
    """The top-level keys that hold no tensor, such as an epoch number."""
    _bytes_read: int = 0

    def bytes_of(self, file: BinaryIO) -> memoryview:
        stamp = self.watch(file)
        if self._bytes_read + stamp.size <= mapping.MOST_READ:
            self._bytes_read += stamp.size
            return mapping.read_whole(file, stamp.size) if stamp.size else memoryview(b"")
        self.files[stamp] = mapped = mapping.map_whole(file, stamp)
        return memoryview(mapped)

    def watch(self, file: BinaryIO) -> FileStamp:
        if (stamp := FileStamp.of(file.name)) is None:
            raise Unreadable("is no regular file")
        self.files[stamp] = None
        return stamp

    def leave_out(self, name: str | Path, why: str) -> None:
        """`why` follows the names in "Left out a and b: …"."""
        self.left_out.setdefault(why, []).append(clip(str(name)))


def part(data: memoryview, start: int, length: int, what: str) -> memoryview:
    if start < 0 or length < 0:
        raise Unreadable(f"is damaged: {what} has a negative size or position")
    if (missing := start + length - len(data)) > 0:
        raise Unreadable(f"is truncated: {what} needs {missing:,} more bytes")
    return data[start : start + length]


def tensor_over(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
    """A flat tensor whose storage is exactly these bytes."""
    return torch.frombuffer(data, dtype=dtype) if len(data) else torch.empty(0, dtype=dtype)


def strided_over(storage: torch.UntypedStorage, dtype: torch.dtype, layout: Layout) -> torch.Tensor:
    if layout.span.stop * dtype.itemsize > storage.nbytes():
        raise Unreadable(f"is damaged: a tensor of shape {layout.shape} reaches beyond its storage")
    return torch.empty(0, dtype=dtype).set_(storage, layout.offset, layout.shape, layout.stride)


def check_room_for(nbytes: int, needs: str, advice: str) -> None:
    """For data that cannot be mapped."""
    if nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        raise Unreadable(f"{needs} {nbytes:,} bytes, over half of this machine's memory; {advice}")


class Region(io.RawIOBase):
    """A stretch of an open file, both as a file of its own and as memory.

    Headers are read from the file, because through a map each would pull in the pages around it.
    """

    def __init__(self, file: BinaryIO, data: memoryview, start: int = 0) -> None:
        self.data = data
        self._file = file
        self._start = start
        self._position = 0

    def within(self, start: int, length: int, what: str) -> "Region":
        return Region(self._file, part(self.data, start, length, what), self._start + start)

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self.data))[whence]
        if position < 0:
            raise OSError("a position lies before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), len(self.data) - self._position)
        found = os.pread(self._file.fileno(), wanted, self._start + self._position) if wanted > 0 else b""
        buffer[: len(found)] = found
        self._position += len(found)
        return len(found)


class Archive:
    """A zip file. Members that are stored as they are come back without a copy."""

    def __init__(self, region: Region) -> None:
        try:
            self._zip = zipfile.ZipFile(region)
        except zipfile.BadZipFile:
            raise Unreadable("is truncated or damaged: the zip directory at its end is missing") from None
        self._region = region
        self.names = self._zip.namelist()
        members = self._zip.infolist()
        # zipfile would show the last of them, and say nothing of the others.
        if members and min(member.header_offset for member in members) > 0:
            raise Unreadable("holds several archives, one after another; save them as one dict or as separate files")
        packed = sum(member.file_size for member in members if member.compress_type != zipfile.ZIP_STORED)
        check_room_for(packed, "unpacks to", "save it uncompressed")

    def read(self, name: str) -> memoryview:
        member = self._member(name)
        return self.region(name).data if member.compress_type == zipfile.ZIP_STORED else self._unpack(member)

    def region(self, name: str) -> Region:
        """Of a member that is not compressed."""
        member = self._member(name)
        self._region.seek(member.header_offset)
        mark, name_length, extra_length = _ZIP_HEADER.unpack(self._region.read(_ZIP_HEADER.size))
        if mark != b"PK\x03\x04":
            raise Unreadable(f"is damaged: its member {name} is not where the zip directory says")
        return self._region.within(self._region.tell() + name_length + extra_length, member.file_size, name)

    def _member(self, name: str) -> zipfile.ZipInfo:
        try:
            member = self._zip.getinfo(name)
        except KeyError:
            raise Unreadable(f"is damaged: its member {name} is missing") from None
        if member.flag_bits & 1:
            raise Unreadable("is encrypted")
        return member

    def _unpack(self, member: zipfile.ZipInfo) -> memoryview:
        data = bytearray()
        with self._zip.open(member) as stream:
            while chunk := stream.read(_CHUNK):
                data += chunk
        return memoryview(data)

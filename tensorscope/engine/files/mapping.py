"""A file's bytes as memory that can be written to while the file stays as it is, and the other way round.

A modest file is read. A large one is mapped copy-on-write, and its memory then follows the file: saving over that file
would wipe the very tensors that are being saved. So a write from this process is steered into a new file of the same
name, and the mapping keeps the old one.
"""

import ctypes
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path
from typing import BinaryIO

from tensorscope.core.filestamps import FileStamp
from tensorscope.engine.files import access
from tensorscope.engine.files.access import Access

MOST_READ = 256_000_000
"""How many bytes one opening reads into memory, over all its files. The rest is mapped."""
# Linux otherwise sets memory aside for every page that could be written, and refuses a file larger than RAM.
_PRIVATE = mmap.MAP_PRIVATE | getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)
_MAP_FIXED = 0x10


class FileMap(mmap.mmap):
    """Lives as long as any tensor over it."""

    stamp: FileStamp

    @property
    def addresses(self) -> range:
        start = ctypes.addressof(ctypes.c_char.from_buffer(self))
        return range(start, start + len(self))

    def cover_lost_pages(self) -> None:
        """Put zeros where the file has been cut off, because reading there would end the process."""
        lost = self.addresses[-(-self.size() // mmap.PAGESIZE) * mmap.PAGESIZE :]
        if lost:
            place, flags = ctypes.c_void_p(lost.start), _PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
            protection = mmap.PROT_READ | mmap.PROT_WRITE
            ctypes.CDLL(None).mmap(place, ctypes.c_size_t(len(lost)), protection, flags, -1, ctypes.c_long(0))


live_maps: weakref.WeakSet[FileMap] = weakref.WeakSet()


def read_whole(file: BinaryIO, size: int) -> memoryview:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # Unlike a bytearray, it is aligned for every dtype.
    return memoryview(memory)[: file.readinto(memory)]  # type: ignore[attr-defined]


def map_whole(file: BinaryIO, stamp: FileStamp) -> FileMap:
    access.listen(_keep_maps_whole)
    mapped = FileMap(file.fileno(), 0, flags=_PRIVATE)
    mapped.stamp = stamp
    live_maps.add(mapped)
    return mapped


def _keep_maps_whole(kind: Access, path: str) -> None:
    if kind not in (Access.OVERWRITE, Access.EDIT) or not live_maps:
        return
    stamp = FileStamp.of(path)
    # A write that has no permission fails by itself.
    if stamp and any(mapped.stamp.inode == stamp.inode for mapped in live_maps) and os.access(path, os.W_OK):
        try:
            _put_new_file_at(Path(path).resolve(), keep_bytes=kind is Access.EDIT)
        except OSError as error:
            why = f"it is open in tensorscope, and no new file could be made beside it ({error.strerror})"
            raise OSError(error.errno, f"{path} was left as it is: {why}") from None


def _put_new_file_at(path: Path, keep_bytes: bool) -> None:
    descriptor, name = tempfile.mkstemp(prefix=".tensorscope-", dir=path.parent)
    os.close(descriptor)
    draft = Path(name)
    try:
        if keep_bytes:
            shutil.copyfile(path, draft)
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""Tell whether a file has changed since it was read, without reading it again."""

import os
import stat
from dataclasses import dataclass
from enum import Enum


class FileChange(Enum):
    """The value completes "the file was …"."""

    REMOVED = "deleted or moved"
    REPLACED = "replaced"
    TRUNCATED = "truncated"
    REWRITTEN = "rewritten"


@dataclass(frozen=True)
class FileStamp:
    path: str
    """Absolute."""
    inode: tuple[int, int]
    """With its device."""
    size: int
    modified_ns: int

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> "FileStamp | None":
        """None unless a regular file is there."""
        try:
            found, whole = os.stat(path), os.path.abspath(path)  # noqa: PTH100, PTH116 - this runs for every open()
        except (OSError, ValueError):
            return None
        inode = found.st_dev, found.st_ino
        return cls(whole, inode, found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None

    @property
    def name(self) -> str:
        return self.path.rpartition(os.sep)[2]

    def change(self) -> FileChange | None:
        now = FileStamp.of(self.path)
        if now is None:
            return FileChange.REMOVED
        if now.inode != self.inode:
            return FileChange.REPLACED
        if now.size < self.size:
            return FileChange.TRUNCATED
        return None if now == self else FileChange.REWRITTEN

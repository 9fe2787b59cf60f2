"""Keep a mapped file from adding up in the process's resident memory as it is read."""

import ctypes
import mmap
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from tensorscope.engine.arrays import Array

_MAPPINGS = Path("/proc/self/smaps")


class MappedFiles:
    """The files behind some tensors. Only for tensors that nobody writes to from now on, and only on Linux.

    A page that has been read counts as resident until it is unmapped, and job schedulers kill by that figure.
    """

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._arrays = list(arrays)  # They keep the mappings alive.
        addresses = sorted(map(_address, self._arrays))
        self._spans = [
            span
            for span in _unchanged_files()
            if bisect_left(addresses, span.start) < bisect_left(addresses, span.stop)
        ]

    def release(self) -> None:
        """The pages stay in the system's cache, and come back when they are read again."""
        for span in self._spans:
            ctypes.CDLL(None).madvise(ctypes.c_void_p(span.start), ctypes.c_size_t(len(span)), mmap.MADV_DONTNEED)


def _address(array: Array) -> int:
    if isinstance(array, np.ndarray):
        return int(array.__array_interface__["data"][0])
    return array.data_ptr() if array.layout == torch.strided else 0


def _unchanged_files() -> list[range]:
    """Mappings of files without a page of their own. Releasing any other would lose its contents."""
    spans, span = [], range(0)
    for line in _MAPPINGS.read_bytes().splitlines() if _MAPPINGS.exists() else ():
        key, *fields = line.split()
        if not key.endswith(b":"):
            start, stop = (int(address, 16) for address in key.split(b"-"))
            inode = int(fields[3])
            span = range(start, stop) if inode else range(0)
        elif key in (b"Anonymous:", b"Swap:") and int(fields[0]):
            span = range(0)
        elif key == b"VmFlags:" and span:
            spans.append(span)
    return spans

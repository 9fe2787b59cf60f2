"""The kinds of things in a run. Each value is the word that JSON has for it."""

from enum import StrEnum


class DeviceKind(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    ROCM = "rocm"
    """An AMD GPU, which torch also calls cuda."""
    MPS = "mps"

    @property
    def has_events(self) -> bool:
        """Whether the device keeps time itself, and runs ahead of the host."""
        return self in (DeviceKind.CUDA, DeviceKind.ROCM)


class TransferKind(StrEnum):
    COPY = "copy"
    """Within the device's memory."""
    PAGEABLE = "pageable"
    """From ordinary host memory to the device."""
    PINNED = "pinned"
    """From page-locked host memory to the device."""


class Kernel(StrEnum):
    """Work on one M × N tensor that does little arithmetic for each byte."""

    COPY = "copy"
    RELU = "relu"
    GELU = "gelu"
    SOFTMAX = "softmax"
    SUM = "sum"
    """Of each row."""
    MATVEC = "matvec"
    """The tensor times a vector."""

    @property
    def flops_per_element(self) -> int:
        """A comparison, an exp and an erf each count as one."""
        return {"copy": 0, "relu": 1, "gelu": 5, "softmax": 5, "sum": 1, "matvec": 2}[self]

    def elements_moved(self, rows: int, columns: int) -> int:
        """Each operand is read once, and the result is written once."""
        others = {Kernel.SUM: rows, Kernel.MATVEC: columns + rows}.get(self, rows * columns)
        return rows * columns + others


class Bound(StrEnum):
    """What a call spends most of its time on."""

    COMPUTE = "compute"
    MEMORY = "memory"
    OVERHEAD = "overhead"
    """The cost of making a call at all."""

"""Measure memory: a copy within the device, and copies from the host to a GPU."""

import statistics
from functools import partial

import torch

from tensorscope.core.bench.kinds import DeviceKind, TransferKind
from tensorscope.core.bench.results import Transfer
from tensorscope.engine.devices import Device

_MIB = 2**20
_SAMPLES = 5


def transfer_kinds(device: Device) -> tuple[TransferKind, ...]:
    if device.kind is DeviceKind.CPU:
        return (TransferKind.COPY,)
    # Apple's GPU shares the host's memory, so there is nothing to pin.
    return (TransferKind.COPY, TransferKind.PAGEABLE) if device.kind is DeviceKind.MPS else tuple(TransferKind)


def measure_transfer(device: Device, kind: TransferKind, seconds: float) -> Transfer:
    """Buffers are well beyond the caches, unless the time limit or free memory is small."""
    within, pinned = kind is TransferKind.COPY, kind is TransferKind.PINNED
    mib = min(128, max(8, int(seconds * 32))) if device.kind is DeviceKind.CPU else 1024 if within else 64
    count = max(1, min(mib * _MIB, device.free_memory() // 8) // 4)
    # Filled, because pages that were never written all read from the same page of zeros.
    source = torch.ones(count, dtype=torch.float32, device=device.torch if within else "cpu", pin_memory=pinned)
    target = torch.empty(count, dtype=torch.float32, device=device.torch)
    times = device.time(partial(target.copy_, source, non_blocking=pinned), 1 + _SAMPLES)
    return Transfer(kind, 2 * source.nbytes if within else source.nbytes, statistics.median(times[1:]))

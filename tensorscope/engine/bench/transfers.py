"""Measure memory: a copy within the device, and copies from the host to a GPU."""

import statistics
from contextlib import suppress
from functools import partial

import torch

from tensorscope.core.bench.results import Transfer
from tensorscope.engine.devices import Device, Work

_MIB = 2**20
_SAMPLES = 5


def measure_transfers(device: Device, seconds: float) -> tuple[Transfer, ...]:
    """Buffers are well beyond the caches, unless the time limit or free memory is small."""
    on_cpu = device.kind == "cpu"
    wanted = min(128 * _MIB, max(8 * _MIB, int(seconds * 32) * _MIB)) if on_cpu else 1024 * _MIB
    nbytes = min(wanted, device.free_memory() // 8)
    transfers: list[Transfer] = []
    # Pinning can be refused, and the matmuls are still worth timing then.
    with suppress(RuntimeError):
        # Filled, because pages that were never written all read from the same page of zeros.
        source = torch.ones(max(1, nbytes // 4), dtype=torch.float32, device=device.torch)
        target = torch.empty_like(source)
        transfers.append(Transfer("copy", 2 * source.nbytes, _median(device, partial(target.copy_, source))))
        if not on_cpu:
            part = target[: 64 * _MIB // 4]
            # Apple's GPU shares the host's memory, so there is nothing to pin.
            for kind in ("pageable",) if device.kind == "mps" else ("pageable", "pinned"):
                host = torch.ones(len(part), dtype=torch.float32, pin_memory=kind == "pinned")
                copy = partial(part.copy_, host, non_blocking=kind == "pinned")
                transfers.append(Transfer(kind, host.nbytes, _median(device, copy)))
    return tuple(transfers)


def _median(device: Device, work: Work) -> float:
    return statistics.median(device.time(work, 1 + _SAMPLES)[1:])

"""Describe the peak, and say whether it fits a GPU."""

from dataclasses import replace

import torch

from tensorscope.core.gpus import CUDA_ALLOWANCE, Gpu
from tensorscope.engine.observe.fake.tensors import device_name
from tensorscope.engine.observe.ledger import Ledger, bytes_by_kind, live_lines
from tensorscope.engine.observe.sites import blamed
from tensorscope.engine.trace.failures import chain_of
from tensorscope.engine.trace.memory import MemoryByLine
from tensorscope.engine.trace.steps import StepsDone
from tensorscope.protocol.memory import BlamedLine
from tensorscope.protocol.trace import Compute, Memory, PeakPlace


class AllocatorPeaks:
    """The CUDA allocator's own. They are never reset, since the script may read them too."""

    def __init__(self) -> None:
        self.allocated: int | None = None
        self.reserved: int | None = None
        count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
        peaks = {index: torch.cuda.max_memory_allocated(index) for index in range(count)}
        self._earlier = {index: peak for index, peak in peaks.items() if peak > torch.cuda.memory_allocated(index)}
        """Peaks from before the trace, which say nothing of it."""

    def read(self, device: torch.device) -> None:
        """Call after each step, since the script may reset them."""
        if device.type == "cuda" and (peak := torch.cuda.max_memory_allocated(device)) != self._earlier.get(
            device.index
        ):
            self.allocated = max(self.allocated or 0, peak)
            self.reserved = max(self.reserved or 0, torch.cuda.max_memory_reserved(device))


def memory_findings(watched: MemoryByLine, allocator: AllocatorPeaks, ending: BaseException | None) -> Memory:
    device = watched.device
    ledger = watched.ledgers.get(device) or Ledger()
    alive, last = ledger.at_peak(), ledger.peak_made_by
    allocator.read(device)
    error_id, failed_at = watched.out_of_memory or (None, None)
    ran_out = any(id(error) == error_id for error in chain_of(ending))
    return Memory(
        device_name(device),
        ledger.peak,
        peak_at=PeakPlace(*blamed(last.blame), ledger.peak_step, ledger.peak_phase) if last else None,
        lines=live_lines(alive),
        by_kind=bytes_by_kind(alive),
        growth=watched.growth.findings(),
        timeline=ledger.timeline(),
        allocator_peak_bytes=allocator.allocated,
        allocator_reserved_bytes=allocator.reserved,
        out_of_memory=BlamedLine(*blamed(failed_at)) if failed_at and ran_out else None,
    )


def judged(memory: Memory, compute: Compute, gpu: Gpu | None, ending: BaseException | None) -> Memory:
    """A run that was cut short can show that it does not fit, but never that it does."""
    if gpu is None:
        return memory
    doubt = _doubt(compute, ending)
    is_too_large = max(memory.peak_bytes, memory.allocator_peak_bytes or 0) + CUDA_ALLOWANCE > gpu.usable
    fits = False if is_too_large else None if doubt else True
    return replace(memory, gpu=gpu.name, gpu_bytes=gpu.usable, fits=fits, doubt=doubt)


def _doubt(compute: Compute, ending: BaseException | None) -> str | None:
    has_finished = ending is None or (type(ending) is SystemExit and not ending.code)
    if not compute.flops and not compute.uncounted and (has_finished or compute.steps):
        return "The run did no matmul, convolution or attention, so it may have skipped its real work."
    if compute.flops_per_step == 0 and not compute.uncounted:
        return "Its steps did no matmul, convolution or attention, so they may have skipped their real work."
    if not has_finished and compute.steps < 2:
        return "The run ended before its second step, which is the first to hold the optimizer's state."
    if not has_finished and not isinstance(ending, StepsDone | KeyboardInterrupt):
        return "The script failed, and might have needed more later."
    return None

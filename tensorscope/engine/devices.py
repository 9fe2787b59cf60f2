"""The one interface to a device: its name, its free memory, and how to wait for it and time it."""

import gc
import re
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.core.bench.plan import RATINGS
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import Gpu, identify
from tensorscope.core.text.names import advice, clip
from tensorscope.engine.host import free_host_memory, processor_name

Work = Callable[[], object]
_BACKENDS: Any = torch.backends
_PRECISION_SWITCHES = {
    # Each comes before those that inherit from it.
    "all": _BACKENDS,
    "cuda": _BACKENDS.cudnn,
    "matmul": _BACKENDS.cuda.matmul,
    "conv": _BACKENDS.cudnn.conv,
    "rnn": _BACKENDS.cudnn.rnn,
    "cpu matmul": _BACKENDS.mkldnn.matmul,
    "cpu conv": _BACKENDS.mkldnn.conv,
    "cpu rnn": _BACKENDS.mkldnn.rnn,
}


class Device:
    """The CPU, and the base of the others. `torch` is what to pass as `device=`."""

    def __init__(self, where: str = "cpu", note: str = "") -> None:
        """`note` is a sentence for the user, when the CPU stands in for a GPU that is present."""
        self.torch, self.note = torch.device(where), note

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind(self.torch.type)

    @property
    def name(self) -> str:
        return processor_name()

    @property
    def gpu(self) -> Gpu | None:
        """Its rated peaks, if it is exactly a part in the table."""
        return None

    def free_memory(self) -> int:
        return free_host_memory()

    def as_current(self) -> AbstractContextManager[object]:
        """Inside, whatever names no GPU in particular goes to this one."""
        return nullcontext()

    def synchronize(self) -> None:
        """Wait for the work that has been queued."""

    def release(self) -> None:
        """Hand back the memory that torch keeps for reuse, so that an idle process holds none."""

    def time(self, work: Work, calls: int = 1, before: Work = lambda: None) -> list[float]:
        """The seconds that each call takes on the device. `before` runs ahead of each, outside the timed span."""
        seconds = []
        for _ in range(calls):
            before()
            self.synchronize()
            start = time.perf_counter()
            work()
            self.synchronize()
            seconds.append(time.perf_counter() - start)
        return seconds


class Mps(Device):
    def free_memory(self) -> int:
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def release(self) -> None:
        gc.collect()
        torch.mps.empty_cache()


class Cuda(Device):
    """NVIDIA, and AMD through ROCm, which torch also calls cuda."""

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.ROCM if torch.version.hip else DeviceKind.CUDA

    @property
    def name(self) -> str:
        return str(torch.cuda.get_device_properties(self.torch).name)

    @property
    def gpu(self) -> Gpu | None:
        card = torch.cuda.get_device_properties(self.torch)
        return identify(card.name, card.multi_processor_count, card.total_memory)

    def free_memory(self) -> int:
        # Blocks in torch's cache look taken to the driver, but are ours to reuse.
        cached = torch.cuda.memory_reserved(self.torch) - torch.cuda.memory_allocated(self.torch)
        return torch.cuda.mem_get_info(self.torch)[0] + cached

    def why_unsupported(self) -> str:
        """A sentence, if this build of torch has no kernels that the card can run. It makes no context."""
        # On its first use of CUDA, torch warns of the same at length.
        with warnings.catch_warnings(action="ignore"):
            card, built = torch.cuda.get_device_properties(self.torch), torch.cuda.get_arch_list()
        if self.kind is DeviceKind.ROCM:
            arch = card.gcnArchName.partition(":")[0]
            runs = any(one.partition(":")[0] == arch or "generic" in one for one in built)
        else:
            arch = f"sm_{card.major}{card.minor}"
            runs = any(_runs_on(one, card.major, card.minor) for one in built)
        if runs or not built:
            return ""
        return f"torch {torch.__version__} has no kernels for the {card.name} ({arch}); install a build that has."

    def as_current(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.torch)

    def synchronize(self) -> None:
        torch.cuda.synchronize(self.torch)

    def release(self) -> None:
        gc.collect()
        torch.cuda.empty_cache()

    def time(self, work: Work, calls: int = 1, before: Work = lambda: None) -> list[float]:
        """All calls are queued before any is waited for, so that the GPU does not idle between its events."""
        # An event is recorded on the current device's stream, whichever device the work is on.
        with self.as_current():
            spans = [(_event(), _event()) for _ in range(calls)]
            self.synchronize()
            for start, end in spans:
                before()
                start.record()
                work()
                end.record()
            self.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in spans]


def _runs_on(code: str, major: int, minor: int) -> bool:
    """Machine code (sm_80) runs on the later cards of its generation, and PTX (compute_80) on all later cards."""
    kind, _, number = code.rstrip("af").partition("_")
    built = divmod(int(number), 10)
    return built <= (major, minor) and (kind == "compute" or built[0] == major)


def _event() -> torch.cuda.Event:
    return torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]


def pick_device(name: str = "auto") -> Device:
    """The best device that is present, or the one named: cpu, mps, cuda, cuda:1. Raises InputError."""
    kind, colon, index = name.strip().lower().partition(":")
    may_be_cpu = kind in ("auto", "")
    if kind in ("auto", "", "gpu") and not colon:
        best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if kind == "gpu" and best == "cpu":
            raise InputError(f"no GPU is available to torch {torch.__version__}; use cpu")
        kind = best
    if kind not in tuple(DeviceKind) or (colon and not re.fullmatch("[0-9]{1,3}", index)):
        raise InputError(f"unknown device {clip(name)!r}; {advice(name, ('auto', 'cpu', 'cuda', 'cuda:1', 'mps'))}")
    if kind == "cpu":
        return Device()
    if kind == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("device mps is not available: it needs macOS on Apple silicon; use cpu")
        return Mps("mps")
    if not torch.cuda.is_available():
        why = "sees no GPU" if torch.backends.cuda.is_built() else "was built without it"  # type: ignore[no-untyped-call]
        raise InputError(f"device {kind} is not available: torch {torch.__version__} {why}; use cpu")
    present = torch.cuda.device_count()
    if index and int(index) >= present:
        raise InputError(f"device cuda:{int(index)} is not present: the last one is cuda:{present - 1}")
    cards = [Cuda(f"cuda:{number}") for number in ([int(index)] if index else range(present))]
    if usable := next((card for card in cards if not card.why_unsupported()), None):
        return usable
    if may_be_cpu:
        return Device(note=f"{cards[0].why_unsupported()} The CPU is used instead.")
    raise InputError(f"{cards[0].why_unsupported()} Until then, use cpu.")


@contextmanager
def using(device: Device, out_of_memory: str = "") -> Iterator[None]:
    """Makes the device the current one, words its failures, and hands its memory back afterwards."""
    try:
        with device.as_current():
            yield
    except BaseException as error:
        _let_go_of_tensors(error)
        if out_of_memory and is_out_of_memory(error):
            raise InputError(out_of_memory) from None
        if isinstance(error, RuntimeError):
            # Such as a GPU that another program has filled, or holds for itself.
            raise InputError(f"device {device.torch} cannot be used: {clip(str(error), 200)}") from None
        raise
    finally:
        # A broken device fails here too, which must not hide the first error.
        with suppress(RuntimeError), device.as_current():
            device.release()


def rating_of(dtype: torch.dtype, device: torch.device, convolution: bool = False) -> str:
    """The rating that a matmul in `dtype` runs at just now: fp64, fp32, tf32, bf16, fp16, fp8, or the dtype's name.

    A convolution has a TF32 switch of its own, which is on by default. No device is touched, so a fake one will do.
    """
    switch = _PRECISION_SWITCHES["conv" if convolution else "matmul"]
    if dtype == torch.float32 and device.type == "cuda" and switch.fp32_precision == "tf32":
        return "tf32"
    name = str(dtype).removeprefix("torch.")
    return "fp8" if name.startswith("float8") else RATINGS.get(name, name)


@contextmanager
def restoring_tf32() -> Iterator[None]:
    """Put the TF32 state back afterwards, whichever of torch's three ways was used to set it."""
    precisions = [(switch, switch.fp32_precision) for switch in _PRECISION_SWITCHES.values()]
    matmul, cudnn = _older_switches()
    try:
        yield
    finally:
        # The older switches also set the newer ones, so they go first.
        matmul_now, cudnn_now = _older_switches()
        if matmul_now != matmul:
            torch.set_float32_matmul_precision(matmul or "highest")
        if cudnn_now != cudnn:
            torch.backends.cudnn.allow_tf32 = cudnn is not False
        for switch, precision in precisions:
            # "none" inherits from the switch above, and is tried first so that an inherited value stays one.
            for value in ("none", precision):
                if switch.fp32_precision != precision:
                    switch.fp32_precision = value


def _older_switches() -> tuple[str | None, bool | None]:
    """torch refuses to read one that a newer switch contradicts. It is then None."""
    matmul = cudnn = None
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        cudnn = bool(torch.backends.cudnn.allow_tf32)
    return matmul, cudnn


def _let_go_of_tensors(error: BaseException | None) -> None:
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__


def is_out_of_memory(error: BaseException) -> bool:
    """The CPU's and MPS's allocators raise a plain RuntimeError."""
    said = isinstance(error, RuntimeError) and re.search("can't allocate memory|out of memory", str(error))
    return bool(said) or isinstance(error, MemoryError | torch.OutOfMemoryError)


def lasting_fault() -> str:
    """After an error inside a CUDA kernel, such as a bad index, the process can never use the GPU again."""
    try:
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            # Waiting for a card that was never used would make a context on it. torch has no public test for one.
            has_context = torch._C._cuda_hasPrimaryContext  # type: ignore[attr-defined]
            for number in filter(has_context, range(torch.cuda.device_count())):
                torch.cuda.synchronize(number)
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    return ""

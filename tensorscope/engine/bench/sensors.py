"""What a GPU's driver can tell: its version, the card's clock, power and temperature, and who else uses it.

torch reads these through an optional package, nvidia-ml-py or amdsmi. Their errors share no base class but Exception.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from time import sleep

import torch

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.engine.devices import Device

_VERSION_FILES = {
    DeviceKind.CUDA: Path("/proc/driver/nvidia/version"),
    DeviceKind.ROCM: Path("/sys/module/amdgpu/version"),
}
# Our own context and libraries take up to about a gigabyte, and a desktop takes some too.
_MOST_HELD = 2_500_000_000
_MOST_BUSY = 20
_POLLS, _POLL_SECONDS = 12, 0.1


def driver_version(kind: DeviceKind) -> str | None:
    """None where it cannot be told. Containers and WSL may hide the kernel's file."""
    if kind not in _VERSION_FILES:
        return None
    with suppress(OSError):
        if found := re.search(r"\b\d+(\.\d+)+", _VERSION_FILES[kind].read_text()):
            return found[0]
    with suppress(Exception):
        if kind is DeviceKind.CUDA:
            nvml = import_module("pynvml")
            nvml.nvmlInit()
            return str(nvml.nvmlSystemGetDriverVersion())
    return None


class Sensors:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._failures: dict[str, str] = {}

    def read(self) -> tuple[float | None, float | None, float | None]:
        """MHz, watts and degrees Celsius."""
        if not self._device.kind.has_events:
            return None, None, None
        clock, power = self._read("clock", torch.cuda.clock_rate), self._read("power", torch.cuda.power_draw)
        # torch passes on NVIDIA's milliwatts and AMD's watts as they come.
        if power and self._device.kind is DeviceKind.CUDA:
            power /= 1000
        return clock, power, self._read("temperature", torch.cuda.temperature)

    @property
    def failure(self) -> str:
        """A sentence on the sensors that could not be read, if there are any."""
        if not self._failures:
            return ""
        names, reasons = zip(*self._failures.items(), strict=True)
        return f"The card's {units.listing(names)} could not be read: {reasons[0]}"

    def _read(self, name: str, sensor: Callable[[torch.device], int]) -> float | None:
        if name not in self._failures:
            try:
                return float(sensor(self._device.torch))
            except Exception as error:
                self._failures[name] = clip(str(error), 160)
        return None


def other_users(device: Device) -> str:
    """A sentence, if something else is using the card. Ask before giving it any work."""
    if not device.kind.has_events:
        return ""
    if busy := _lasting_load(device):
        return f"Something else keeps this card {busy} % busy, so these figures are too low."
    held = torch.cuda.get_device_properties(device.torch).total_memory - device.free_memory()
    held -= torch.cuda.memory_allocated(device.torch)
    if held > _MOST_HELD:
        return (
            f"Something else holds about {units.size(held)} of this card. If it is working, these figures are too low."
        )
    return ""


def _lasting_load(device: Device) -> int:
    """The driver averages over up to a second, so a run of our own shows for that long after it has ended."""
    for _ in range(_POLLS):
        try:
            busy = torch.cuda.utilization(device.torch)
        except Exception:
            return 0  # Then only the memory can tell.
        if busy <= _MOST_BUSY:
            return 0
        sleep(_POLL_SECONDS)
    return busy

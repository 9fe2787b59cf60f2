"""What the bench tables and plots write in the same way."""

import re
from collections.abc import Iterable, Sequence

from rich.text import Text

from tensorscope.core.bench.kinds import DeviceKind
from tensorscope.core.bench.plan import Case, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.names import clip
from tensorscope.render.plot import MARKERS
from tensorscope.render.styles import SERIES, STRONG

# A series keeps its look from run to run. No device has both oneDNN and tf32.
_PLACES = {"fp32": 0, "bf16": 1, "fp32 oneDNN": 2, "tf32": 2, "fp16": 3, "fp64": 4, "fp8": 5}
SAVED_MARKER, SAVED_STYLE = "◇", "bold magenta"


def marker_of(series: str) -> str:
    return MARKERS[_PLACES[series]] if series in _PLACES else " "


def style_of(series: str) -> str:
    return SERIES[_PLACES[series]] if series in _PLACES else ""


def tagged(series: str) -> Text:
    """A series' name after the marker that it has in the plots."""
    return Text.assemble((marker_of(series), style_of(series)), " ", series)


def case_look(case: Case) -> tuple[str, str]:
    """Its marker and style. Kernels look the same in every dtype."""
    return ("●", STRONG) if case.kernel else (marker_of(case.series), style_of(case.series))


def case_name(case: Case) -> str:
    """A few characters that tell a case from the others of its dtype."""
    return case.kernel or (f"{case.shape.m}³" if case.shape.square else str(case.shape))


def times(ratio: float) -> str:
    return f"{units.figures(ratio, 3 if ratio >= 10 else 2)}×"


def mfu_text(mfu: float | None) -> str:
    if mfu is None:
        return "no peak"
    return "<0.0001 %" if mfu < 1e-6 else units.percent(mfu, 3 if mfu >= 0.1 else 2 if mfu >= 1e-5 else 1)


def short_name(gpu: Gpu) -> str:
    """Without the form and the size, unless they change the peak."""
    return re.sub(r" SXM2?| \d+GB| \(.*", "", gpu.name)


def device_name(run: BenchRun) -> str:
    """Short enough for a label in a plot."""
    if run.gpu:
        return short_name(run.gpu)
    return "CPU" if run.machine.is_cpu else clip(run.machine.name.removeprefix("NVIDIA "), 20)


def machine_text(machine: Machine, brief: bool = False) -> str:
    if machine.is_cpu:
        return f"{machine.name} (CPU, {units.plural(machine.threads, 'thread')})"
    if brief:
        return f"{machine.name} ({machine.device})"
    toolkit = "ROCm" if machine.kind is DeviceKind.ROCM else "CUDA"
    versions = [machine.toolkit and f"{toolkit} {machine.toolkit}", machine.driver and f"driver {machine.driver}"]
    return f"{machine.name} ({', '.join(filter(None, [machine.device, *versions]))})"


def aligned(cells: Iterable[str | Text], widths: Sequence[int], aligns: str, gap: int) -> Text:
    """One line of a table. `aligns` holds < or > for each column."""
    line = Text()
    for cell, width, align in zip(cells, widths, aligns, strict=False):
        padding = " " * (width - len(cell))
        line += Text.assemble(" " * gap * bool(line), *((cell, padding) if align == "<" else (padding, cell)))
    return line

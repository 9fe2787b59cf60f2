"""What the bench tables and plots write in the same way."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from tensorscope.core.bench.plan import Machine
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.render.plot import MARKERS
from tensorscope.render.styles import SERIES

# A series keeps its look from run to run. No device has both oneDNN and tf32.
_PLACES = {"fp32": 0, "bf16": 1, "fp32 oneDNN": 2, "tf32": 2, "fp16": 3, "fp64": 4, "fp8": 5}


def marker_of(series: str) -> str:
    return MARKERS[_PLACES[series]] if series in _PLACES else " "


def style_of(series: str) -> str:
    return SERIES[_PLACES[series]] if series in _PLACES else ""


def tagged(series: str) -> Text:
    """A series' name after the marker that it has in the plots."""
    return Text.assemble((marker_of(series), style_of(series)), " ", series)


def mfu_text(mfu: float | None) -> str:
    if mfu is None:
        return "no peak"
    return "<0.0001 %" if mfu < 1e-6 else units.percent(mfu, 3 if mfu >= 0.1 else 2 if mfu >= 1e-5 else 1)


def short_name(gpu: Gpu) -> str:
    return gpu.name.removeprefix("RTX ").split()[0]


def machine_text(machine: Machine) -> str:
    if machine.is_cpu:
        return f"{machine.name} (CPU, {units.plural(machine.threads, 'thread')})"
    return f"{machine.name} ({machine.device if machine.kind != 'rocm' else machine.device + ', ROCm'})"


def aligned(cells: Iterable[str | Text], widths: Sequence[int], aligns: str, gap: int) -> Text:
    """One line of a table. `aligns` holds < or > for each column."""
    line = Text()
    for cell, width, align in zip(cells, widths, aligns, strict=False):
        padding = " " * (width - len(cell))
        line += Text.assemble(" " * gap * bool(line), *((cell, padding) if align == "<" else (padding, cell)))
    return line

"""What a run will do, before it is started."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from tensorscope.core.bench.plan import BenchPlan, Case, Machine
from tensorscope.core.bench.shapes import PRESETS, Preset
from tensorscope.core.formats import find_format
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import tflops
from tensorscope.render.bench.columns import aligned, machine_text, short_name, tagged
from tensorscope.render.styles import KEY, MUTED, STRONG
from tensorscope.render.text import plain

_SUMMARY_LINES = 7
_METHOD = "random operands and a warm-up; FLOP/s = 2·m·k·n ÷ the median time"


def plan_summary(plan: BenchPlan, machine: Machine | None, against: Gpu, width: int, height: int) -> Group:
    """Without a machine, since the engine is still looking, it says what it can."""
    cases = plan.cases(machine) if machine else []
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style=MUTED, no_wrap=True)
    grid.add_column()
    grid.add_row("device", _device(plan, machine))
    grid.add_row("shapes", _shapes(plan, cases))
    grid.add_row("dtypes", Text("  ").join(map(tagged, dict.fromkeys(case.series for case in cases))) or "…")
    grid.add_row("method", _METHOD)
    rating = against.training_rating
    peak = tflops(against.training_peak)
    grid.add_row("MFU", f"FLOP/s ÷ the {short_name(against)}'s dense peak for the dtype: {peak} in {rating}")
    grid.add_row("presets", _presets(plan))
    room = height - _SUMMARY_LINES - 1
    return Group(grid, Text(), *_work(cases, against, room)) if cases and room >= 2 and width >= 70 else Group(grid)


def _presets(plan: BenchPlan) -> Text:
    names = [Text(f"[{one.name}]", STRONG) if one in plan.shapes else Text(one.name) for one in PRESETS]
    return Text("  ").join([*names, Text.assemble(("p", KEY), (" takes the next", MUTED))])


def _device(plan: BenchPlan, machine: Machine | None) -> Text:
    if machine is None:
        return Text("looking…", MUTED)
    if not machine.is_cpu:
        known = f"rated as {machine.rated_as}" if machine.rated_as else "its own peak is not known"
        return plain(f"{machine_text(machine)}, {known}")
    return plain(machine_text(machine) + ("" if "cpu" in plan.device.lower() else ", since there is no GPU here"))


def _shapes(plan: BenchPlan, cases: list[Case]) -> str:
    shapes = list(dict.fromkeys(case.shape for case in cases))
    names = [str(shape.m if all(one.square for one in shapes) else shape) for shape in shapes]
    listed = ", ".join(names if len("".join(names)) < 32 else [names[0], "…", names[-1]])
    meanings = [asked.meaning for asked in plan.shapes if isinstance(asked, Preset)]
    return ": ".join(filter(None, [units.listing(meanings), listed])) or "…"


def _work(cases: list[Case], against: Gpu, room: int) -> list[Text]:
    """The largest shapes, with the least time that the reference GPU could take."""
    rating = against.training_rating
    peak, bandwidth = against.training_peak, against.bandwidth
    table = [("M×K×N", "2·m·k·n", f"{rating} traffic", "FLOPs a byte", f"{short_name(against)} at best", "")]
    for shape in list(dict.fromkeys(case.shape for case in cases))[-room:]:
        case = Case(shape, find_format(rating).name)
        least = units.duration(max(shape.flops / peak, case.nbytes / bandwidth))
        work = units.flops(shape.flops), units.size(case.nbytes), units.figures(case.intensity)
        table.append((str(shape), *work, least, shape.label))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [aligned(row, widths, "<>>>><", 3) for row in table]
    lines[0].stylize(MUTED)
    for line in lines:
        line.no_wrap, line.overflow = True, "ellipsis"
        line.rstrip()
    return lines

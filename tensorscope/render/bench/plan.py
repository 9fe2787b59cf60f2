"""What a run will do, before it is started."""

from rich.text import Text

from tensorscope.core.bench.plan import BenchPlan, Case, Machine
from tensorscope.core.bench.roofline import Expected, at_best
from tensorscope.core.bench.shapes import PRESETS, Preset
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import tflops
from tensorscope.render.bench.columns import aligned, machine_text, short_name, tagged
from tensorscope.render.sheet import SheetEntry, fit, paragraph
from tensorscope.render.sheet import line as sheet_line
from tensorscope.render.styles import CAUTION, KEY, MUTED, STRONG

_METHOD = "random operands and a warm-up; FLOP/s = 2·m·k·n ÷ the median time"
_LABEL_WIDTH = 9
_MOST_WORK_ROWS = 14


def plan_summary(plan: BenchPlan, machine: Machine | None, against: Gpu, width: int, height: int) -> list[Text]:
    """Without a machine, as while the engine is still looking, it says what it can."""
    cases = plan.cases(machine) if machine else []
    products = [case for case in cases if not case.kernel]
    kernels = ", ".join(dict.fromkeys(case.kernel for case in cases if case.kernel))
    dtypes = Text("  ").join(map(tagged, dict.fromkeys(case.series for case in products)))
    peak = f"{tflops(against.training_peak)} in {against.training_rating}"

    def entry(rank: int, label: str, words: str | Text, style: str = "") -> SheetEntry:
        lead = Text(label.ljust(_LABEL_WIDTH), MUTED)
        if isinstance(words, Text):
            return sheet_line(rank, lead, words)
        return paragraph(rank, words, width, style, lead) if words else SheetEntry(rank, [])

    entries = [
        entry(0, "device", _device(plan, machine)),
        entry(0, "", machine.note if machine else "", CAUTION),
        entry(1, "shapes", _shapes(plan, products)),
        entry(2, "dtypes", dtypes or ", ".join(plan.dtypes) or "all that the device has hardware for"),
        entry(3, "kernels", kernels),
        entry(4, "then", f"the fastest product, for {units.duration(plan.sustain)}" if plan.sustain else ""),
        entry(6, "method", _METHOD),
        entry(7, "MFU", f"FLOP/s ÷ the {short_name(against)}'s dense peak for the dtype: {peak}"),
        entry(5, "presets", _presets(plan)),
    ]
    lines = fit(entries, height)
    room = min(height - len(lines) - 2, _MOST_WORK_ROWS)
    if not cases or room < 3:
        return lines
    expected = at_best(cases, plan, against)
    # The largest products have the first claim to the room.
    kept = [one for one in expected if not one.case.kernel][-room:] + [one for one in expected if one.case.kernel]
    return [*lines, Text(), *_work(kept[:room], against)]


def _presets(plan: BenchPlan) -> Text:
    names = [Text(f"[{one.name}]", STRONG) if one in plan.shapes else Text(one.name) for one in PRESETS]
    return Text("  ").join([*names, Text.assemble(("p", KEY), (" takes the next", MUTED))])


def _device(plan: BenchPlan, machine: Machine | None) -> str:
    if machine is None:
        return "the best that is present" if plan.device == "auto" else plan.device
    if not machine.is_cpu:
        known = f"rated as {machine.rated_as}" if machine.rated_as else "its own peak is not known"
        return f"{machine_text(machine)}, {known}"
    return machine_text(machine) + (
        "" if "cpu" in plan.device.lower() or machine.note else ", since there is no GPU here"
    )


def _shapes(plan: BenchPlan, cases: list[Case]) -> str:
    shapes = list(dict.fromkeys(case.shape for case in cases))
    shapes = shapes or [asked for asked in plan.shapes if not isinstance(asked, Preset)]
    names = [str(shape.m if all(one.square for one in shapes) else shape) for shape in shapes]
    listed = ", ".join(names if len("".join(names)) < 32 else [names[0], "…", names[-1]])
    meanings = [asked.meaning for asked in plan.shapes if isinstance(asked, Preset)]
    return ": ".join(filter(None, [units.listing(meanings), listed])) or "…"


def _work(expected: list[Expected], against: Gpu) -> list[Text]:
    """The work in each case, and the least time that the reference GPU could take for it."""
    rating = expected[0].case.rating
    table = [("", "work", f"{rating} traffic", "FLOPs a byte", f"{short_name(against)} at best", "")]
    for one in expected:
        case = one.case
        work = units.flops(case.flops), units.size(case.nbytes), units.figures(case.intensity)
        table.append((case.kernel or str(case.shape), *work, units.duration(one.seconds), case.shape.label))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [aligned(row, widths, "<>>>><", 3) for row in table]
    lines[0].stylize(MUTED)
    for line in lines:
        line.rstrip()
    return lines

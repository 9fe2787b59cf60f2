"""The line on the form's frame: what a run would do, how far it is, or how it ended."""

from rich.text import Text

from tensorscope.core.bench.plan import BenchPlan, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.core.text import units
from tensorscope.protocol.bench import BenchProgress
from tensorscope.render.bars import bar
from tensorscope.render.bench.report import outcome
from tensorscope.render.styles import CAUTION, KEY, MUTED, STRONG
from tensorscope.render.text import dotted


def key_hint(key: str, does: str) -> Text:
    return Text.assemble((key, KEY), (f" {does}", MUTED))


def progress_line(update: BenchProgress | None, width: int) -> Text:
    """Without an update, the engine is still loading torch or finishing other work."""
    doing = "measuring memory" if update else "waiting for the engine"
    if update and (case := update.timing):
        doing = f"{len(update.run.rows) + 1} of {update.run.planned}: {case.shape} {case.series}"
    track = bar(update.fraction if update else 0, max(8, min(40, width - 56)))
    return Text.assemble(track, " ", dotted([doing, key_hint("^c", "stops")]))


def ready_line(plan: BenchPlan, machine: Machine | None) -> Text:
    products = units.plural(len(plan.cases(machine)), "product") if machine else "the plan"
    return Text.assemble(("r", KEY), f" times {products}, within {units.duration(plan.seconds)}")


def finished_line(run: BenchRun) -> Text:
    if run.recorded:
        return dotted([Text("Recorded run", f"bold {CAUTION}"), outcome(run)])
    return dotted([Text("Measured on the CPU" if run.machine.is_cpu else "Measured", STRONG), outcome(run)])

"""The line on the form's frame: what a run would do, how far it is, or how it ended."""

from rich.text import Text

from tensorscope.core.bench.plan import BenchPlan, Machine
from tensorscope.core.bench.results import BenchRun
from tensorscope.core.text import units
from tensorscope.protocol.bench import BenchProgress, BenchStage
from tensorscope.render.bars import bar
from tensorscope.render.bench.columns import case_name
from tensorscope.render.bench.report import outcome
from tensorscope.render.styles import CAUTION, KEY, MUTED, STRONG
from tensorscope.render.text import dotted


def key_hint(key: str, does: str) -> Text:
    return Text.assemble((key, KEY), (f" {does}", MUTED))


def progress_line(update: BenchProgress | None, width: int) -> Text:
    """Without an update, the engine is still loading torch or finishing other work."""
    doing = _doing(update) if update else "waiting for the engine"
    track = bar(update.fraction if update else 0, max(8, min(40, width - 56)))
    return Text.assemble(track, " ", dotted([doing, key_hint("^c", "stops")]))


def _doing(update: BenchProgress) -> str:
    run, case = update.run, update.timing
    if case is None:
        return "measuring memory"
    stages = {BenchStage.MORE_SAMPLES: "more samples", BenchStage.SUSTAIN: "sustaining"}
    return f"{stages.get(update.stage, f'{len(run.rows) + 1} of {run.planned}')}: {case_name(case)} {case.series}"


def ready_line(plan: BenchPlan, machine: Machine | None) -> Text:
    rows = units.plural(len(plan.cases(machine)), "row") if machine else "it"
    return Text.assemble(("r", KEY), f" measures {rows} within {units.duration(plan.seconds + plan.sustain)}")


def finished_line(run: BenchRun) -> Text:
    if run.recorded:
        return dotted([Text("Recorded run", f"bold {CAUTION}"), outcome(run)])
    return dotted([Text("Measured on the CPU" if run.machine.is_cpu else "Measured", STRONG), outcome(run)])

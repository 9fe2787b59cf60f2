"""A whole run, as `tensorscope bench` prints it."""

from rich.console import Group, RenderableType
from rich.text import Text

from tensorscope.core.bench.results import BenchRun, Skipped
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.render.bench.columns import machine_text
from tensorscope.render.bench.headline import headline, sustained_sentence
from tensorscope.render.bench.plots import rate_plot, sustained_plots
from tensorscope.render.bench.reference import memory_rating, reference, reference_title
from tensorscope.render.bench.roofline import roofline_plot
from tensorscope.render.bench.sentences import explain, memory_text, row_title
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted, plain

_PLOT_HEIGHT, _ROOFLINE_HEIGHT = 14, 22


def provenance(run: BenchRun, brief: bool = False) -> str:
    return f"{f'Recorded {run.date}' if run.recorded else 'Measured'} on {machine_text(run.machine, brief)}"


def outcome(run: BenchRun) -> Text:
    skipped = len(run.rows) - len(run.timed)
    timed = f"{len(run.timed)} timed in {units.duration(run.elapsed, 2)}"
    stopped = Text(f"Stopped after {len(run.rows)} of {run.planned}", CAUTION) if len(run.rows) < run.planned else ""
    disturbed = sum(result.disturbed for result in run.timed)
    busy = Text(f"{disturbed} slowed by other programs", CAUTION) if disturbed else ""
    return dotted([stopped, timed, f"{skipped} skipped" * bool(skipped), busy])


def report(run: BenchRun, against: Gpu, width: int, saved: BenchRun | None = None) -> Group:
    parts: list[RenderableType] = [*headline(run, against, saved, width), Text()]
    parts += [plain(provenance(run)), dotted([outcome(run), memory_text(run)])]
    if saved:
        parts.append(plain(f"The saved run: {provenance(saved)}"))
    parts += [plain(note, CAUTION) for note in run.notes]
    table = ResultTable(run, against, width, saved)
    parts += [Text(), table.heading(), *map(table.line, run.rows)]
    if any(isinstance(row, Skipped) and row.out_of_time for row in run.rows):
        parts.append(Text("A longer time limit (--seconds) leaves room for the slow rows.", MUTED))
    if best := run.fastest:
        parts += [Text(), plain(f"Fastest: {row_title(best.case)}", STRONG)]
        parts += [text for _, text in explain(best, run, against, saved)]
        parts += [
            Text(),
            Text("The roofline", STRONG),
            *roofline_plot(run, best, against, saved, width, _ROOFLINE_HEIGHT),
        ]
    if len({result.case.shape for result in run.results}) > 1:
        parts += [Text(), Text("FLOP/s against size", STRONG), *rate_plot(run, None, saved, width, _PLOT_HEIGHT)]
    if run.sustained:
        parts += [
            Text(),
            sustained_sentence(run, run.sustained),
            *sustained_plots(run, run.sustained, width, _PLOT_HEIGHT),
        ]
    title = dotted([Text(reference_title(against), STRONG), memory_rating(against)])
    return Group(*parts, Text(), title, reference(against, width))

"""A whole run, as `tensorscope bench` prints it."""

from itertools import groupby

from rich.console import Group, RenderableType
from rich.text import Text

from tensorscope.core.bench.results import BenchRun, Skipped
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.render.bench.columns import machine_text
from tensorscope.render.bench.plots import rate_plot, roofline_caption, roofline_plot
from tensorscope.render.bench.reference import memory_rating, reference, reference_title
from tensorscope.render.bench.sentences import explain, memory_text, row_title
from tensorscope.render.bench.table import ResultTable
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted, plain

_PLOT_HEIGHT = 14


def provenance(run: BenchRun) -> str:
    return f"{f'Recorded {run.date}' if run.recorded else 'Measured'} on {machine_text(run.machine)}"


def outcome(run: BenchRun) -> Text:
    skipped = len(run.rows) - len(run.results)
    timed = f"{len(run.results)} timed in {units.duration(run.elapsed, 2)}"
    stopped = Text(f"Stopped after {len(run.rows)} of {run.planned}", CAUTION) if len(run.rows) < run.planned else ""
    disturbed = sum(result.disturbed for result in run.results)
    busy = Text(f"{disturbed} slowed by other programs", CAUTION) if disturbed else ""
    return dotted([stopped, timed, f"{skipped} skipped" * bool(skipped), busy])


def report(run: BenchRun, against: Gpu, width: int) -> Group:
    table = ResultTable(run, against, width, shapes=False)
    parts: list[RenderableType] = [plain(provenance(run), STRONG), dotted([outcome(run), memory_text(run)])]
    if run.gpu is None:
        parts.append(Text(f"This device has no rated peak, so MFU is against the {against.name} alone.", MUTED))
    parts += [Text(), table.heading()] if run.results else [Text()]
    for shape, rows in groupby(run.rows, key=lambda row: row.case.shape):
        parts.append(dotted([Text(str(shape), STRONG), units.flops(shape.flops), shape.label]))
        parts += map(table.line, rows)
    if any(isinstance(row, Skipped) and row.out_of_time for row in run.rows):
        parts.append(Text("A longer time limit (--seconds) leaves room for the slow rows.", MUTED))
    if best := run.fastest:
        parts += [Text(), plain(f"Fastest: {row_title(best.case)}", STRONG)]
        parts += [text for _, text in explain(best, run, against)]
        if len({result.case.shape for result in run.results}) > 1:
            parts += [Text(), Text("FLOP/s against size", STRONG), *rate_plot(run, None, width, _PLOT_HEIGHT)]
        parts += [Text(), dotted([Text("FLOP/s against FLOPs a byte", STRONG), roofline_caption(run, against)])]
        parts += roofline_plot(run, best, against, width, _PLOT_HEIGHT)
    title = dotted([Text(reference_title(against), STRONG), memory_rating(against)])
    return Group(*parts, Text(), title, reference(against, width))

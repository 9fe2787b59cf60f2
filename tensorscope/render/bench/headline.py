"""The answer of a run: its best rate, that rate's MFU, and how it compares."""

from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.bench.results import BenchRun, Result, Sustained
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import flop_rate, tflops
from tensorscope.render.bench.columns import aligned, case_name, device_name, mfu_text, short_name, style_of, times
from tensorscope.render.styles import MUTED, STRONG
from tensorscope.render.text import plain

_STEADY = 0.03
_WIDEST_GAP = 8


@dataclass(frozen=True)
class _Figure:
    value: str
    meaning: str
    style: str = STRONG


def headline(run: BenchRun, against: Gpu, saved: BenchRun | None, width: int) -> list[Text]:
    """Two lines: figures side by side, each above what it means. The last ones give way in a narrow window."""
    if (best := run.fastest) is None:
        return [Text("No product has been timed.", MUTED)]
    rate = _Figure(
        flop_rate(best.flop_per_s),
        f"best: {best.case.rating} {case_name(best.case)}",
        f"bold {style_of(best.case.series)}",
    )
    candidates = [
        rate,
        _mfu(best, run, against),
        _saved(best, saved) if saved else None,
        _reference(run, against) if run.gpu != against else None,
        _sustained(run.sustained) if run.sustained else None,
        _training(run, best),
    ]
    figures = [figure for figure in candidates if figure]
    widths = [max(len(figure.value), len(figure.meaning)) for figure in figures]
    while len(figures) > 1 and sum(widths) + 2 * (len(widths) - 1) > width:
        del figures[-1], widths[-1]
    gap = min(_WIDEST_GAP, (width - sum(widths)) // max(1, len(widths) - 1))
    rows = [plain(one.value, one.style) for one in figures], [plain(one.meaning, MUTED) for one in figures]
    return [aligned(cells, widths, "<" * len(widths), gap) for cells in rows]


def _mfu(best: Result, run: BenchRun, against: Gpu) -> _Figure:
    gpu = run.gpu or against
    if (rated := best.rated(gpu)) is None:
        return _Figure("No MFU", f"the {short_name(gpu)} has no {best.case.rating} peak")
    whose = "its" if run.gpu else f"the {short_name(gpu)}'s"
    return _Figure(f"MFU {mfu_text(rated.mfu)}", f"of {whose} dense {rated.rating} peak")


def _faster(name: str, ratio: float) -> str:
    return f"{name}: {times(ratio)} faster" if ratio >= 1 else f"{name}: {times(1 / ratio)} slower"


def _reference(run: BenchRun, against: Gpu) -> _Figure | None:
    """The best product in a dtype that the reference has too."""
    rated = [(result, peak) for result in run.results if (peak := against.peak(result.case.rating))]
    if not rated:
        return None
    best, peak = max(rated, key=lambda pair: pair[0].flop_per_s)
    dtype = "" if best is run.fastest else f" in {best.case.rating}"
    return _Figure(_faster(short_name(against), peak / best.flop_per_s), f"at its peak{dtype}, {tflops(peak)}")


def _saved(best: Result, saved: BenchRun) -> _Figure | None:
    same_dtype = [result for result in saved.results if result.case.rating == best.case.rating]
    if (theirs := max(same_dtype, key=lambda result: result.flop_per_s, default=saved.fastest)) is None:
        return None
    comparison = _faster(f"Saved {device_name(saved)}", theirs.flop_per_s / best.flop_per_s)
    return _Figure(comparison, f"{flop_rate(theirs.flop_per_s)} in {theirs.case.rating}")


def _sustained(sustained: Sustained) -> _Figure:
    return _Figure(flop_rate(sustained.settled), f"after {units.duration(sustained.points[-1].at, 2)} of load")


def _training(run: BenchRun, best: Result) -> _Figure | None:
    """fp8 is usually the fastest, but the figure that people compare is that of the dtype they train in."""
    rating = run.gpu.training_rating if run.gpu else best.case.rating
    top = max((one for one in run.results if one.case.rating == rating), key=lambda one: one.flop_per_s, default=best)
    if top is best:
        return None
    return _Figure(
        flop_rate(top.flop_per_s), f"in {rating}, MFU {mfu_text(top.mfu(run.gpu))}", f"bold {style_of(rating)}"
    )


def sustained_sentence(run: BenchRun, sustained: Sustained) -> Text:
    lasted = units.duration(sustained.points[-1].at, 2)
    text = Text.assemble(f"After {lasted} of load it does ", (flop_rate(sustained.settled), STRONG))
    if (burst := run.result_of(sustained.case)) is None:
        return text.append(".")
    change = sustained.settled / burst.flop_per_s - 1
    if abs(change) < _STEADY:
        return text.append(", as it does in short bursts.")
    text.append(f", {units.percent(abs(change), 2)} {'more' if change > 0 else 'less'} than in short bursts.")
    clocks = [point.clock for point in sustained.points if point.clock]
    if change < 0 and clocks and clocks[-1] < (1 - _STEADY) * max(clocks):
        text.append(" The card lowered its clock, as it does at its limit of power or heat.")
    return text

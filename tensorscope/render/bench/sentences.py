"""One row in words: its arithmetic, its MFU, and what bounds it."""

from rich.text import Text

from tensorscope.core.bench.plan import TUNED, Case
from tensorscope.core.bench.published import published_for
from tensorscope.core.bench.results import BenchRun, Result, Row, Skipped
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import tflops
from tensorscope.render.bench.columns import mfu_text
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted, plain

_WIDE_SPREAD = 0.2


def row_title(case: Case) -> str:
    shape = case.shape
    product = f"({shape.m} × {shape.k}) @ ({shape.k} × {shape.n}) in {case.series}"
    return " · ".join(filter(None, [product, shape.label, "b transposed" * (case.layout == "transposed")]))


def explain(row: Row, run: BenchRun, against: Gpu) -> list[tuple[int, Text]]:
    """Paragraphs in reading order, each with its rank: where room is short, the highest ranks are left out."""
    if isinstance(row, Skipped):
        ranked = [(0, Text.assemble(("Skipped", CAUTION), plain(f", {row.reason}."))), (1, _at_peak(row.case, against))]
        return [(rank, text) for rank, text in (*ranked, (2, _published(row.case, against))) if text]
    ranked = [
        (2, _arithmetic(row)),
        (1, _mfu(row, run.gpu, own=True) if run.gpu else Text()),
        (1, _mfu(row, against, own=False) if run.gpu != against else Text()),
        (0, _verdict(row, run)),
        (3, _caveat(row, run)),
        (4, _published(row.case, against)),
        (5, _sparse(row.case, against)),
        (6, Text(f"Checked against float64: off by {units.figures(row.error, 2)} of a typical element.", MUTED)),
    ]
    return [(rank, text) for rank, text in ranked if text]


def _arithmetic(result: Result) -> Text:
    rate = Text.assemble(
        f"2·m·k·n = {units.flops(result.case.shape.flops)} in {units.duration(result.seconds)} → ",
        (units.flop_rate(result.flop_per_s), STRONG),
    )
    calls = f"{units.plural(result.samples, 'call')}, first {units.duration(result.first_seconds, 2)}"
    return dotted([rate, Text(calls, MUTED)])


def _mfu(result: Result, gpu: Gpu, own: bool) -> Text:
    rating, whose = result.case.rating, f"{'this' if own else 'the'} {gpu.name}"
    if (peak := gpu.peak(rating)) is None:
        return Text(f"No MFU for {whose}, which has no {rating} rating.")
    mfu = f"MFU {mfu_text(result.mfu(gpu))}"
    return Text.assemble((mfu, STRONG), f" of {whose}'s dense {rating} peak, {tflops(peak)}.")


def _verdict(result: Result, run: BenchRun) -> Text:
    case, roof = result.case, own_roof(run, result)
    if roof is None:
        return Text("What bounds it is unknown: the run has no measure of this device's roof.", MUTED)
    bound = roof.bound(case)
    if bound == "overhead":
        empty = units.duration(roof.overhead_seconds, 2)
        reason = f"a call with next to no work takes {empty}, and this one {units.duration(result.seconds, 2)}."
        return Text.assemble(("Bound by launch overhead: ", STRONG), reason)
    part = result.flop_per_s / roof.at(case.intensity)
    if bound == "memory":
        side, limit = "short of", f"what copying at {units.si(roof.bytes_per_s, 'B/s')} allows"
    else:
        side, limit = "past", "the rated peak" if roof.rated else "the best rate measured"
    return Text.assemble(
        (f"Bound by {bound}: ", STRONG),
        f"at {units.figures(case.intensity)} FLOPs a byte it is {side} the ridge ({units.figures(roof.ridge)}), ",
        f"and reaches {units.percent(part, 2)} of {limit}.",
    )


def _at_peak(case: Case, against: Gpu) -> Text:
    text = Text(f"2·m·k·n = {units.flops(case.shape.flops)}")
    if peak := against.peak(case.rating):
        least = units.duration(case.shape.flops / peak)
        text.append(f": {least} at the {against.name}'s dense {case.rating} peak, {tflops(peak)}")
    return text.append(".")


def _published(case: Case, against: Gpu) -> Text:
    references = published_for(against, case.rating)
    if not references:
        return Text()
    one = next((one for one in references if one.shape == case.shape), references[0])
    source = one.source + (f", {one.remark}" if one.shape == case.shape and one.remark else "")
    return Text(f"Published for the {one.gpu}: {one.rating} {tflops(one.flop_per_s)} ({source}).", MUTED)


def _sparse(case: Case, against: Gpu) -> Text:
    peak = against.peak(case.rating)
    if not (peak and against.sparsity) or case.rating in ("fp64", "fp32"):
        return Text()
    return Text(
        f"The sparse rating, {tflops(round(2 * peak, -12))}, needs two of every four weights to be zero.", MUTED
    )


def _caveat(result: Result, run: BenchRun) -> Text:
    case, roof = result.case, own_roof(run, result)
    if result.disturbed:
        return Text("Other programs took the CPU meanwhile; run it again when they are done.", CAUTION)
    if (result.mfu(run.gpu) or 0) > 1:
        note = "Over 100 % is real: a card can boost above the clock that its rating assumes."
    elif result.spread > _WIDE_SPREAD:
        note = "The spread is wide, so take this figure as a rough one."
    elif roof and roof.bound(case) == "memory" and result.flop_per_s > roof.at(case.intensity):
        note = "It beats the copy: it mostly reads, and small operands may stay in a cache."
    elif case.path == TUNED:
        note = "F.linear on operands already in oneDNN's layout; all threads; true fp32."
    elif run.machine.is_cpu and case.rating == "fp8":
        note = "A CPU has no fp8 arithmetic, so torch widens the operands first."
    else:
        return Text()
    return Text(note, MUTED)


def memory_text(run: BenchRun) -> str:
    copy, pageable, pinned = (run.bandwidth(kind) for kind in ("copy", "pageable", "pinned"))
    parts = [f"copy {units.si(copy, 'B/s')}"] if copy else []
    if pageable:
        parts.append(f"from host: pageable {units.si(pageable, 'B/s')}")
        if pinned:
            parts[-1] += f", pinned {units.si(pinned, 'B/s')} ({pinned / pageable:.1f}×)"
    return " · ".join(parts)

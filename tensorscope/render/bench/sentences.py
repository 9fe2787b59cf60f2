"""One row in words: its arithmetic, its MFU, and what bounds it."""

from rich.text import Text

from tensorscope.core.bench.kinds import Bound, Kernel, TransferKind
from tensorscope.core.bench.plan import TUNED, Case
from tensorscope.core.bench.published import published_for
from tensorscope.core.bench.results import BenchRun, Result, Row, Skipped
from tensorscope.core.bench.roofline import own_roof
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import tflops
from tensorscope.render.bench.columns import device_name, mfu_text, times
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import plain

_WIDE_SPREAD = 0.2
_FAR_UNDER_ROOF = 0.5


def row_title(case: Case) -> str:
    shape = case.shape
    if case.kernel:
        tensor = "({} × {})".format(*case.tensor)
        work = {Kernel.MATVEC: f"{tensor} @ a vector", Kernel.SUM: f"sum of each row of {tensor}"}
        return f"{work.get(case.kernel, f'{case.kernel} of {tensor}')} in {case.series}"
    batch = f"{shape.batch} × " * (shape.batch > 1)
    product = f"({batch}{shape.m} × {shape.k}) @ ({batch}{shape.k} × {shape.n}) in {case.series}"
    return " · ".join(filter(None, [product, shape.label, "b transposed" * (case.layout == "transposed")]))


def explain(row: Row, run: BenchRun, against: Gpu, saved: BenchRun | None = None) -> list[tuple[int, Text]]:
    """Paragraphs in reading order, each with its rank: where room is short, the highest ranks are left out."""
    case = row.case
    if isinstance(row, Skipped):
        ranked = [(0, Text.assemble(("Skipped", CAUTION), plain(f", {row.reason}."))), (1, _at_peak(case, against))]
    else:
        ranked = [
            (2, _arithmetic(row)),
            (1, _verdict(row, run)),
            (3, _mfu(row, run.gpu, own=True) if run.gpu else Text()),
            (0 if (row.mfu(against) or 0) > 1 else 3, _mfu(row, against, own=False) if run.gpu != against else Text()),
            (0, _warning(row, run)),
            (2, _against_saved(row, saved) if saved else Text()),
            (4, _remark(row, run)),
            (6, _method(row)),
        ]
    return [(rank, text) for rank, text in (*ranked, (5, _published(case, against))) if text]


def _formula(case: Case) -> str:
    if case.kernel:
        return f"{case.kernel.flops_per_element}·m·n"
    return "2·b·m·k·n" if case.shape.batch > 1 else "2·m·k·n"


def _arithmetic(result: Result) -> Text:
    case, took = result.case, units.duration(result.seconds)
    moved = f"{units.size(case.nbytes)} moved in {took} → "
    if not case.flops:
        return Text.assemble(moved, (units.si(result.bytes_per_s, "B/s"), STRONG))
    text = Text.assemble(f"{_formula(case)} = {units.flops(case.flops)} and {moved}")
    text.append(units.flop_rate(result.flop_per_s), STRONG)
    return text.append(f", {units.si(result.bytes_per_s, 'B/s')}" if case.kernel else "")


def _mfu(result: Result, gpu: Gpu, own: bool) -> Text:
    whose = f"{'this' if own else 'the'} {gpu.name}"
    if not result.case.flops:
        return Text()
    if (rated := result.rated(gpu)) is None:
        return Text(f"No MFU for {whose}, which has no {result.case.rating} rating.")
    why = "; over 100 %, since a faster device ran it" if rated.mfu > 1 and not own else ""
    return Text.assemble((f"MFU {mfu_text(rated.mfu)}", STRONG), f" of {whose}'s {rated.peak_in_words}{why}.")


def _verdict(result: Result, run: BenchRun) -> Text:
    case, roof = result.case, own_roof(run, result.case)
    if roof is None:
        return Text("What bounds it is unknown: the run has no measure of this device's roof.", MUTED)
    bound, whose = roof.bound(case), "rated" if roof.rated else "best measured"
    if bound is Bound.OVERHEAD:
        empty = units.duration(roof.overhead_seconds, 2)
        reason = f"it is too small to reach the roof. A call with next to no work already takes {empty}."
        return Text.assemble(("Bound by overhead: ", STRONG), reason)
    place = f"at {units.figures(case.intensity)} FLOPs a byte it is"
    if bound is Bound.COMPUTE:
        place += f" right of the ridge ({units.figures(roof.ridge)})"
        part, limit = result.flop_per_s / roof.flop_per_s, "rated peak" if roof.rated else "best measured rate"
    else:
        place += f" left of the ridge ({units.figures(roof.ridge)})"
        part, limit = result.bytes_per_s / roof.bytes_per_s, f"{whose} bandwidth"
        if not case.flops or case.intensity > roof.ridge:
            place = (
                "it does little arithmetic" if case.flops else "it does no arithmetic, so it has no point on the plot"
            )
    reach = f"and reaches {units.percent(part, 3 if part > 0.99 else 2)} of the {limit}."
    return Text.assemble((f"Bound by {bound}: ", STRONG), f"{place}, {reach}")


def _against_saved(result: Result, saved: BenchRun) -> Text:
    if (theirs := saved.result_of(result.case)) is None:
        return Text()
    ratio = result.seconds / theirs.seconds
    change = f"{times(ratio)} faster" if ratio >= 1 else f"{times(1 / ratio)} slower"
    return plain(f"The saved {device_name(saved)} run took {units.duration(theirs.seconds)}, which is {change}.")


def _at_peak(case: Case, against: Gpu) -> Text:
    text = Text(f"{_formula(case)} = {units.flops(case.flops)}")
    if (peak := against.peak(case.rating)) and not case.kernel:
        least = units.duration(case.flops / peak)
        text.append(f": {least} at the {against.name}'s dense {case.rating} peak, {tflops(peak)}")
    return text.append(".")


def _published(case: Case, against: Gpu) -> Text:
    references = published_for(against, case.rating)
    if case.kernel or not references:
        return Text()
    one = next((one for one in references if one.shape == case.shape), references[0])
    source = one.source + (f", {one.remark}" if one.shape == case.shape and one.remark else "")
    return Text(f"Published for the {one.gpu}: {one.rating} {tflops(one.flop_per_s)} ({source}).", MUTED)


def _method(result: Result) -> Text:
    calls = f"The median of {units.plural(result.samples, 'sample')}; the first call took"
    check = f"Off by {units.figures(result.error, 2)} from the same in float64."
    return Text(f"{calls} {units.duration(result.first_seconds, 2)}. {check}", MUTED)


def _warning(result: Result, run: BenchRun) -> Text:
    if result.disturbed:
        return Text("Other programs took the CPU meanwhile; run it again when they are done.", CAUTION)
    rated = result.rated(run.gpu)
    return Text(rated.over_peak if rated else "", CAUTION)


def _remark(result: Result, run: BenchRun) -> Text:
    case, roof = result.case, own_roof(run, result.case)
    of_memory = result.bytes_per_s / roof.bytes_per_s if roof and roof.bound(case) is Bound.MEMORY else None
    if result.spread > _WIDE_SPREAD:
        note = "The spread is wide, so take this figure as a rough one."
    elif of_memory and of_memory > 1:
        note = "It can lie above the roof: operands this small stay in a cache."
    elif of_memory and of_memory < _FAR_UNDER_ROOF and case.kernel in (Kernel.GELU, Kernel.SOFTMAX):
        note = "exp and erf count as one FLOP each, but cost many. That can keep it under the roof."
    elif case.path == TUNED:
        note = "oneDNN is a CPU library. This is F.linear on operands already in its layout."
    elif run.machine.is_cpu and case.rating == "fp8":
        note = "A CPU has no fp8 arithmetic, so torch widens the operands first."
    else:
        return Text()
    return Text(note, MUTED)


def memory_text(run: BenchRun) -> str:
    copy, pageable, pinned = map(run.bandwidth, TransferKind)
    parts = [f"copy {units.si(copy, 'B/s')}"] if copy else []
    if pageable:
        parts.append(f"from host: pageable {units.si(pageable, 'B/s')}")
        if pinned:
            parts[-1] += f", pinned {units.si(pinned, 'B/s')} ({pinned / pageable:.1f}×)"
    return " · ".join(parts)

"""FLOPs a step and by line, the matmul shapes that dominate, and the speed."""

from collections import Counter

from rich.text import Text

from tensorscope.core.text import units
from tensorscope.core.text.units import percent, plural, prefixed
from tensorscope.protocol.trace import Compute, LineFlops, Matmul, StepSpeed
from tensorscope.render.styles import CAUTION, MUTED, STRONG
from tensorscope.render.text import dotted, plain
from tensorscope.render.trace.entries import AMOUNT_WIDTH, Entry, Section

_SHAPES_SHOWN = 6
_LEAST_SHARE = 0.001
_BENCH_DTYPES = {"float64": "fp64", "float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "float8_e4m3fn": "fp8"}


def compute_section(compute: Compute) -> Section:
    remarks = []
    if compute.flops_per_step is None:
        lead = Text.assemble((units.flops(compute.flops), STRONG), " in all, and no optimizer step")
    else:
        again = f"{units.flops(compute.recomputed_per_step)} more recomputed" if compute.recomputed_per_step else ""
        step = Text.assemble((units.flops(compute.flops_per_step), STRONG), " a step")
        lead = dotted([step, again, f"{units.flops(compute.flops)} in the whole run"])
    if not compute.flops and not compute.uncounted:
        lead = Text("no matmul, convolution or attention")
    if compute.speed:
        remarks += _speed_lines(compute.speed)
    if compute.uncounted:
        told = f"No FLOP formula for {units.listing(compute.uncounted)}, so the counts are too low."
        remarks.append(plain(told, CAUTION))
    entries = [_entry(row, compute.flops) for row in compute.lines]
    heading = "FLOPs in the whole run, with backward charged to its forward line"
    return Section("compute", "Compute", lead, remarks, heading, entries, _shape_table(compute))


def mfu_text(speed: StepSpeed) -> Text:
    """Empty for a device that has no rate to compare with."""
    mfu = speed.mfu or speed.mfu_against_matmul
    return Text.assemble((percent(mfu), STRONG), plain(f" of {speed.basis}", MUTED)) if mfu else Text()


def _speed_lines(speed: StepSpeed) -> list[Text]:
    took = Text.assemble((units.duration(speed.seconds), STRONG), " a step")
    lines = [dotted([took, units.flop_rate(speed.flop_per_s), mfu_text(speed) and Text("MFU ") + mfu_text(speed)])]
    steps = f"The median of {plural(speed.samples, 'step')}"
    if speed.watched:
        lines.append(Text(f"{steps} that the trace slowed. For a true time, add --time 10.", MUTED))
    else:
        lines.append(Text(f"{steps} that the trace did not watch.", MUTED))
    return lines + [plain(speed.over_peak, CAUTION)] * bool(speed.over_peak)


def _entry(row: LineFlops, whole: int) -> Entry:
    work = next(
        (word for word in ("attention", "convolution") if word in row.op), "matmul" if "mm" in row.op else row.op
    )
    facts = dotted([percent(row.flops / max(1, whole)), work])
    backward = f"{percent(row.backward_flops / max(1, row.flops), 2)} of it in backward" * bool(row.backward_flops)
    return Entry(Text(prefixed(row.flops), STRONG), row, facts, [dotted([facts, backward])], row.flops / max(1, whole))


def _sides(matmul: Matmul) -> list[int]:
    return [*[matmul.batch] * (matmul.batch > 1), matmul.m, matmul.k, matmul.n]


def _shape_table(compute: Compute) -> list[Text]:
    rows = []
    for each in compute.matmuls[:_SHAPES_SHOWN]:
        if each.flops < _LEAST_SHARE * compute.flops:
            break
        shape = f"{each.batch} × " * (each.batch > 1) + f"({each.m}, {each.k}) @ ({each.k}, {each.n})"
        rows.append((percent(each.flops / max(1, compute.flops)), shape, f"{each.dtype}, {plural(each.count, 'time')}"))
    widest = max((len(shape) for _, shape, _ in rows), default=0)
    lines = [
        Text.assemble((share.rjust(AMOUNT_WIDTH), STRONG), "  ", shape.ljust(widest), "  ", plain(rest, MUTED))
        for share, shape, rest in rows
    ]
    return [Text("Matmul shapes, by their share of the FLOPs", MUTED), *lines] if lines else []


def bench_settings(compute: Compute | None) -> dict[str, str]:
    """The shapes that dominate, in the dtype that does, as Bench takes them. Empty if there are none."""
    matmuls = [each for each in compute.matmuls if each.dtype in _BENCH_DTYPES and each.flops] if compute else []
    by_dtype: Counter[str] = Counter()
    for each in matmuls:
        by_dtype[each.dtype] += each.flops
    for dtype, _ in by_dtype.most_common(1):
        shapes = ["x".join(map(str, _sides(each))) for each in matmuls if each.dtype == dtype]
        is_tf32 = dtype == "float32" and compute and compute.speed and compute.speed.rating == "tf32"
        return {"shape": " ".join(shapes[:_SHAPES_SHOWN]), "dtype": "tf32" if is_tf32 else _BENCH_DTYPES[dtype]}
    return {}

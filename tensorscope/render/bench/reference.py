"""The reference GPU: its rated peaks, and what others have published for it."""

from collections.abc import Sequence

from rich.console import Group
from rich.text import Text

from tensorscope.core.bench.published import Published, published_for
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import tflops
from tensorscope.render.bars import bar
from tensorscope.render.bench.columns import aligned, style_of, tagged
from tensorscope.render.styles import MUTED

_HEADINGS = ("  dtype", "dense peak", "published", "MFU")
_WIDTHS = (7, 15, 10, 5)
_LONGEST_BAR = 30
_ROOM_FOR_SHAPES = 110


def reference_title(gpu: Gpu) -> str:
    return f"{gpu.name}: rated and published figures, not measured here"


def memory_rating(gpu: Gpu) -> str:
    return f"{gpu.memory_gb} GB at {gpu.bandwidth_gb_s:,} GB/s"


def reference(gpu: Gpu, width: int) -> Group:
    nothing: Sequence[Published | None] = [None]
    rows = [(rating, one) for rating in gpu.dense_tflops for one in published_for(gpu, rating) or nothing]
    sources = [_source(one, width) for _, one in rows]
    gap = 2 if width >= 90 else 1
    bar_width = max(0, min(_LONGEST_BAR, width - sum(_WIDTHS) - 5 * gap - max(map(len, sources))))
    widths, aligns = (*_WIDTHS, bar_width, 0), "<>>><<"
    headings = (*_HEADINGS, "", "source") if any(sources) else _HEADINGS[:2]
    lines = [Text.assemble(aligned(headings, widths, aligns, gap), style=MUTED)]
    for (rating, one), source in zip(rows, sources, strict=True):
        peak = gpu.dense_tflops[rating] * 1e12
        cells: list[str | Text] = [tagged(rating), f"{peak / 1e12:,.{1 + (peak < 1e12)}f} TFLOP/s"]
        if one:
            mfu = one.flop_per_s / peak
            cells += [units.figures(one.tflops, 5), units.percent(mfu, 2)]
            cells += [bar(mfu, bar_width, style_of(rating)), Text(source, MUTED)]
        lines.append(aligned(cells, widths, aligns, gap))
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Group(*lines, sparsity_sentence(gpu))


def _source(one: Published | None, width: int) -> str:
    if one is None:
        return ""
    if width < _ROOM_FOR_SHAPES:
        return ", ".join(filter(None, [one.source, one.remark * (one.remark == "no warm-up")]))
    return ", ".join(filter(None, [one.source, one.remark, str(one.shape or "")]))


def sparsity_sentence(gpu: Gpu) -> Text:
    peak = gpu.peak("bf16")
    if not (gpu.sparsity and peak):
        return Text(f"The {gpu.name} has no 2:4 sparsity, so these are its only ratings.", MUTED)
    return Text(
        f"The headline {tflops(round(2 * peak, -12))} for bf16 is the sparse rating: it needs two of every "
        "four weights to be zero.",
        MUTED,
    )

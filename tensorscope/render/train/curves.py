"""The loss by step, and the scale of the activations by layer."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from rich.text import Text

from tensorscope.core.text.units import figures
from tensorscope.core.train.job import Job
from tensorscope.render.plot import Axis, Series, plot
from tensorscope.render.styles import ACCENT, BAD, MUTED, STRONG
from tensorscope.render.text import plain
from tensorscope.render.train.run import TrainRun
from tensorscope.render.train.table import loss_summary

_MOST_POINTS = 600
_LOG_BEYOND = 20


def _choices(job: Job) -> dict[str, object]:
    return {**asdict(job.recipe), **job.sizes, "lr": job.lr, "init": job.init, "seed": job.seed, "data": job.data}


def _differences(job: Job, other: Job) -> str:
    theirs = _choices(other)
    return ", ".join(f"{key} {value}" for key, value in _choices(job).items() if theirs.get(key) != value)


def _points(values: Sequence[float]) -> list[tuple[float, float]]:
    points = [(float(number), value) for number, value in enumerate(values, start=1)]
    return points[:: len(points) // _MOST_POINTS + 1] + points[-1:] if len(points) > _MOST_POINTS else points


def _short(value: float) -> str:
    return f"{value:.3g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def _axes(series: Sequence[Series], label: str, last: int, width: int, include: Sequence[float]) -> tuple[Axis, Axis]:
    values = [value for one in series for _, value in one.points if math.isfinite(value)] or [1.0]
    log = min(values) > 0 and max(values) > _LOG_BEYOND * min(values)
    ticks = range(1, last + 1) if last <= width // 6 else ()
    return Axis(label, include=(1, last), ticks=ticks), Axis(log=log, format=_short, include=include)


def loss_lines(run: TrainRun, earlier: TrainRun | None, width: int, height: int) -> list[Text]:
    losses = run.report.losses
    series = [Series("", _points(losses), marker="", style=BAD if run.report.diverged_at else None)]
    if earlier and earlier.report.losses:
        now, before = _differences(run.job, earlier.job), _differences(earlier.job, run.job)
        series = [
            Series(f"before: {before or 'the same'}", _points(earlier.report.losses), marker="○", style=MUTED),
            Series(f"now: {now or 'the same'}", series[0].points, marker="■", style=series[0].style or ACCENT),
        ]
    last = len(losses) if run.report.diverged_at and not earlier else max(len(losses), run.report.steps)
    x, y = _axes(series, "step", last, width, ())
    title = Text.assemble("loss ", loss_summary(run), (" · log scale" * y.log, MUTED))
    return [title, *plot(series, width, height - 1, x, y)]


def scale_lines(run: TrainRun, width: int, height: int) -> list[Text]:
    scales = run.report.scales
    series = [Series("first step", _points([scale.first for scale in scales]), marker="■", style=ACCENT)]
    if last := [scale.last for scale in scales if scale.last is not None]:
        series.insert(0, Series("last step", _points(last), marker="○", style=MUTED))
    x, y = _axes(series, "layer", len(scales), width, (1,))
    title = Text("RMS by layer ")
    if broken := next((scale for scale in scales if not math.isfinite(scale.first)), None):
        title += plain(f"✗ overflows at {broken.name}", f"bold {BAD}")
    else:
        title.append(f"{figures(scales[0].first)} → {figures(scales[-1].first)}", STRONG)
        if len(scales) > 1 and scales[0].first:
            growth = (scales[-1].first / scales[0].first) ** (1 / (len(scales) - 1))
            title.append(f" in the first step: × {figures(growth)} a layer")
    return [title.append(" · log scale" * y.log, MUTED), *plot(series, width, height - 1, x, y)]

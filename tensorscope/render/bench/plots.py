"""FLOP/s against size, and the roofline."""

from collections.abc import Callable, Iterable
from itertools import pairwise

from rich.text import Text

from tensorscope.core.bench.plan import RATINGS, Case
from tensorscope.core.bench.published import published_for
from tensorscope.core.bench.results import BenchRun, Result
from tensorscope.core.bench.roofline import Roof, own_roof
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import prefixed
from tensorscope.render.bench.columns import marker_of, short_name, style_of
from tensorscope.render.plot import Axis, Point, Series, plot
from tensorscope.render.styles import MUTED, STRONG

_SWEEP_STEP = 1.2
_INTENSITIES = (0.5, 2000.0)


def _measured(results: Iterable[Result], point: Callable[[Result], Point], line: bool) -> list[Series]:
    curves: dict[str, list[Point]] = {}
    for result in results:
        curves.setdefault(result.case.series, []).append(point(result))
    return [Series(name, points, line, marker_of(name), style_of(name)) for name, points in curves.items()]


def rate_plot(run: BenchRun, selected: Result | None, width: int, height: int) -> list[Text]:
    """A sweep gets a log axis. Other shapes stand side by side, since some may differ in size by a hair."""
    shapes = list(dict.fromkeys(result.case.shape for result in run.results))
    squares = all(shape.square for shape in shapes)
    sweep = squares and all(larger.m >= _SWEEP_STEP * smaller.m for smaller, larger in pairwise(shapes))
    places = {shape: float(shape.m if sweep else place) for place, shape in enumerate(shapes)}
    names = {places[shape]: str(shape.m) if squares else shape.label or str(shape) for shape in shapes}

    def point(result: Result) -> Point:
        return places[result.case.shape], result.flop_per_s

    ends = [min(names) / 1.2, max(names) * 1.2] if sweep and names else [-0.4, len(names) - 0.6]
    x = Axis(log=sweep, format=lambda place: names.get(place, ""), ticks=list(names), include=ends)
    y = Axis(format=prefixed, include=[0])
    return plot(_measured(run.results, point, line=sweep), width, height, x, y, point(selected) if selected else None)


def roofline_plot(run: BenchRun | None, selected: Result | None, against: Gpu, width: int, height: int) -> list[Text]:
    """The roofs are those of the selected row's dtype. Before a run, published results stand under them."""

    def point(result: Result) -> Point:
        return result.case.intensity, result.flop_per_s

    results = run.results if run else []
    near = [result for result in results if not selected or result.case.rating == selected.case.rating]
    series = _measured(near, point, line=False) if near else _published(against)
    if others := [point(result) for result in results if result not in near]:
        series.insert(0, Series("other dtypes", others, False, "·", MUTED))
    intensities = [*_INTENSITIES, *(x * margin for one in series for x, _ in one.points for margin in (0.8, 1.25))]

    letters = iter("ABC")  # A roof is a bare line, so it has a letter at each corner.

    def outline(name: str, roof: Roof, style: str) -> Series:
        low, high = min(intensities), max(intensities)
        corners = (low, min(max(roof.ridge, low), high), high)
        return Series(name, [(x, roof.at(x)) for x in corners], marker=next(letters), style=style)

    ratings = [selected.case.rating] if selected else ["fp32", against.training_rating]
    roofs = [
        outline(f"{short_name(against)} {rating}", Roof(peak, against.bandwidth), style_of(rating))
        for rating in ratings
        if (peak := against.peak(rating))
    ]
    if run and selected and (own := own_roof(run, selected)):
        roofs.append(outline("this device", own, STRONG))
    top = max((y for roof in roofs for _, y in roof.points), default=1e12)
    x, y = Axis(log=True), Axis(log=True, format=prefixed, include=[1.05 * top])
    return plot([*roofs, *series], width, height, x, y, point(selected) if selected else None)


def roofline_caption(run: BenchRun | None, against: Gpu) -> str:
    slopes = [f"{short_name(against)} {units.si(against.bandwidth, 'B/s')} rated"]
    if run and (bandwidth := run.bandwidth()):
        slopes.append(f"{units.si(bandwidth, 'B/s')} measured")
    return f"slope: {', '.join(slopes)}"


def _published(gpu: Gpu) -> list[Series]:
    """Those that name their shape, without which there is no place on the axis."""
    series = []
    for dtype in ("float32", "bfloat16"):
        rating = RATINGS[dtype]
        points = [(Case(one.shape, dtype).intensity, one.flop_per_s) for one in published_for(gpu, rating) if one.shape]
        if points:
            series.append(Series(f"published {rating}", points, False, marker_of(rating), style_of(rating)))
    return series

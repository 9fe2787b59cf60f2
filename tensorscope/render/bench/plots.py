"""FLOP/s against size, and against time."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from rich.text import Text

from tensorscope.core.bench.results import BenchRun, Reading, Result, Sustained
from tensorscope.core.text.units import prefixed
from tensorscope.render.bench.columns import SAVED_MARKER, SAVED_STYLE, case_name, marker_of, style_of
from tensorscope.render.plot import Axis, Point, Series, plot
from tensorscope.render.sheet import GUTTER, beside
from tensorscope.render.styles import ACCENT, STRONG

_SWEEP_STEP = 1.2
_SENSORS: dict[str, tuple[str, Callable[[Reading], float | None]]] = {
    "clock": ("MHz", lambda point: point.clock),
    "power": ("W", lambda point: point.power),
    "temperature": ("°C", lambda point: point.temperature),
}
_ROOM_FOR_SENSOR_PLOTS = 20
# Not the full height, so that one line stays apart from the next.
_LEVELS = "▁▂▃▄▅▆"


def _curves(results: Iterable[Result]) -> dict[str, list[Result]]:
    curves: dict[str, list[Result]] = {}
    for result in results:
        curves.setdefault(result.case.series, []).append(result)
    return curves


def rate_plot(run: BenchRun, selected: Result | None, saved: BenchRun | None, width: int, height: int) -> list[Text]:
    """A sweep gets a log axis. Other shapes stand side by side, since some may differ in size by a hair."""
    shapes = list(dict.fromkeys(result.case.shape for result in run.results))
    squares = all(shape.square for shape in shapes)
    sweep = squares and all(larger.m >= _SWEEP_STEP * smaller.m for smaller, larger in pairwise(shapes))
    places = {shape: float(shape.m if sweep else place) for place, shape in enumerate(shapes)}
    names = {places[shape]: str(shape.m) if squares else shape.label or str(shape) for shape in shapes}

    def points(results: Iterable[Result]) -> list[Point]:
        return [(places[one.case.shape], one.flop_per_s) for one in results if one.case.shape in places]

    series = [
        Series(name, points(one), sweep, marker_of(name), style_of(name)) for name, one in _curves(run.results).items()
    ]
    chosen = selected if selected in run.results else None
    shown = chosen or run.fastest
    theirs = points(_curves(saved.results).get(shown.case.series, [])) if saved and shown else []
    if theirs and shown:
        series.insert(0, Series(f"saved {shown.case.series}", theirs, sweep, SAVED_MARKER, SAVED_STYLE))
    ends = [min(names) / 1.2, max(names) * 1.2] if sweep and names else [-0.4, len(names) - 0.6]
    x = Axis("size" * squares, sweep, lambda place: names.get(place, ""), ends, list(names))
    # Two machines can be a thousand times apart.
    y = Axis("FLOP/s", log=bool(theirs), format=prefixed, include=[0])
    return plot(series, width, height, x, y, points([chosen])[0] if chosen else None)


def sustained_plots(run: BenchRun, sustained: Sustained, width: int, height: int, shade: str = "") -> list[Text]:
    """FLOP/s over time, above whatever the card's sensors gave."""
    case = sustained.case
    time = Axis("seconds", include=[0, sustained.seconds])
    sensors = {
        name: points
        for name, (_, value) in _SENSORS.items()
        if (points := [(point.at, read) for point in sustained.points if (read := value(point)) is not None])
    }
    below: list[Text] = []
    if height >= _ROOM_FOR_SENSOR_PLOTS and sensors:
        each = (width + GUTTER) // len(sensors) - GUTTER
        for name, points in reversed(sensors.items()):
            curve = Series("", points, marker="", style=ACCENT)
            lines = [_change(name, points), *plot([curve], each, height * 2 // 5 - 1, time)]
            below = beside(lines, below, each) if below else lines
    else:
        room = max((_change(name, points).cell_len for name, points in sensors.items()), default=0)
        for name, points in sensors.items():
            below += beside([_change(name, points)], [_sparkline(points, width - room - GUTTER)], room)
    rates = [(point.at, point.flop_per_s) for point in sustained.points]
    series = [
        Series(
            f"{case.series} {case_name(case)}, without a pause",
            rates,
            True,
            "",
            style_of(case.series),
            solid=True,
            shade=shade,
        )
    ]
    if burst := run.result_of(case):
        level = [(0, burst.flop_per_s), (sustained.seconds, burst.flop_per_s)]
        series.insert(0, Series("in short bursts", level, marker="", style=STRONG))
    rate = Axis("FLOP/s", format=prefixed, include=[0, 1.1 * max(y for one in series for _, y in one.points)])
    return [*plot(series, width, height - len(below), time, rate), *below]


def _change(name: str, points: Sequence[Point]) -> Text:
    first, last = (f"{value:,.0f}" for _, value in (points[0], points[-1]))
    return Text.assemble((name, STRONG), f" {first} → {last} {_SENSORS[name][0]}")


def _sparkline(points: Sequence[Point], width: int) -> Text:
    """The scale spans at least a fifth of the top value, so that noise looks flat."""
    values = [value for _, value in points]
    top = max(values) or 1
    low = min(*values, 0.8 * top)
    fractions = ((values[column * len(values) // width] - low) / (top - low) for column in range(width))
    return Text("".join(_LEVELS[round(fraction * (len(_LEVELS) - 1))] for fraction in fractions), ACCENT)

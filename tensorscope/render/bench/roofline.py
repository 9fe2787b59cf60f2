"""The roofline: FLOP/s against FLOPs a byte, under the roof that memory and arithmetic set."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from tensorscope.core.bench.plan import Case
from tensorscope.core.bench.results import BenchRun, Result
from tensorscope.core.bench.roofline import Expected, Roof, own_roof, rated_roof
from tensorscope.core.gpus import Gpu
from tensorscope.core.text import units
from tensorscope.core.text.units import prefixed
from tensorscope.render.bench.columns import (
    SAVED_MARKER,
    SAVED_STYLE,
    case_look,
    case_name,
    device_name,
    short_name,
)
from tensorscope.render.plot import Axis, Label, Point, Series, plot
from tensorscope.render.styles import ACCENT, MUTED, STRONG

SHADE = "on black"
"""The app's themes make this a faint tint. On a terminal's own white it would be black."""
_ROOM_FOR_REFERENCE = 19
_AROUND = ((0, 1), (1, 0), (0, -1), (-1, 0), (1, 1), (1, -1))


@dataclass(frozen=True)
class _NamedRoof:
    name: str
    roof: Roof
    rating: str
    style: str = ""


@dataclass(frozen=True)
class _Mark:
    case: Case
    flop_per_s: float

    @property
    def point(self) -> Point:
        return self.case.intensity, self.flop_per_s


def roofline_plot(
    run: BenchRun,
    selected: Result | None,
    against: Gpu,
    saved: BenchRun | None,
    width: int,
    height: int,
    shade: str = "",
) -> list[Text]:
    """The roofs and the products are those of the selected row's dtype. Kernels of every dtype lie on the one slope."""
    shown = selected or run.fastest or next(iter(run.timed), None)
    if shown is None or (own := own_roof(run, shown.case)) is None:
        return [Text("This run has no measure of the device's roof yet.", MUTED)]
    rating, others = shown.case.rating, list[_NamedRoof]()
    marks = _marks(run, rating)
    series = _series(marks, "")
    if saved:
        if theirs := own_roof(saved, shown.case):
            others.append(_NamedRoof(f"saved {device_name(saved)}", theirs, rating, SAVED_STYLE))
        series.insert(
            0, Series("saved run", [mark.point for mark in _marks(saved, rating)], False, SAVED_MARKER, SAVED_STYLE)
        )
    # A roof a thousand times higher would squeeze a small plot's points into a few rows.
    elif run.gpu != against and height >= _ROOM_FOR_REFERENCE and (rated := rated_roof(against, rating)):
        others.append(_NamedRoof(short_name(against), rated, rating, STRONG))
    main = _NamedRoof(f"this {device_name(run)}", own, rating)
    chosen = _Mark(selected.case, selected.flop_per_s) if selected and selected.case.flops else None
    return _draw(main, others, series, marks, chosen, width, height, shade)


def expected_roofline(
    expected: Sequence[Expected], gpu: Gpu, rating: str, width: int, height: int, shade: str = ""
) -> list[Text]:
    """A GPU's rated roof, with a plan's cases where they would be at best."""
    roof = rated_roof(gpu, rating)
    assert roof
    marks = [_Mark(one.case, one.case.flops / one.seconds) for one in expected if one.case.flops]
    series = _series(marks, " at best")
    return _draw(_NamedRoof(short_name(gpu), roof, rating), [], series, marks, None, width, height, shade)


def _marks(run: BenchRun, rating: str) -> list[_Mark]:
    """A copy has no FLOPs, and so no place on either axis."""
    shown = [*run.kernels, *(result for result in run.results if result.case.rating == rating)]
    return [_Mark(result.case, result.flop_per_s) for result in shown if result.case.flops]


def _series(marks: Sequence[_Mark], suffix: str) -> list[Series]:
    groups: dict[tuple[str, str, str], list[Point]] = {}
    for mark in marks:
        look = ("kernels" if mark.case.kernel else f"{mark.case.series} matmuls", *case_look(mark.case))
        groups.setdefault(look, []).append(mark.point)
    return [Series(name + suffix, points, False, marker, style) for (name, marker, style), points in groups.items()]


def _draw(
    main: _NamedRoof,
    others: Sequence[_NamedRoof],
    series: Sequence[Series],
    marks: Sequence[_Mark],
    selected: _Mark | None,
    width: int,
    height: int,
    shade: str,
) -> list[Text]:
    roofs, ridge = [*others, main], main.roof.ridge
    points = [point for one in series for point in one.points]
    # Wide enough for the words on each side of every ridge.
    xs = [x * margin for x, _ in points for margin in (0.6, 1.7)]
    xs += [ridge / 100, ridge * 60, *(one.roof.ridge * 12 for one in roofs)]
    left, right = min(xs), max(xs)
    rates = [y for _, y in points] + [one.roof.at(x) for one in roofs for x in (left, right)]
    # The top row is kept for the label of the highest roof, and the bottom row for those of the two regimes.
    row = (max(rates) / min(rates)) ** (1 / max(1, height - 5.5))
    bottom, top = min(rates) / row**1.25, max(rates) * row**1.25

    def outline(one: _NamedRoof) -> list[Point]:
        return [(x, one.roof.at(x)) for x in (left, max(left, one.roof.ridge), right)]

    colour = "cyan" if any(one.style == ACCENT for one in series) else ACCENT
    lines = [Series("", outline(one), True, "", one.style) for one in others]
    lines.append(Series("", outline(main), True, "", colour, solid=True, shade=shade))
    corner = (ridge, main.roof.flop_per_s)
    under_corner = [(down, side) for down in (*range(2, height), 1) for side in (1, -1)]
    labels = [
        Label(["← memory-bound: waits for bytes", "← memory-bound"], [(ridge, bottom)], [(0, -1)], STRONG),
        Label(["compute-bound: waits for arithmetic →", "compute-bound →"], [(ridge, bottom)], [(0, 1)], STRONG),
        *_roof_labels(main, left, right, colour),
        Label([f"ridge {units.figures(ridge)}"], [corner], [(-1, 0), (-1, -1), *under_corner], colour),
        *(label for one in others for label in _roof_labels(one, left, right, one.style)),
    ]
    # A shape that ran in two ways is named once, at the selected or else the higher point.
    ranked = sorted(marks, key=lambda mark: (mark == selected, bool(mark.case.kernel), mark.flop_per_s))
    for name, mark in reversed({mark.case.shape.label or case_name(mark.case): mark for mark in ranked}.items()):
        shape = mark.case.shape
        names = [name] if shape.square or mark.case.kernel else [name, f"m={shape.m}"]
        label = Label(names, [mark.point], _AROUND, STRONG if mark == selected else MUTED)
        labels.insert(2 if mark == selected else len(labels), label)
    x = Axis("FLOPs a byte", log=True)
    y = Axis("FLOP/s", log=True, format=prefixed, include=[bottom, top])
    return plot([*lines, *series], width, height, x, y, selected.point if selected else None, labels, [corner])


def _roof_labels(named: _NamedRoof, left: float, right: float, style: str) -> list[Label]:
    """One above the flat part, and one above the slope."""
    roof, name = named.roof, named.name
    peak, memory = units.flop_rate(roof.flop_per_s), units.si(roof.bytes_per_s, "B/s")
    kind = "peak" if roof.rated else "best"
    along = [roof.ridge * (left / roof.ridge) ** part for part in (0.4, 0.3, 0.5, 0.2, 0.6, 0.1, 0.0)]
    return [
        Label(
            [f"{name}, {named.rating} {kind}: {peak}", f"{name}: {peak}", peak],
            [(right, roof.flop_per_s)],
            [(-1, -1), (1, -1)],
            style,
        ),
        Label(
            [f"{name}, memory: {memory}", f"memory: {memory}", memory],
            [(x, roof.at(x)) for x in along],
            [(0, -3), (0, -5), (-1, -1), (1, 3), (2, 1)],
            style,
        ),
    ]

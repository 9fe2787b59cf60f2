"""Line and scatter plots of an exact size. Lines are braille dots; a marker tells each series apart."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise, product

from rich.cells import cell_len
from rich.text import Text

from tensorscope.core.text.units import figures
from tensorscope.render.styles import CURSOR, MUTED, SERIES
from tensorscope.render.text import plain, printable

Point = tuple[float, float]
Cell = tuple[str, str]
MARKERS = "■▲○×▼+"
"""In ASCII they differ from each other, and from the `*` that stands for braille."""
_BRAILLE = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_CROWDED_MARKER_GAP = 14
_LARGEST = 1e300


@dataclass(frozen=True)
class Series:
    """The marker and the style default to those of its place in the list. An empty marker draws a bare line."""

    name: str
    points: Sequence[Point]
    line: bool = True
    marker: str | None = None
    style: str | None = None
    solid: bool = False
    """The line is drawn in half blocks, which read from further away than dots."""
    shade: str = ""
    """A background style for the area under the line."""


@dataclass(frozen=True)
class Label:
    """Words inside a plot. They cover nothing, and are left out if there is no room."""

    texts: Sequence[str]
    """Wordings to try, the best first."""
    anchors: Sequence[Point]
    offsets: Sequence[tuple[int, int]]
    """Places to try at each anchor: rows down from it, and columns to its right or left. 0 columns is centred."""
    style: str = ""


@dataclass(frozen=True)
class Axis:
    label: str = ""
    log: bool = False
    format: Callable[[float], str] = figures
    include: Sequence[float] = ()
    """Values that the range covers besides the data, such as 0 or the last step of a run."""
    ticks: Sequence[float] = ()
    """Where to put labels, instead of at round numbers."""

    def shows(self, value: float) -> bool:
        return abs(value) < _LARGEST and (value > 1 / _LARGEST or not self.log)


class _Scale:
    def __init__(self, axis: Axis, values: Sequence[float]) -> None:
        self.axis = axis
        places = [self._place(value) for value in (*values, *axis.include) if axis.shows(value)] or [0.0, 1.0]
        self.low, self.high = min(places), max(places)
        if self.high - self.low <= max(1e-9 * abs(self.high), 1 / _LARGEST):
            margin = 0.5 if axis.log else max(abs(self.high) / 10, 1e-9) if self.high else 1
            self.low, self.high = self.low - margin, self.high + margin

    def _place(self, value: float) -> float:
        return math.log10(value) if self.axis.log else value

    def fraction(self, value: float) -> float:
        return (self._place(value) - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[float]:
        ticks = self.axis.ticks or self._round_values(max(2, most))
        return sorted(tick for tick in ticks if self.axis.shows(tick) and -1e-9 <= self.fraction(tick) <= 1 + 1e-9)

    def _round_values(self, most: int) -> list[float]:
        span = self.high - self.low
        if not self.axis.log:
            return _multiples(self.low, self.high, most)
        if span < 0.8:
            return _multiples(10**self.low, 10**self.high, most)
        leads = (1, 2, 5) if 3 * span <= most else (1, 3) if 2 * span <= most else (1,)
        stride = math.ceil(span / most)
        powers = range(math.floor(self.low / stride) * stride, math.floor(self.high) + 1, stride)
        return [lead * 10.0**power for power in powers for lead in leads]


def _multiples(low: float, high: float, most: int) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(lead * unit for lead in (1, 2, 5, 10, 20) if (high - low) / (lead * unit) <= most)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]


class _Area:
    """The cells inside the axes. Each holds 2 × 4 dots, or one marker."""

    def __init__(self, columns: int, rows: int, x: _Scale, y: _Scale) -> None:
        self.columns, self.rows, self._x, self._y = columns, rows, x, y
        self.cells: list[list[Cell]] = [[(" ", "")] * columns for _ in range(rows)]
        self.backgrounds = [[""] * columns for _ in range(rows)]
        self._dots: dict[tuple[int, int], int] = {}

    def dot_x(self, value: float) -> int:
        return round(self._x.fraction(value) * (2 * self.columns - 1))

    def dot_y(self, value: float) -> int:
        return round((1 - self._y.fraction(value)) * (4 * self.rows - 1))

    def _path(self, points: Sequence[Point]) -> Iterator[tuple[int, int]]:
        dots = [dot for dot, _ in groupby((self.dot_x(x), self.dot_y(y)) for x, y in points)]
        for (x0, y0), (x1, y1) in pairwise(dots[:1] + dots):
            steps = max(abs(x1 - x0), abs(y1 - y0), 1)
            for step in range(steps + 1):
                yield round(x0 + (x1 - x0) * step / steps), round(y0 + (y1 - y0) * step / steps)

    def trace(self, points: Sequence[Point], style: str) -> None:
        for x, y in self._path(points):
            row, column = y // 4, x // 2
            bits = self._dots[row, column] = self._dots.get((row, column), 0) | _BRAILLE[x % 2][y % 4]
            self.cells[row][column] = chr(0x2800 + bits), style

    def stroke(self, points: Sequence[Point], style: str) -> None:
        for x, y in self._path(points):
            if x % 2 == 0:
                self.cells[y // 4][x // 2] = "▀▄"[y % 4 // 2], style

    def shade(self, points: Sequence[Point], style: str) -> None:
        for x, y in self._path(points):
            if x % 2 == 0:
                for row in range((y + 2) // 4, self.rows):
                    self.backgrounds[row][x // 2] = style

    def guide(self, point: Point) -> None:
        for row in range(self.dot_y(point[1]) // 4, self.rows):
            self.cells[row][self.dot_x(point[0]) // 2] = "┆", MUTED

    def write(self, label: Label) -> None:
        for text, (x, y), (down, side) in product(map(printable, label.texts), label.anchors, label.offsets):
            row, column, length = self.dot_y(y) // 4 + down, self.dot_x(x) // 2, cell_len(text)
            start = column + side + (1 if side > 0 else -length if side else -(length // 2))
            inside = 0 <= row < self.rows and 0 <= start <= self.columns - length
            if inside and all(cell[0] == " " for cell in self.cells[row][max(0, start - 1) : start + length + 1]):
                # The empty cells keep the row's length, and count as taken.
                self.cells[row][start : start + length] = [(text, label.style), *[("", label.style)] * (length - 1)]
                return

    def mark(self, points: Sequence[Point], marker: str, style: str, gap: int = 0) -> None:
        last = -gap
        for x, y in points:
            column = self.dot_x(x) // 2
            if abs(column - last) >= gap:
                self.cells[self.dot_y(y) // 4][column] = marker, style
                last = column


def plot(
    series: Sequence[Series],
    width: int,
    height: int,
    x: Axis = Axis(),
    y: Axis = Axis(),
    selected: Point | None = None,
    labels: Sequence[Label] = (),
    guides: Sequence[Point] = (),
) -> list[Text]:
    """Exactly `height` lines of `width` cells. Points that an axis cannot show, such as NaN, are left out.

    The label of `y` and the legend go on top; a series without a name is not in the legend. Earlier `labels` get
    their pick of the room. Each of `guides` is joined to the x axis by a dashed line.
    """
    drawn = [
        (
            [(a, b) for a, b in one.points if x.shows(a) and y.shows(b)],
            MARKERS[place % len(MARKERS)] if one.marker is None else one.marker,
            SERIES[place % len(SERIES)] if one.style is None else one.style,
            one,
        )
        for place, one in enumerate(series)
    ]
    keys = [
        Text.assemble((marker or ("▄▄" if one.solid else "⠒⠒"), style), " ", plain(one.name))
        for _, marker, style, one in drawn
        if one.name
    ]
    heading = _flow([plain(y.label, MUTED)] * bool(y.label) + keys, width)[: max(0, (height - 3) // 3)]
    rows = height - len(heading) - 2
    across = _Scale(x, [a for points, *_ in drawn for a, _ in points])
    up = _Scale(y, [b for points, *_ in drawn for _, b in points])
    ticks = {tick: y.format(tick) for tick in up.ticks(max(rows // 2, min(rows * 2 // 3, 5), min(rows, 3)))}
    margin = max(map(cell_len, ticks.values()), default=0)
    if rows < 1 or width - margin < 5:
        return [Text(" " * width) for _ in range(height)]

    area = _Area(width - margin - 1, rows, across, up)
    for point in guides:
        area.guide(point)
    for points, _, style, one in drawn:
        if one.shade:
            area.shade(points, one.shade)
        if one.line:
            (area.stroke if one.solid else area.trace)(points, style)
    for points, marker, style, one in drawn:
        crowded = one.line and len(points) > area.columns / 3
        if marker and (len(drawn) > 1 or not crowded):
            area.mark(points, marker, style, _CROWDED_MARKER_GAP * crowded)
    for points, marker, style, _ in drawn:
        if selected in points and selected:
            area.mark([selected], marker or MARKERS[0], f"{CURSOR} {style}")
    for label in labels:
        area.write(replace(label, anchors=[(a, b) for a, b in label.anchors if x.shows(a) and y.shows(b)]))

    label_at = {area.dot_y(tick) // 4: label for tick, label in ticks.items()}
    lines = list(heading)
    for row, cells in enumerate(area.cells):
        line = Text.assemble((label_at.get(row, "").rjust(margin) + ("┤" if row in label_at else "│"), MUTED))
        shaded = zip(cells, area.backgrounds[row], strict=True)
        styled = [(character, f"{style} {background}".strip()) for (character, style), background in shaded]
        for style, run in groupby(styled, key=lambda cell: cell[1]):
            line.append("".join(character for character, _ in run), style)
        lines.append(line)
    lines += _x_axis(area, across, margin)
    for line in lines:
        line.truncate(width, overflow="ellipsis", pad=True)
    return lines


def _flow(parts: Sequence[Text], width: int) -> list[Text]:
    lines: list[Text] = []
    for part in parts:
        if lines and lines[-1].cell_len + 2 + part.cell_len <= width:
            lines[-1].append("  ").append(part)
        else:
            lines.append(Text.assemble(part))
    return lines


def _x_axis(area: _Area, scale: _Scale, margin: int) -> list[Text]:
    """The label sits at the end of the rule, where it costs no line."""
    width = margin + 1 + area.columns
    rule, labels = list(" " * margin + "└" + "─" * area.columns), ""
    for tick in scale.ticks(area.columns // 9):
        column, label = margin + 1 + area.dot_x(tick) // 2, scale.axis.format(tick)
        start = min(column - len(label) // 2, width - len(label))
        if start > len(labels) or (not labels and start >= 0):
            rule[column], labels = "┬", labels.ljust(start) + label
    if scale.axis.label and len(name := f" {scale.axis.label} →") < area.columns:
        rule[-len(name) :] = name
    return [plain("".join(rule), MUTED), plain(labels, MUTED)]

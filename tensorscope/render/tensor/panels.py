"""The row of frames at the top: the inputs, the operators between them, and the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.segment import Segment

from tensorscope.core.text import units
from tensorscope.render.styles import CAUTION, GOOD, MUTED, STRONG
from tensorscope.render.tensor import zoom
from tensorscope.render.tensor.grid import CELL_SIZES, CellSize, Grid
from tensorscope.render.tensor.heatmap import Heatmap
from tensorscope.render.tensor.lines import Line, first_that_fits, fitted, gap, length, of_texts, words
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene
from tensorscope.render.text import plain, wrapped

Drawing = Grid | Heatmap
_NARROWEST = 17
_MOST_DRAWN = 7
_NARROW_AND_TALL = (3, 2)
_LISTING_WIDTH = 28
_LONGEST_CAPTION = 34


@dataclass(frozen=True)
class Panel:
    picture: Picture | None
    """None for the list of the inputs that there is no room to draw."""
    before: str
    """What stands to its left."""
    width: int


@dataclass(frozen=True)
class PanelRow:
    panels: tuple[Panel, ...]
    listed: tuple[Picture, ...]
    largest_cell: CellSize
    is_complete: bool
    """Whether every panel has all the width that it can use."""
    has_captions: bool

    @classmethod
    def plan(cls, scene: Scene, width: int, height: int, largest: CellSize = CELL_SIZES[0]) -> "PanelRow":
        """All the grids get cells of one size, the largest that lets each show its whole tensor."""
        *beside, result = scene.pictures
        room = max(1, min((width + 3) // (_NARROWEST + 1) - (width < 80), _MOST_DRAWN))
        drawn = beside if len(beside) < room else beside[: max(room - 2, 0)]
        listed = beside[len(drawn) :]
        pictures = [*drawn, *[None] * (bool(listed) and room > 1), result]
        between = ["", *(_between(scene, *pair) for pair in pairwise(pictures))]
        width -= sum(map(len, between))

        def wants(cell: CellSize) -> list[int | None]:
            most = min(width // len(pictures) * 2, width) - 3
            return [_width_as_numbers(each, most, height - 2, cell) if each else None for each in pictures]

        tightest = wants(CELL_SIZES[-1])
        others = [
            tight or (_width_as_dots(each, width, height - 2) if each else _LISTING_WIDTH)
            for each, tight in zip(pictures, tightest, strict=True)
        ]
        for cell in CELL_SIZES[CELL_SIZES.index(largest) :]:
            found = wants(cell)
            widths = [wanted or other for wanted, other in zip(found, others, strict=True)]
            if sum(widths) <= width and found.count(None) == tightest.count(None):
                break
        else:
            cell = max(_NARROW_AND_TALL, largest, key=CELL_SIZES.index)
        is_complete = sum(widths) <= width
        captions = [_caption_width(each, each is result) if each else 0 for each in pictures]
        panels = tuple(map(Panel, pictures, between, _shared_out(widths, captions, width)))
        has_captions = all(panel.width >= caption for panel, caption in zip(panels, captions, strict=True))
        return cls(panels, tuple(listed), cell, is_complete, has_captions)


def _between(scene: Scene, left: Picture | None, right: Picture | None) -> str:
    if left in scene.companions:
        return " "
    if right is scene.result:
        return " → "
    operators = scene.result.details.operators
    return f" {operators[scene.inputs.index(left)]} " if operators and left else " "


def _width_as_numbers(picture: Picture, width: int, height: int, cell: CellSize) -> int | None:
    if not picture.layout.numel:
        return 30
    grid = None if picture.zoom or picture.channel is not None else Grid.whole(picture, width, height, cell)
    return max(grid.used[0] + 3, _NARROWEST) if grid else None


def _width_as_dots(picture: Picture, width: int, height: int) -> int:
    if not picture.layout.numel:
        return 30
    if picture.zoom == 0:
        return width
    if picture.drawn_layout.rank < 2:
        return min(max(2 * math.isqrt(picture.layout.numel), _NARROWEST), 2 * height + 8)
    return max(Heatmap(picture, zoom.best(zoom.scales(picture, width, height)), width, height).used[0] + 4, _NARROWEST)


def _caption_width(picture: Picture, is_result: bool) -> int:
    longest = max(length(titles(picture)[not is_result]), len(f"stride {picture.layout.stride}"))
    return min(longest + 5, _LONGEST_CAPTION + 10 * is_result)


def _shared_out(wanted: Sequence[int], captions: Sequence[int], width: int) -> list[int]:
    """The narrowest are served first, then the captions get their room, and what is left is spread evenly."""
    widths, count = [0] * len(wanted), len(wanted)
    for done, n in enumerate(sorted(range(count), key=wanted.__getitem__)):
        widths[n] = min(wanted[n], (width - sum(widths)) // (count - done))
    for n in reversed(range(count)):
        widths[n] += max(0, min(captions[n] - widths[n], width - sum(widths)))
    share, rest = divmod(width - sum(widths), count)
    return [each + share + rest * (n == count - 1) for n, each in enumerate(widths)]


def zoom_level(picture: Picture, width: int, height: int, largest: CellSize) -> int:
    """Left to itself, a tensor shows its numbers for as long as most of a slice is in sight."""
    if picture.zoom is not None:
        return max(min(picture.zoom, len(zoom.scales(picture, width, height))), picture.channel is not None)
    key = ("zoom", width, height)
    if key not in picture.drawn:
        grid = Grid.plan(picture, width, height, largest)
        is_legible = len(grid.rows) * len(grid.columns) >= 0.85 * grid.table.rows * grid.table.columns
        as_numbers = (is_legible and picture.channel is None) or not picture.has_numbers
        found = [] if as_numbers else zoom.scales(picture, width, height)
        picture.drawn[key] = found.index(zoom.best(found)) + 1 if found else 0
    level: int = picture.drawn[key]
    return level


def drawing(picture: Picture, width: int, height: int, largest: CellSize) -> Drawing | None:
    if not picture.layout.numel:
        return None
    if level := zoom_level(picture, width, height, largest):
        return Heatmap(picture, zoom.scales(picture, width, height)[level - 1], width, height)
    return Grid.plan(picture, width, height, largest)


def titles(picture: Picture, style: str = STRONG) -> list[Line]:
    """From the fullest to the shortest."""
    facts, name = picture.facts, words(picture.title, style)
    shape = "" if facts.shape is None else f" {facts.shape}"
    last_part = words("…" + picture.title.rpartition(".")[2], style) if "." in picture.title else name
    kind = words(f" · {'NumPy ' * facts.numpy}{facts.dtype}{shape}")
    tight = words(shape.replace(", ", ","))
    return [[name, kind], [name, words(shape)], [name, tight], [last_part, tight], [name], [last_part]]


def edges(picture: Picture, result: Picture, plan: Drawing | None, width: int, style: str) -> tuple[Line, Line]:
    """The title and the caption. A note that the caption has no room for goes after the title, if it can."""
    notes = plan.notes() if plan else []
    if (key := ("edges", width, style, *notes)) not in picture.drawn:
        picture.drawn[key] = _edges(picture, result, notes, width - 5, style)
    found: tuple[Line, Line] = picture.drawn[key]
    return found


def _edges(picture: Picture, result: Picture, notes: list[str], room: int, style: str) -> tuple[Line, Line]:
    facts = picture.facts
    choices = titles(picture, style)[picture is not result and facts.dtype == result.facts.dtype :]
    if facts.layout is None:
        return first_that_fits(choices, room), []
    stride = f"stride {facts.layout.stride}" * bool(facts.layout.rank)
    # The line of working tells which slice of the result is in sight, and nothing tells it for an input.
    notes.insert(1 if picture is result else 2, stride if len(stride) <= room else stride.replace(", ", ","))
    caption: Line = []
    left_over = [note for note in notes if not _add(caption, words(note, MUTED), room)]
    wanted = len(left_over[0]) + 3 if left_over else 0
    title = next((each for each in choices[:3] if length(each) + wanted <= room), None) or first_that_fits(
        choices, room
    )
    for note in left_over:
        _add(title, words(note, MUTED), room)
    _add(caption, words(" ".join(name or "_" for name in facts.axes), "magenta"), room)
    _add(caption, words("contiguous", GOOD) if facts.contiguous else words("not contiguous", CAUTION), room)
    return title, caption


def _add(line: Line, note: Segment, room: int) -> bool:
    """False if it does not fit."""
    fits = length([*line, note]) + 3 * bool(line) <= room
    if fits and note.text:
        line += [*[words(" · ", MUTED)] * bool(line), note]
    return fits or not note.text


def without_elements(picture: Picture, width: int) -> list[Line]:
    told = picture.facts.note if picture.facts.layout is None else "No elements: one of the sizes is 0."
    return [[gap(width)], *of_texts(wrapped(plain(told), width, indent=1), width)]


def listing(pictures: Sequence[Picture], width: int, height: int) -> list[Line]:
    """One line each, with how many of its elements are lit."""
    lines = []
    for picture in pictures[: height - (len(pictures) > height)]:
        count = f" ‹{units.count(len(picture.lit.slots))}›" if picture.lit and picture.lit.slots else ""
        room = width - len(count) - 1
        name = picture.name if len(picture.name) <= room else "…" + picture.name[len(picture.name) + 1 - room :]
        label = first_that_fits([titles(picture)[1], [words(name, STRONG)]], room)
        lines.append([gap(1), *fitted(label, room), words(count, CAUTION)])
    more = [fitted([words(f" … {len(pictures) - len(lines):,} more", MUTED)], width)]
    return lines + more * (len(pictures) > len(lines))

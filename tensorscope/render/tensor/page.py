"""A whole scene for one size: the row of grids, the line of working, the storage, and the layout and values."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorscope.core.layout.strides import Index
from tensorscope.render.styles import ACCENT, FRAME, KEY, STRONG
from tensorscope.render.tensor import facts, panels, sentences, values
from tensorscope.render.tensor.grid import CELL_SIZES, CellSize, Grid
from tensorscope.render.tensor.lines import Line, fitted, framed, gap, of_texts, side_by_side, words
from tensorscope.render.tensor.panels import Drawing, Panel, PanelRow
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene
from tensorscope.render.tensor.strip import Strip

WIDE, _VERY_WIDE = 110, 160
_VALUES_WIDTH = 28
_LINES_OF_ABOUT = 9
_LEAST_GRIDS, _LEAST_STORAGE, _MOST_STORAGE = 6, 3, 14


class Heights(NamedTuple):
    """With their frames."""

    grids: int
    working: int
    storage: int

    @classmethod
    def within(cls, height: int) -> "Heights":
        storage = min(round(height * 0.38), height - _LEAST_GRIDS - 1, _MOST_STORAGE)
        storage, working = storage if storage >= _LEAST_STORAGE else 0, int(height > 4)
        return cls(max(height - storage - working, 3), working, storage)


class Page:
    """Where everything goes. It does not depend on the cursor, so it is kept from key to key."""

    def __init__(self, scene: Scene, width: int, heights: Heights, largest: CellSize = CELL_SIZES[0]) -> None:
        self.scene, self.width, self.heights = scene, width, heights
        result = scene.result
        about = facts.panel_width(result, width)
        self._about_below = width >= WIDE and heights.storage >= 7 and about <= width // 2
        self._values_below = self._about_below and width >= _VERY_WIDE
        self._about_width = about
        self._storage_width = width - about * self._about_below - _VALUES_WIDTH * self._values_below
        self._has_working = bool(scene.inputs)
        self._arrange(largest)
        # The storage hands the grids the lines that it can do without.
        is_cramped = any(not isinstance(plan, Grid) or not plan.is_whole for plan in map(self.drawing, self.pictures))
        needed = min(self.strip.height, max(len(self.strip.bands), 2)) if is_cramped else self.strip.height
        needed = max(self.strip.height, _LINES_OF_ABOUT) if self._about_below else max(needed, 1)
        if (spare := heights.storage - 2 - needed) > 0 and scene.result.show_cursor:
            self.heights = Heights(heights.grids + spare, heights.working, heights.storage - spare)
            self._arrange(largest)
        if self._about_below and scene.result.show_cursor:
            self.strip.grow_to(self.heights.storage - 2)
        if scene.active not in self.pictures:  # A smaller window has no room for the input that had the cursor.
            scene.activate(result)

    def _arrange(self, largest: CellSize) -> None:
        scene, heights = self.scene, self.heights
        self.row = PanelRow.plan(scene, self.width, heights.grids, largest)
        self._about_above = False
        if not self._about_below:
            narrower = PanelRow.plan(scene, self.width - self._about_width, heights.grids, largest)
            if len(scene.pictures) == 1 or (narrower.is_complete and narrower.has_captions and not narrower.listed):
                self.row, self._about_above = narrower, True
        self.pictures = [panel.picture for panel in self.row.panels if panel.picture]
        self.strip = Strip(scene, self.pictures, self._storage_width - 2, heights.storage - 2)

    @property
    def shows_layout(self) -> bool:
        return self._about_above or self._about_below

    def _inside(self, picture: Picture) -> tuple[int, int, CellSize]:
        width = next(panel.width for panel in self.row.panels if panel.picture is picture)
        return width - 2, self.heights.grids - 2, self.row.largest_cell

    def drawing(self, picture: Picture) -> Drawing | None:
        return panels.drawing(picture, *self._inside(picture))

    def zoom_level(self, picture: Picture) -> int:
        return panels.zoom_level(picture, *self._inside(picture)) if picture.layout.numel else 0

    def slots(self, picture: Picture) -> Iterator[int]:
        """Those whose cells are drawn."""
        plan = self.drawing(picture)
        yield from plan.slots() if plan else ()
        for band in self.strip.bands if self.heights.storage else ():
            yield from band.slots() if band.picture is picture else ()
        if picture.facts.slots and (picture.show_cursor or picture is self.scene.result):
            yield picture.slot

    def index_at(self, x: int, y: int) -> tuple[Picture, Index | None] | None:
        for panel in self.row.panels if y < self.heights.grids else ():
            x -= len(panel.before)
            if 0 <= x < panel.width and panel.picture:
                plan = self.drawing(panel.picture)
                return panel.picture, plan.index_at(x - 1, y - 1) if plan else None
            x -= panel.width
        return None

    def slot_at(self, x: int, y: int) -> tuple[Picture, int] | None:
        y -= self.heights.grids + self.heights.working + 1
        return self.strip.slot_at(x - 1, y) if y >= 0 and x < self._storage_width else None

    def lines(self, has_focus: bool = False) -> list[Line]:
        scene, heights = self.scene, self.heights
        blocks = []
        for panel in self.row.panels:
            if panel.before:
                middle = heights.grids // 2
                blocks.append(
                    [
                        [words(panel.before, STRONG) if y == middle else gap(len(panel.before))]
                        for y in range(heights.grids)
                    ]
                )
            is_active = has_focus and panel.picture is scene.active and not scene.in_storage
            blocks.append(self._panel(panel, is_active))
        if self._about_above:
            blocks.append(self.about(self._about_width, heights.grids))
        lines = side_by_side(blocks)
        if heights.working:
            is_worked = self._has_working and scene.result.on_element
            line = sentences.working(scene, self.width) if is_worked else sentences.formula(scene.result, self.width)
            lines.append(fitted(line, self.width))
        if heights.storage:
            has_dots = any(map(self.zoom_level, self.pictures))
            lines += side_by_side([self._storage(has_focus and scene.in_storage, has_dots), *self._beside_storage()])
        return lines

    def _framed(self, body: list[Line], size: tuple[int, int], edges: tuple[Line, Line], is_active: bool) -> list[Line]:
        is_double = is_active and self.scene.result.look.is_plain
        return framed(body, size, *edges, ACCENT if is_active else FRAME, is_double)

    def _panel(self, panel: Panel, is_active: bool) -> list[Line]:
        picture, size = panel.picture, (panel.width, self.heights.grids)
        if picture is None:
            body = panels.listing(self.row.listed, panel.width - 2, size[1] - 2)
            return self._framed(body, size, ([words(f"{len(self.row.listed):,} more")], []), False)
        # A move along a row of a product leaves the left factor as it was.
        state = (size, self.row.largest_cell, is_active, picture.state)
        drawn_for, lines = picture.drawn.get("last panel", (None, []))
        if drawn_for != state:
            plan = self.drawing(picture)
            body = plan.lines() if plan else panels.without_elements(picture, panel.width - 2)
            edges = panels.edges(picture, self.scene.result, plan, panel.width, KEY if is_active else STRONG)
            picture.forget_drawings_if_many()
            picture.drawn["last panel"] = state, (lines := self._framed(body, size, edges, is_active))
        return list(lines)

    def _storage(self, is_active: bool, has_dots: bool) -> list[Line]:
        result, width = self.scene.result, self._storage_width
        has_sources = result.show_cursor and bool(self.scene.inputs) and not self.scene.is_alone
        key = ("colour key", has_sources, has_dots, width)
        if key not in result.drawn:
            result.drawn[key] = (
                values.colour_key(result, has_sources, has_dots, width - 5) if result.layout.numel else []
            )
        title = [words(self.strip.title(), KEY if is_active else "")]
        return self._framed(self.strip.lines(), (width, self.heights.storage), (title, result.drawn[key]), is_active)

    def _beside_storage(self) -> list[list[Line]]:
        result, height = self.scene.result, self.heights.storage
        if not self._values_below:
            return [self.about(self._about_width, height)] if self._about_below else []
        if (key := ("values", height)) not in result.drawn:
            body = values.lines(result, _VALUES_WIDTH - 2, height - 2)
            result.drawn[key] = framed(body, (_VALUES_WIDTH, height), [words("Values")], [], FRAME)
        return [self.about(self._about_width, height, with_values=False), result.drawn[key]]

    def about(self, width: int, height: int, with_values: bool = True) -> list[Line]:
        """The layout, and under it the values if they have no panel of their own."""
        result, key = self.scene.result, ("about", width, height, with_values)
        if key not in result.drawn:
            with_values = with_values and result.has_numbers and height >= 8
            least = len(values.lines(result, width - 2, 0)) * with_values + (with_values and height > 8)
            body = of_texts(facts.lines(result, width - 2, height - 2 - least), width - 2)
            body += values.lines(result, width - 2, height - 2 - len(body)) if with_values else []
            title = "Layout and values" if with_values else "Layout"
            result.drawn[key] = framed(body, (width, height), [words(title)], [], FRAME)
        lines: list[Line] = result.drawn[key]
        return lines

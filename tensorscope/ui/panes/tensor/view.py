"""The grid, the Layout panel and the storage strip, around one cursor."""

import re
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.timer import Timer
from textual.widget import Widget

from tensorscope.core.errors import InputError
from tensorscope.core.text.names import clip
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor import facts, grid, strip
from tensorscope.render.tensor.grid import Grid
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.strip import Strip
from tensorscope.ui.widgets.canvas import Canvas

_SECONDS_A_STEP = 0.22
_FAR = 1 << 62


class TensorView(Widget):
    PLACE = "Grid and storage"
    DEFAULT_CSS = "TensorView { height: 1fr; } TensorView #grid { width: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "prompt", "prompt", tooltip="go back to the prompt"),
        Binding("right,l", "move(0, 1)", "move; hjkl and the page keys work too", show=False, key_display="←↓↑→"),
        Binding("left,h", "move(0, -1)", show=False),
        Binding("up,k", "move(-1, 0)", show=False),
        Binding("down,j", "move(1, 0)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", f"move(0, -{_FAR})", show=False),
        Binding("end", f"move(0, {_FAR})", show=False),
        Binding("t", "write('transpose')", "transpose", tooltip="transpose the last two dims"),
        Binding("v", "write('view')", "view", tooltip="start a view"),
        Binding("c", "write('contiguous')", "contiguous", tooltip="make it contiguous"),
        Binding("w", "walk", "walk", tooltip="play or stop the walk through the storage"),
        Binding("b", "ask('bits')", "bits", tooltip="open this element in Dtypes"),
        Binding("r", "write('rearrange')", "rearrange", tooltip="start a rearrange"),
        Binding("p", "write('permute')", "permute", tooltip="start a permute"),
        Binding("s", "write('slice')", "slice", tooltip="start a slice"),
        Binding("g", "ask('go')", "go to", tooltip="go to an index or a slot"),
        Binding("right_square_bracket", "pick(1)", "next slice of the picked dim", show=False),
        Binding("left_square_bracket", "pick(-1)", "previous slice of the picked dim", show=False),
        Binding("d", "pick_dim", "pick another dim to slice along", show=False),
    ]

    class Wants(Message):
        """Something that only the pane can do: `cells`, `bits`, `go`, or code for an operation."""

        def __init__(self, what: str) -> None:
            super().__init__()
            self.what = what

    def __init__(self) -> None:
        super().__init__()
        self.picture: Picture | None = None
        self.notice = "Loading torch… You can type already."
        self.grid = Canvas(self._draw_grid, "", id="grid")
        self.about = Canvas(self._draw_about, "Layout")
        self.storage = Canvas(self._draw_storage, "Storage")
        self.grid.can_focus = self.storage.can_focus = True
        self._walk: Timer | None = None

    def compose(self) -> ComposeResult:
        yield Horizontal(self.grid, self.about)
        yield self.storage

    def set_storage_height(self, height: int) -> None:
        self.storage.display, self.storage.styles.height = height > 0, height

    def on_resize(self) -> None:
        self._fit()
        self.call_after_refresh(self.cursor_moved)

    def show(self, picture: Picture | None) -> None:
        self.stop_walk()
        self.picture = picture
        self._fit()
        self.about.redraw()
        self.storage.caption(strip.title(picture) if picture else "Storage")
        self.redraw()
        self.call_after_refresh(self.cursor_moved)

    def missing(self, picture: Picture) -> tuple[int, ...]:
        """The slots in sight whose cells have not been fetched."""
        in_grid = Grid.plan(picture, *self.grid.size).slots() if picture.layout.numel else ()
        return picture.missing([*in_grid, *Strip(picture, *self.storage.size).slots()])

    def cursor_moved(self) -> None:
        if self.picture and self.missing(self.picture):
            self.post_message(self.Wants("cells"))
        else:
            self.redraw()

    def redraw(self) -> None:
        plan = self._grid_plan()
        self.grid.caption(grid.title(self.picture) if self.picture else "Tensor", plan.pickers() if plan else "")
        self.grid.redraw()
        self.storage.redraw()

    def go_to(self, place: str) -> None:
        """`2, 1` is an index, and `slot 6` a slot."""
        picture = self.picture
        if picture is None or not re.fullmatch(r"\s*(slot|s|@)?[-\d\s,()\[\]]{1,400}", place, re.ASCII):
            raise InputError(f"cannot go to {clip(place)!r}; give an index such as 2, 1 or a slot such as slot 6")
        numbers = [int(number) for number in re.findall(r"-?\d+", place)]
        is_slot = place.strip()[0] in "s@"
        sizes = (picture.facts.slots,) if is_slot else picture.layout.shape
        if len(numbers) != len(sizes) or not all(-n <= i < n for i, n in zip(numbers, sizes, strict=True)):
            within = f"a storage of {sizes[0]:,} slots" if is_slot else f"the shape {sizes}"
            raise InputError(f"{clip(place.strip())} is not within {within}")
        if is_slot:
            picture.go_to_slot(numbers[0] % sizes[0])
        else:
            picture.go_to_index(i % n for i, n in zip(numbers, sizes, strict=True))
        self.cursor_moved()

    def stop_walk(self) -> bool:
        walk, self._walk = self._walk, None
        if walk:
            walk.stop()
        return walk is not None

    def action_move(self, down: int, right: int) -> None:
        self.stop_walk()
        if self.picture and self.storage.has_focus:
            self.picture.go_to_slot(self.picture.slot + right + down * Strip(self.picture, *self.storage.size).per_band)
        elif self.picture and (plan := self._grid_plan()):
            self.picture.go_to_index(plan.moved(down, right))
        self.cursor_moved()

    def action_page(self, by: int) -> None:
        if plan := self._grid_plan():
            self.action_move(by * len(plan.rows), 0)

    def action_pick(self, by: int) -> None:
        if (picture := self.picture) and picture.layout.rank > 2:
            picture.go_to_index(i + by * (dim == picture.picked_dim) for dim, i in enumerate(picture.index))
            self.cursor_moved()

    def action_pick_dim(self) -> None:
        if (picture := self.picture) and picture.layout.rank > 2:
            picture.picked_dim = (picture.picked_dim + 1) % (picture.layout.rank - 2)
            self.redraw()

    def action_walk(self) -> None:
        if not self.stop_walk() and (picture := self.picture) and picture.layout.numel > 1:
            if picture.layout.position(picture.index) == picture.layout.numel - 1:
                picture.go_to_index(picture.layout.index(0))
                self.cursor_moved()
            self._walk = self.set_interval(_SECONDS_A_STEP, lambda: self._walk_on(picture))

    def action_write(self, operation: str) -> None:
        self.post_message(self.Wants(operation))

    action_ask = action_write

    def action_prompt(self) -> None:
        self.screen.set_focus(self.screen.query_one("Prompt"))

    def on_click(self, event: events.Click) -> None:
        picture, plan = self.picture, self._grid_plan()
        if picture is None or picture.facts.layout is None:
            return
        in_grid, in_storage = (event.screen_offset - part.content_region.offset for part in (self.grid, self.storage))
        if self.grid.size.contains_point(in_grid) and plan and (index := plan.index_at(*in_grid)) is not None:
            picture.go_to_index(index)
        slot = Strip(picture, *self.storage.size).slot_at(*in_storage)
        if slot is not None:
            picture.go_to_slot(slot)
        self.stop_walk()
        self.cursor_moved()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1, 0)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1, 0)

    def on_hide(self) -> None:
        self.stop_walk()

    def _walk_on(self, picture: Picture) -> None:
        position = picture.layout.position(picture.index) + 1
        if position >= picture.layout.numel - 1:
            self.stop_walk()
        picture.go_to_index(picture.layout.index(position))
        self.cursor_moved()

    def _fit(self) -> None:
        self.about.styles.width = facts.panel_width(self.picture, self.size.width or self.app.size.width)

    def _grid_plan(self) -> Grid | None:
        return Grid.plan(self.picture, *self.grid.size) if self.picture and self.picture.layout.numel else None

    def _draw_grid(self, width: int, height: int) -> list[Text]:
        if self.picture is None:
            return [*[Text()] * ((height - 1) // 2), Text(self.notice.center(width).rstrip(), MUTED)]
        plan = self._grid_plan()
        return plan.lines() if plan else grid.without_elements(self.picture, width)

    def _draw_about(self, width: int, height: int) -> list[Text]:
        return facts.lines(self.picture, width, height) if self.picture else []

    def _draw_storage(self, width: int, height: int) -> list[Text]:
        return Strip(self.picture, width, height).lines() if self.picture and self.picture.facts.layout else []

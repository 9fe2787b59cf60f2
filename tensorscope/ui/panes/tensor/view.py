"""The picture: a result, its inputs and their storages, around one cursor."""

from collections.abc import Callable
from enum import StrEnum
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.timer import Timer

from tensorscope.core.errors import InputError
from tensorscope.render.styles import FRAME, MUTED
from tensorscope.render.tensor.lines import Line, framed, of_texts, words
from tensorscope.render.tensor.page import Heights, Page
from tensorscope.render.tensor.palette import Look
from tensorscope.render.tensor.picture import Picture
from tensorscope.render.tensor.scene import Scene
from tensorscope.ui.panes.tensor import choices
from tensorscope.ui.widgets.canvas import Canvas

_SECONDS_A_STEP = 0.22
_FAR = 1 << 62


class Errand(StrEnum):
    """What only the pane can do."""

    BITS = "bits"
    GO_TO = "go"


class TensorView(Canvas, can_focus=True):
    PLACE = "Grid and storage"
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
        Binding("tab", "storage(True)", "go on to the storage", show=False),
        Binding("shift+tab", "storage(False)", show=False),
        Binding("i", "next_input", "inputs", tooltip="move the cursor to the next input, and back to the result"),
        Binding(
            "right_square_bracket", "pick(1)", "slices", key_display="[ ]", tooltip="show the slice before or after"
        ),
        Binding("o", "choose('colour')", "colours", tooltip="colour by value or by origin"),
        Binding("z", "zoom(0)", "zoom", tooltip="switch between the numbers and the whole tensor"),
        Binding("plus,equals_sign", "zoom(-1)", "zoom in", show=False),
        Binding("minus", "zoom(1)", "zoom out", show=False),
        Binding("f", "choose('alone')", "alone", tooltip="hide or show the inputs, to see the layout and values"),
        Binding("t", "write('transpose')", "transpose", tooltip="transpose the last two dims"),
        Binding("w", "walk", "walk", tooltip="play or stop the walk through the storage"),
        Binding("b", "ask('bits')", "bits", tooltip="open this element in Dtypes"),
        Binding("v", "write('view')", "view", tooltip="start a view"),
        Binding("c", "write('contiguous')", "contiguous", tooltip="make it contiguous"),
        Binding("r", "write('rearrange')", "rearrange", tooltip="start a rearrange"),
        Binding("p", "write('permute')", "permute", tooltip="start a permute"),
        Binding("s", "write('slice')", "slice", tooltip="start a slice"),
        Binding("g", "ask('go')", "go to", tooltip="go to an index or a slot"),
        Binding("n", "choose('non-finite')", "go to the next NaN or infinity", show=False),
        Binding("left_square_bracket", "pick(-1)", show=False),
        Binding("d", "choose('pick')", "pick another dim to slice along", show=False),
        Binding("x", "choose('columns')", "draw another dim across", show=False),
        Binding("y", "choose('rows')", "draw another dim downwards", show=False),
        Binding("a", "choose('image')", "draw a dim of 3 as the colours of an image, or stop", show=False),
    ]

    class Asks(Message):
        def __init__(self, errand: Errand) -> None:
            super().__init__()
            self.errand = errand

    class Writes(Message):
        """A key asks for the code of an operation, such as transpose."""

        def __init__(self, operation: str) -> None:
            super().__init__()
            self.operation = operation

    def __init__(self, fetch: Callable[[], None]) -> None:
        """`fetch` is called whenever something else may have come into sight."""
        super().__init__(self._lines, id="grid")
        self.scene: Scene | None = None
        self.notice = "Loading torch… You can type already."
        self._fetch = fetch
        self._page: Page | None = None
        self._walk: Timer | None = None
        self._offers = False, False
        """What the keys in the footer were last chosen for."""

    @property
    def picture(self) -> Picture | None:
        """The one that the cursor is in."""
        return self.scene.active if self.scene else None

    @property
    def page(self) -> Page | None:
        page = self._page
        is_current = (
            page and page.scene is self.scene and (not self.size.width or (page.width, sum(page.heights)) == self.size)
        )
        if self.scene and not is_current:
            self._page = self.page_for(self.scene)
        return self._page if self.scene else None

    def page_for(self, scene: Scene) -> Page:
        """Out of sight, the pane has no size, and so goes by the window's."""
        width, height = self.size if self.size.width else self.app.size
        self._dress(scene)
        return Page(scene, width, Heights.within(height))

    def _dress(self, scene: Scene) -> None:
        scene.set_look(Look(scene.result.look.colouring, self.app.current_theme.dark, self.app.has_class("-plain")))

    def on_mount(self) -> None:
        self.app.theme_changed_signal.subscribe(self, lambda theme: self.lay_out_again())

    def on_resize(self) -> None:
        self._fetch()

    def on_focus(self) -> None:
        self._changed()

    on_blur = on_focus

    def show(self, page: Page | None) -> None:
        self.stop_walk()
        self.scene, self._page = page.scene if page else None, page
        self._changed()

    def lay_out_again(self) -> None:
        self._page = None
        self._changed()

    def _changed(self) -> None:
        self.redraw()
        if (offers := (self._has_others, self._has_slices)) != self._offers:
            self._offers = offers
            self.refresh_bindings()
        self._fetch()

    def cursor_moved(self) -> None:
        if self.scene:
            self.scene.cursor_moved()
            self._changed()

    def go_to(self, place: str) -> None:
        """`2, 1` is an index, and `slot 6` a slot."""
        if self.picture is None:
            raise InputError("there is no tensor to put the cursor in")
        choices.go_to(self.picture, place)
        self.cursor_moved()

    def stop_walk(self) -> bool:
        walk, self._walk = self._walk, None
        if walk:
            walk.stop()
        return walk is not None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "next_input" or (action, parameters) == ("choose", ("alone",)):
            return self._has_others
        return action != "pick" or self._has_slices

    @property
    def _has_slices(self) -> bool:
        return self.picture is not None and self.picture.picked_dim is not None

    @property
    def _has_others(self) -> bool:
        return bool(self.scene and (self.scene.inputs or self.scene.companions))

    def action_move(self, down: int, right: int) -> None:
        self.stop_walk()
        if (page := self.page) is None:
            return
        picture = page.scene.active
        if page.scene.in_storage:
            picture.go_to_slot(picture.slot + right + down * page.strip.slots_a_row())
        elif plan := page.drawing(picture):
            picture.go_to_index(plan.moved(down, right))
        self.cursor_moved()

    def action_page(self, by: int) -> None:
        if (page := self.page) and (plan := page.drawing(page.scene.active)):
            self.action_move(by * plan.page_height, 0)

    def action_pick(self, by: int) -> None:
        if picture := self.picture:
            picture.go_to_index(i + by * (dim == picture.picked_dim) for dim, i in enumerate(picture.index))
            self.cursor_moved()

    def action_storage(self, forwards: bool) -> None:
        if (page := self.page) and page.heights.storage and page.scene.in_storage != forwards:
            page.scene.activate(page.scene.result, in_storage=forwards)
            self._changed()
        else:
            (self.screen.focus_next if forwards else self.screen.focus_previous)()

    def action_next_input(self) -> None:
        if page := self.page:
            self.stop_walk()
            page.scene.activate(page.pictures[(page.pictures.index(page.scene.active) + 1) % len(page.pictures)])
            self._changed()

    def action_zoom(self, by: int) -> None:
        if page := self.page:
            choices.zoom(page, by)
            self.lay_out_again()

    def action_choose(self, what: str) -> None:
        try:
            if self.scene:
                choices.BY_KEY[what](self.scene)
        except InputError as error:
            self.notify(str(error), severity="warning")
        self.lay_out_again()

    def action_walk(self) -> None:
        if not self.stop_walk() and (picture := self.picture) and picture.layout.numel > 1:
            if picture.layout.position(picture.index) == picture.layout.numel - 1:
                picture.go_to_index(picture.layout.index(0))
                self.cursor_moved()
            self._walk = self.set_interval(_SECONDS_A_STEP, lambda: self._walk_on(picture))

    def action_write(self, operation: str) -> None:
        self.post_message(self.Writes(operation))

    def action_ask(self, errand: str) -> None:
        self.post_message(self.Asks(Errand(errand)))

    def action_prompt(self) -> None:
        self.screen.set_focus(self.screen.query_one("Prompt"))

    def on_click(self, event: events.Click) -> None:
        if (page := self.page) is None:
            return
        if in_grid := page.index_at(event.x, event.y):
            picture, index = in_grid
            page.scene.activate(picture)
            picture.go_to_index(picture.index if index is None else index)
        elif in_storage := page.slot_at(event.x, event.y):
            picture, slot = in_storage
            page.scene.activate(picture, in_storage=True)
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

    def _lines(self, width: int, height: int) -> list[Line]:
        if page := self.page:
            return page.lines(self.has_focus)
        notice = [*[Text()] * ((height - 3) // 2), Text(self.notice.center(width - 2).rstrip(), MUTED)]
        return framed(of_texts(notice, width - 2), (width, height), [words("Tensor")], [], FRAME)

"""Choose a lesson and a step. From there on, the tour drives the other panes."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from tensorscope.core.text.names import pick_word
from tensorscope.learn import library
from tensorscope.learn.model import CODE_PANE, Place
from tensorscope.render.code import code_line
from tensorscope.render.styles import ACCENT, MUTED, STRONG
from tensorscope.render.text import plain, spread, wrapped
from tensorscope.ui.pane import Pane, Shared
from tensorscope.ui.panes.learn.listing import CodeListing
from tensorscope.ui.panes.learn.tour import Tour
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.dialogs import ask_file_to_open
from tensorscope.ui.widgets.rows import Rows

_VIEWS = ("lessons", CODE_PANE)
_NAME_COLUMN = 11
_LIST_ROWS, _SUMMARY_ROWS = 18, 5


class Choices(Rows):
    """Two stand side by side, so only the one with the focus has a full cursor."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "choose", "start", tooltip="start at the selected step")]

    def __init__(self, row: Callable[[int, int], Text], title: str) -> None:
        super().__init__(row, title)
        self._title = title

    def _lines(self, width: int, height: int) -> list[Text]:
        lines = super()._lines(width, height)
        below = self.count - self._top - len(lines)
        self.caption(self._title, f"{below} more ↓" if below else "")
        return lines

    def with_cursor(self, line: Text) -> Text:
        return super().with_cursor(line) if self.screen.focused is self else Text.assemble(("·", MUTED), line)

    def on_focus(self) -> None:
        self.redraw()

    def on_blur(self) -> None:
        self.redraw()


class LearnPane(Pane):
    HELP = (
        "A lesson runs real code and drives the other panes, with its text in a strip above them. Page down and page "
        "up move through it. Some steps ask for a prediction: press its letter, then enter. Some set a task that is "
        "checked as you type it in. "
        "Try anything on the way: F7 shows all the code with its output, and ctrl+g sets the step up again. "
        "Your own steps and fields are put aside, and come back when you "
        "leave with ctrl+x. `tensorscope learn views:4` reopens a step, and a lesson of your own is a text file."
    )
    SETTINGS = ("lesson", "view")
    DEFAULT_CSS = """
    LearnPane #menu Rows { width: 1fr; }
    LearnPane #about { height: 5; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "column(1)", "steps", tooltip="choose a step, or a lesson", key_display="←→"),
        Binding("left,h", "column(0)", show=False),
        Binding("v", "view", "code/lessons", tooltip="switch between the lessons and the code that has run"),
        Binding("ctrl+o", "open", "open a file", tooltip="open a lesson of your own"),
    ]

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self.tour = Tour(self)
        self._lessons = [library.built_in(name) for name in library.NAMES]
        self._selected = self._lessons[0]
        """The lesson whose steps are listed. It follows the cursor a moment later."""
        self._list, self._outline = Choices(self._lesson_row, "Lessons"), Choices(self._step_row, "Steps")
        self._about = Canvas(self._summary, "", id="about")
        self._menu = Vertical(Horizontal(self._list, self._outline), self._about, id="menu")
        self._listing = CodeListing(shared.session, lambda: self.tour.earlier_statements)

    def compose(self) -> ComposeResult:
        yield from (self._menu, self._listing)

    def on_mount(self) -> None:
        self.shared.session.listeners.append(self._steps_changed)

    def on_resize(self) -> None:
        self._about.styles.height = max(_SUMMARY_ROWS, self.size.height - _LIST_ROWS)

    def enter(self) -> None:
        self._select(self.tour.last_place or Place(self._selected))
        self._show(CODE_PANE if self.tour.place else _VIEWS[0])

    async def configure(self, settings: Mapping[str, str]) -> None:
        self._show(pick_word(settings.get("view", _VIEWS[0]), _VIEWS, "view"))
        if "lesson" in settings:
            await self.tour.go(library.find(settings["lesson"]))
            self.tour.complain()

    def unsaved_work(self) -> str:
        return " and ".join(self.tour.unsaved_aside)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return self._menu.display or action != "column"

    def on_rows_moved(self, message: Rows.Moved) -> None:
        if message.rows is self._list:
            self._selected = self._lessons[self._list.index]
            self._describe(0)
        else:
            self._about.redraw()

    def on_rows_chosen(self) -> None:
        self.tour.start(self.tour.reread(Place(self._selected, self._outline.index)))

    def action_column(self, index: int) -> None:
        self.screen.set_focus((self._list, self._outline)[index])

    def action_view(self) -> None:
        self._show(_VIEWS[self._menu.display])

    def action_open(self) -> None:
        async def choose() -> None:
            if path := await ask_file_to_open(self.app, "Open a lesson", "A text file that starts with @format 1."):
                self.tour.start(Place(library.load(path)))

        self.attempt(choose)

    def _select(self, place: Place) -> None:
        self._lessons = [place.lesson if each.path == place.lesson.path else each for each in self._lessons]
        if place.lesson not in self._lessons:
            self._lessons.append(place.lesson)
        self._list.show(len(self._lessons), self._lessons.index(place.lesson))
        self._selected = place.lesson
        self._describe(place.index)

    def _describe(self, step: int) -> None:
        self._outline.show(len(self._selected.steps), step)
        self._about.caption(self._selected.title)
        self._about.redraw()

    def _show(self, view: str) -> None:
        self._menu.display, self._listing.display = view != CODE_PANE, view == CODE_PANE
        self._listing.rewind()
        self.screen.set_focus(self._listing if view == CODE_PANE else self._list)
        self.refresh_bindings()

    def _steps_changed(self) -> None:
        if self.display and self._listing.display and not self.shared.session.waiting:
            self._listing.rewind()

    def _lesson_row(self, index: int, width: int) -> Text:
        lesson = self._lessons[index]
        return Text.assemble(plain(lesson.name.ljust(_NAME_COLUMN - 1), ACCENT), " ", plain(lesson.title))

    def _step_row(self, index: int, width: int) -> Text:
        step = self._selected.steps[index]
        return spread(Text.assemble((f"{index + 1:>2} ", MUTED), plain(step.title)), Text(step.kind, MUTED), width - 1)

    def _summary(self, width: int, height: int) -> list[Text]:
        """Any room that is left previews the code from the selected step on, without answers or solutions."""
        lines = wrapped(plain(self._selected.summary), width)
        for number, step in list(enumerate(self._selected.steps, start=1))[self._outline.index :]:
            if len(lines) + 3 > height:
                break
            lines += [Text(), Text.assemble((f"{number:>2} ", MUTED), plain(step.title, STRONG))]
            code = (line for statement in step.scene.statements for line in statement.code.split("\n"))
            lines += [Text.assemble("   ", code_line(line)) for line in code]
        return lines

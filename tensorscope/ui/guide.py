"""A strip that stays above whichever pane is in front, with keys that work wherever the focus is."""

from typing import ClassVar, Literal

from textual.binding import Binding, BindingType

from tensorscope.ui.textual_patches.focus_styles import FocusStylesScreen
from tensorscope.ui.textual_patches.partial_repaint import PartialRepaintScreen
from tensorscope.ui.widgets.canvas import Canvas

Move = Literal["forward", "back", "resume", "leave"]


class Guide(Canvas):
    def move(self, where: Move) -> None:
        raise NotImplementedError


class MainScreen(FocusStylesScreen, PartialRepaintScreen):
    """The keys are the screen's, so that a dialog above it keeps its own page keys."""

    PLACE = "Lesson"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("pagedown,ctrl+n", "guide('forward')", "next", tooltip="go on; ^n does it too", priority=True),
        Binding("pageup,ctrl+l", "guide('back')", "back", tooltip="go back; ^l does it too", priority=True),
        Binding("ctrl+g", "guide('resume')", "set this step up again, after trying things", show=False, priority=True),
        Binding("ctrl+x", "guide('leave')", "leave the lesson, and get your steps back", show=False, priority=True),
    ]
    guide: Guide | None = None

    async def dock(self, guide: Guide | None) -> None:
        """None takes the guide away."""
        earlier, self.guide = self.guide, guide
        if earlier:
            await earlier.remove()
        if guide:
            await self.mount(guide, before="#stage")
        self.refresh_bindings()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "guide" or self.guide is not None

    def action_guide(self, where: Move) -> None:
        if self.guide:
            self.guide.move(where)

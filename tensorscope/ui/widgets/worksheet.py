"""What Budget and Train have in common: a form above, and views of the answer below."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tensorscope.ui.pane import Pane, Shared
from tensorscope.ui.widgets.options import OptionForm, Views


class WorksheetPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("v", "view", "view", tooltip="show the next view"),
        Binding("e,tab", "fields", "edit", tooltip="go to the form; tab moves on, escape leaves"),
        Binding("escape", "answers", "leave form", tooltip="leave the form, so that letter keys work", priority=True),
    ]

    def __init__(self, shared: Shared, form: OptionForm, views: Views) -> None:
        super().__init__(shared)
        self.form, self.views = form, views
        self._last_field = next(iter(form.fields.values())).editor

    def compose(self) -> ComposeResult:
        yield self.form
        yield self.views

    def enter(self) -> None:
        if not self.has_focus_within:
            self.views.focus()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {"answers": self.form.has_focus_within, "fields": not self.form.has_focus_within}.get(action, True)

    def action_answers(self) -> None:
        if self.screen.focused and self.form.has_focus_within:
            self._last_field = self.screen.focused
        self.screen.set_focus(self.views)

    def action_fields(self) -> None:
        self.screen.set_focus(self._last_field)

    def action_view(self) -> None:
        self.views.turn()

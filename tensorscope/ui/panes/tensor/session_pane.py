"""The part of the Tensor pane that looks after the list of steps: starting, undo, opening and saving."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.errors import EngineLost, TensorscopeError
from tensorscope.protocol.session import AllowWrites
from tensorscope.protocol.tensor import Step
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor.replay import consent_question
from tensorscope.session import Consent, StepSource, failure_to_open
from tensorscope.ui.pane import GiveUp, Pane, Shared
from tensorscope.ui.panes.tensor import files


class SessionPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+z", "undo", "undo", tooltip="undo the last step"),
        Binding("ctrl+y", "redo", "redo the step that was undone", show=False),
        Binding("f8", "allow_writes", "allow writes", tooltip="allow or refuse writes to your program's tensors"),
        Binding("ctrl+o", "open", "open", tooltip="open a script or a tensor file"),
        Binding("ctrl+s", "save", "save", tooltip="save the steps as a script"),
    ]

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._session = shared.session
        self._session.ask_consent = self._ask_consent
        self._writes_allowed = False

    def _set_hint(self, text: Text) -> None:
        """Show one line under the prompt."""
        raise NotImplementedError

    def _begin(self, example: StepSource | None) -> None:
        """Run the example, or else what the app was opened with."""
        startup = self.shared.startup
        try:
            source = example or StepSource.of_startup(startup)
        except TensorscopeError as error:
            self.post_message(GiveUp(error))
            return
        self._session.enter(source)
        self.attempt(partial(self._start, opens_a_file=bool(startup.file and not source.script)))

    async def _start(self, opens_a_file: bool) -> None:
        try:
            await self._session.work()
        except EngineLost as error:
            self.post_message(GiveUp(TensorscopeError(f"{error} Does `python -c 'import torch'` work?")))
        if opens_a_file and self._session.steps and (failure := failure_to_open(self._session.steps[0])):
            self.post_message(GiveUp(failure))

    def _enter_typed(self, code: str) -> None:
        self._session.enter(StepSource.of_code(code))
        self._session.unsaved = True

    async def _ask_consent(self, costly: Sequence[tuple[int, Step]]) -> Consent:
        from tensorscope.ui.widgets.dialogs import Choose

        question = Choose("Run them again?", consent_question(costly), {"y": "run them", "s": "skip them"})
        answer = await self.app.push_screen_wait(question)
        return "run" if answer == "y" else "skip" if answer == "s" else "cancel"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "allow_writes" or self.shared.startup.live

    def action_undo(self) -> None:
        async def undo() -> None:
            if await self._session.undo():
                self._set_hint(Text("undone; ctrl+y redoes it", MUTED))

        self.attempt(undo)

    def action_redo(self) -> None:
        self.attempt(self._session.redo)

    def action_open(self) -> None:
        self.attempt(partial(files.open_file, self.app, self._session))

    def action_save(self) -> None:
        self.attempt(partial(files.save_steps, self.app, self._session, self.shared.startup.live))

    def action_allow_writes(self) -> None:
        self._writes_allowed = allowed = not self._writes_allowed
        self.attempt(partial(self.shared.engine.ask, AllowWrites(allowed)))
        self.notify("Steps may now change your program's tensors." if allowed else "Writes are refused again.")

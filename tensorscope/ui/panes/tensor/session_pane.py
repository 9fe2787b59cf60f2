"""The part of the Tensor pane that looks after the list of steps: starting, undo, opening, saving, recovery."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual.app import SystemCommand
from textual.binding import Binding, BindingType

from tensorscope.core.errors import EngineLost, InputError, TensorscopeError
from tensorscope.core.steps.script import ScriptEntry
from tensorscope.protocol.session import AllowWrites
from tensorscope.protocol.tensor import Step
from tensorscope.render.styles import MUTED
from tensorscope.render.tensor.replay import consent_question
from tensorscope.render.text import printable
from tensorscope.session import Consent, StepSource, failure_to_open
from tensorscope.ui.pane import GiveUp, OpenPane, Pane, Shared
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
        self._session.keep = self._keep
        self._writes_allowed = False
        self._has_failed_to_keep = False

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
        self._session.enter_own(StepSource.of_code(code))

    def _keep(self, entries: Sequence[ScriptEntry]) -> None:
        try:
            if self.shared.journal:
                self.shared.journal.write(entries)
        except InputError as error:
            if not self._has_failed_to_keep:
                self.notify(f"tensorscope {error}. Save them with ctrl+s.", severity="error", timeout=10)
            self._has_failed_to_keep = True

    def commands(self) -> Iterator[SystemCommand]:
        for kept in self.shared.journal.others() if self.shared.journal else ():
            title = time.strftime("Recover the steps of %a %d %b, %H:%M:%S", time.localtime(kept.written_at))
            # The palette reads this as markup, and Textual's own `escape` lets some brackets through.
            yield SystemCommand(title, printable(kept.summary).replace("[", r"\["), partial(self._recover, kept.path))

    def _recover(self, path: Path) -> None:
        self.post_message(OpenPane("tensor"))
        self.attempt(partial(files.recover_steps, self.app, self._session, path))

    async def _ask_consent(self, risky: Sequence[tuple[int, Step]]) -> Consent:
        from tensorscope.ui.widgets.dialogs import Choose

        can_skip = any(step.replay.runs_again for _, step in risky)
        answers = {"y": "run them", "s": "skip these steps"} if can_skip else {"y": "go on, and lose it"}
        question = Choose("Run the steps again?", consent_question(risky), answers)
        answer = await self.app.push_screen_wait(question)
        return "run" if answer == "y" else "skip" if answer == "s" else "cancel"

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "allow_writes" or self.shared.startup.live

    def action_undo(self) -> None:
        async def undo() -> None:
            if step := await self._session.undo():
                files_stay = ", but not what it did to files" if step.replay.touched_files else ""
                self._set_hint(Text(f"undone{files_stay}; ctrl+y redoes it", MUTED))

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

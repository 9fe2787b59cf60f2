"""Training: a model's steps beside their prediction, or the profile of the user's own script."""

import shlex
from collections.abc import Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from tensorscope.core.budget.options import switch
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import read_json
from tensorscope.core.train.job import OPTIONS
from tensorscope.protocol.trace_file import is_report
from tensorscope.ui.pane import Pane, Shared
from tensorscope.ui.panes.train.script_sheet import SCRIPT_OPTIONS, ScriptSheet
from tensorscope.ui.panes.train.step_sheet import StepSheet
from tensorscope.ui.widgets.dialogs import ask_file_to_open

_RUN = switch("run", "", "")
_STEP_KEYS = (*(option.key for option in OPTIONS), "view")


class TrainPane(Pane):
    HELP = (
        "Real training steps, with the formulas of Budget beside what torch really did. N is the parameters, and D "
        "the tokens in one step. The cruncher is a stack of square matrices. The prediction follows every key; enter "
        "or r measures. f counts on fake tensors, which have shapes and no data, so any size fits. s switches to "
        "profiling a script of your own: its peak memory, leaks, FLOPs and copies, by line. ctrl+c stops a run."
    )
    SETTINGS = tuple(dict.fromkeys((*_STEP_KEYS, *(option.key for option in SCRIPT_OPTIONS), "report", "run")))
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "show_script(True)", "your script", tooltip="profile a script of your own"),
        Binding("s", "show_script(False)", "model", tooltip="go back from a script to a model's steps"),
        Binding("ctrl+o", "open", "open", tooltip="open a script, a report, a config.json or a file.py:function"),
    ]

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._steps, self._script = StepSheet(shared), ScriptSheet(shared)
        self._script.display = False

    @property
    def _front(self) -> StepSheet | ScriptSheet:
        return self._script if self._script.display else self._steps

    def compose(self) -> ComposeResult:
        yield self._steps
        yield self._script

    def enter(self) -> None:
        self._front.enter()

    async def configure(self, settings: Mapping[str, str]) -> None:
        """A `script` or a `report` goes to the script's sheet, and anything else to the model's."""
        asked = _RUN.read(settings["run"]) == "on" if "run" in settings else None
        is_script = any(settings.get(key, "").strip() for key in ("script", "report"))
        if stray := [key for key in settings if not is_script and key not in (*_STEP_KEYS, "run") and settings[key]]:
            raise InputError(f"the setting {stray[0]!r} is for a script, so set script too")
        self._steps.is_opened = True
        self.action_show_script(is_script)
        if is_script:
            self._script.fill(settings, run=asked is not False)
        else:
            self._steps.fill({key: text for key, text in settings.items() if key in _STEP_KEYS}, asked)

    def current_settings(self) -> Mapping[str, str]:
        return {**self._steps.current_settings(), "run": "off"}

    def set_aside(self) -> object:
        return self._script.display, self._steps.set_aside(), self._script.set_aside()

    def restore(self, kept: object) -> None:
        assert isinstance(kept, tuple)
        self._steps.restore(kept[1])
        self._script.restore(kept[2])
        self.action_show_script(kept[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return self._front.check_action(action, parameters)
        return action != "show_script" or parameters != (self._script.display,)

    def action_cancel(self) -> None:
        self._front.action_cancel()

    def action_show_script(self, shown: bool) -> None:
        if shown != self._script.display:
            self._script.display, self._steps.display = shown, not shown
            if self.display:
                self.screen.set_focus(None)
                self._front.enter()

    def action_open(self) -> None:
        async def choose() -> None:
            hint = "A script, a trace report, a config.json, or file.py:function."
            if not (path := await ask_file_to_open(self.app, "Open", hint)):
                return
            if path.suffix.lower() in (".py", ".ipynb"):
                await self.configure({"script": shlex.quote(str(path)), "run": "off"})
            elif path.suffix.lower() == ".json" and is_report(read_json(path)):
                await self.configure({"report": str(path)})
            else:
                await self.configure({"model": str(path), "run": "off"})

        self.attempt(choose)

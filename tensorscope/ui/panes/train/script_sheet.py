"""Profile the user's own script, or open the report of one."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container

from tensorscope.core.budget.options import SWITCH, FieldError, Option
from tensorscope.core.errors import InputError, TensorscopeError
from tensorscope.core.text.files import as_path, write_text
from tensorscope.core.text.names import pick_word
from tensorscope.core.train.trace_options import TRACE_OPTIONS, read_trace_options
from tensorscope.protocol.learn import Prepare
from tensorscope.protocol.trace_file import load_report, report_json
from tensorscope.render.trace.compute import bench_settings
from tensorscope.render.trace.report import SECTION_NAMES
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.panes.train.report_view import OUTPUT, ReportLines
from tensorscope.ui.panes.train.script_process import ScriptProcess
from tensorscope.ui.widgets.dialogs import ask_file_to_save
from tensorscope.ui.widgets.form import Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import WorksheetPane

_SCRIPT = Option("script", "script", "", "a Python file or -m MODULE, and then its arguments", str.strip)
_STEPS, _TIME, _NAN, _FAKE, _GPU = TRACE_OPTIONS
SCRIPT_OPTIONS = (_SCRIPT, _GPU, _STEPS, _TIME, _FAKE, _NAN)
_WIDE, _TALL = 140, 30


class ScriptSheet(WorksheetPane):
    PLACE = "Train, for a script"
    DEFAULT_CSS = """
    ScriptSheet > Container { height: 1fr; }
    ScriptSheet ReportLines { padding-right: 1; }
    ScriptSheet #source { padding: 0 1; }
    ScriptSheet #source.brief { height: 1fr; max-height: 25%; }
    ScriptSheet #source.enlarged { height: 5fr; max-height: 100%; }
    ScriptSheet.wide > Container { layout: horizontal; }
    ScriptSheet.wide ReportLines { width: 3fr; }
    ScriptSheet.wide #source { width: 2fr; height: 1fr; max-height: 100%; }
    ScriptSheet.wide #source.enlarged { width: 6fr; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "submit", "run", tooltip="run the script"),
        Binding("f", "fake", "fake", tooltip="run the script on fake tensors, or on real ones again"),
        Binding("b", "bench", "to Bench", tooltip="send the matmul shapes that dominate to Bench"),
        Binding("ctrl+s", "save", "save", tooltip="save the report as JSON"),
    ]

    def __init__(self, shared: Shared) -> None:
        self.lines = ReportLines()
        super().__init__(shared, OptionForm("Your script", SCRIPT_OPTIONS, widths=(46, 15, 15)), self.lines)
        self._process: ScriptProcess | None = None
        self._wanted_view = ""
        shared.on_close.callback(self._abandon)

    def compose(self) -> ComposeResult:
        yield self.form
        yield Container(self.lines, self.lines.source)

    def on_mount(self) -> None:
        self.form.suggest({"script": "train.py --its-arguments", "steps": "all", "time": "none", "gpu": "none"})
        self.lines.update()

    def enter(self) -> None:
        if self.form.texts["script"] or self.lines.report:
            super().enter()
        else:
            self.action_fields()

    def on_resize(self, event: events.Resize) -> None:
        self.set_class(event.size.width >= _WIDE, "wide")
        self._fold_form()

    def on_descendant_focus(self) -> None:
        self._fold_form()

    def action_fields(self) -> None:
        self.form.display = True
        super().action_fields()

    def _fold_form(self) -> None:
        """In a low window the report needs its rows, and the fields say nothing of a report from a file."""
        is_wanted = self.size.height >= _TALL and self.lines.file is None
        self.form.display = self.lines.report is None or is_wanted or self.form.has_focus_within

    def fill(self, settings: Mapping[str, str], run: bool) -> None:
        """Fields that are left out take their defaults. Raises InputError."""
        view = settings.get("view", "overview")
        self._wanted_view = "" if view == "overview" else pick_word(view, (*SECTION_NAMES, OUTPUT), "view")
        if typed := settings.get("report", "").strip():
            path = as_path(typed)
            report = load_report(path)
            self._clear(path)
            self.lines.take(report, self._wanted_view)
        else:
            self.form.fill({option.key: settings.get(option.key, option.default) for option in SCRIPT_OPTIONS})
            self._clear()
            if error := self._complaint():
                raise error
            if run and self.shared.runs_scripts:
                self._start()
        self.action_answers()
        self._fold_form()

    def set_aside(self) -> object:
        lines = self.lines
        kept = self.form.texts, lines.report, lines.view, lines.output, lines.file
        self._clear()
        return kept

    def restore(self, kept: object) -> None:
        assert isinstance(kept, tuple)
        texts, report, view, output, file = kept
        self.form.fill(texts)
        self._clear(file)
        self.lines.output = output
        self.lines.take(report, view)
        self._fold_form()

    def on_field_changed(self, event: Field.Changed) -> None:
        if self.form.texts["script"]:
            self._complaint()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "view":
            return len(self.lines.names) > 1
        if action == "fake":
            return bool(self.form.texts["script"]) and self.lines.file is None
        if action == "save":
            return self.lines.report is not None
        if action == "bench":
            return bool(self.lines.report and bench_settings(self.lines.report.findings.compute))
        return self._process is not None if action == "cancel" else super().check_action(action, parameters)

    def action_submit(self) -> None:
        if self._complaint():
            self.action_fields()
        else:
            self._wanted_view = self.lines.view if self.lines.view != OUTPUT else self._wanted_view
            self.action_answers()
            self._start()

    def action_fake(self) -> None:
        self.form.fill({"fake": "off" if self.form.texts["fake"] == "on" else "on"})
        self.action_submit()

    def action_cancel(self) -> None:
        if self._process:
            self._process.stop()
            self._tell("stopping… ctrl+c again kills it")

    def action_bench(self) -> None:
        if self.lines.report and (settings := bench_settings(self.lines.report.findings.compute)):
            self.post_message(OpenPane("bench", settings))

    def action_save(self) -> None:
        async def save() -> None:
            report, hint = self.lines.report, "It can be opened on any machine."
            if report and (path := await ask_file_to_save(self.app, "Save the report", hint, "trace.json")):
                write_text(path, report_json(report) + "\n")
                self.notify(f"Saved {path}")

        self.attempt(save)

    def _arguments(self) -> list[str]:
        """For `tensorscope trace`. Raises FieldError."""
        texts = self.form.texts
        read_trace_options(texts)
        try:
            command = shlex.split(texts["script"])
        except ValueError as error:
            raise FieldError(f"script: {str(error).lower()}", "script") from None
        command = command[1:] if command[:1] in (["python"], ["python3"]) else command
        if not command or "\0" in texts["script"]:
            raise FieldError("script: name a Python file, and then its arguments", "script")
        given = [(option, texts[option.key]) for option in TRACE_OPTIONS if texts[option.key].strip() != option.default]
        flags = [f"--{option.key}" + f"={text}" * (option.choices != SWITCH) for option, text in given]
        return [*flags, *(command if command[0] == "-m" else ["--", str(as_path(command[0])), *command[1:]])]

    def _complaint(self) -> InputError | None:
        try:
            self._arguments()
        except FieldError as error:
            self.form.complain(error)
            return error
        self.form.complain(None)
        is_fake = self.form.texts["fake"] == "on"
        stops = is_fake or self.form.texts["time"].strip()
        self.form.suggest({"steps": "3" if stops else "all", "gpu": "H100" if is_fake else "none"})
        return None

    def _start(self) -> None:
        self._clear()
        self._process = process = ScriptProcess()
        self.lines.output = process.output
        self._tell("running · ctrl+c stops it, and gives the report")
        arguments = self._arguments()
        self.attempt(lambda: self._trace(process, arguments), newest_of="script")

    async def _trace(self, process: ScriptProcess, arguments: list[str]) -> None:
        # A lesson's scripts are in its own folder.
        lesson = self.shared.session.preparation
        folder = lesson.working_folder if isinstance(lesson, Prepare) else None
        report, failure = None, ""
        try:
            report = await process.run(arguments, folder, self.lines.redraw)
        except TensorscopeError as error:
            failure = str(error)
        if self._process is process:
            self._process, self.lines.failure, self.lines.status = None, failure, "stopped" * process.is_stopping
            has_failed = report and report.exit_code and not process.is_stopping
            self.lines.take(report, OUTPUT if has_failed else self._wanted_view)
            self._fold_form()

    def _tell(self, status: str) -> None:
        self.lines.status = status
        self.lines.update()

    def _clear(self, file: Path | None = None) -> None:
        self._abandon()
        self.lines.output, self.lines.failure, self.lines.status, self.lines.file = (), "", "", file
        self.lines.take(None)
        self._fold_form()

    def _abandon(self) -> None:
        if self._process:
            self._process.kill()
        self._process = None

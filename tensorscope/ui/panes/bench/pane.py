"""Time real matmuls, and set them against a GPU's rated peak."""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from tensorscope.core.bench.plan import Plan
from tensorscope.core.bench.results import Result, Run, find_row
from tensorscope.core.errors import InputError
from tensorscope.core.names import YES_OR_NO, pick, pick_word
from tensorscope.core.textfiles import as_path
from tensorscope.protocol.bench import BenchProgress, DescribeDevice, RunBench
from tensorscope.protocol.bench_file import load_run, save_run
from tensorscope.render.bench.status import finished_line, progress_line, ready_line
from tensorscope.render.styles import BAD, MUTED
from tensorscope.render.text import dotted, plain
from tensorscope.ui.pane import OpenPane, Pane, Shared
from tensorscope.ui.panes.bench.board import VIEWS, Board
from tensorscope.ui.panes.bench.form import HINTS, PlanForm
from tensorscope.ui.panes.bench.handover import budget_handover
from tensorscope.ui.widgets.canvas import Canvas
from tensorscope.ui.widgets.dialogs import ask_file_to_open, ask_file_to_save
from tensorscope.ui.widgets.form import Field

_ONE_LINE_FORM, _SHORT = 118, 20
_FAR = 10**9
_TIME_TO_DRAW = 0.05


class BenchPane(Pane, can_focus=True):
    HELP = (
        "Times real matmuls on the best device here. A product (m × k) @ (k × n) takes 2·m·k·n FLOPs, and FLOP/s is "
        "that over the median time; the spread is half the interquartile range. MFU is FLOP/s over a GPU's rated dense "
        "peak for the same dtype. Data sheets headline twice that, the sparse rating, which ordinary weights cannot "
        "use. On the roofline, a product left of the ridge waits for memory, and one right of it for arithmetic."
    )
    SETTINGS = (*HINTS, "view", "load", "run", "row")
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,enter", "start", "run", tooltip="time the products of the plan"),
        Binding("v", "view", "view", tooltip="next view: table, rates, roofline, reference"),
        Binding("p", "preset", "preset", tooltip="next preset: square, lecture, transformer, odd"),
        Binding("e", "edit", "edit", tooltip="edit the plan; tab moves on, enter runs, escape leaves"),
        Binding("b", "budget", "budget", tooltip="send the selected row's MFU to Budget"),
        Binding("ctrl+s", "save", "save", tooltip="save the results as JSON"),
        Binding("ctrl+o", "open", "open", tooltip="open saved results"),
        Binding("up,k", "move(-1)", "select the row above", show=False),
        Binding("down,j", "move(1)", "select the row below", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", f"move({-_FAR})", show=False),
        Binding("end", f"move({_FAR})", show=False),
        Binding("escape", "leave", show=False),
    ]
    DEFAULT_CSS = "BenchPane > #status { height: 1; padding: 0 1; }"

    def __init__(self, shared: Shared) -> None:
        super().__init__(shared)
        self._form, self._board = PlanForm(), Board()
        self._status = Canvas(self._status_line, id="status")
        self._plan_fault = self._device_fault = ""
        self._described: str | None = None
        """The device name that `board.machine`, or the device's fault, belongs to."""
        self._run_plan: Plan | None = None
        self._job: object | None = None
        """Stands for the run in progress, so that the late updates of a cancelled one can be told apart."""
        self._update: BenchProgress | None = None
        self._following = True
        self._had_rows = False

    def compose(self) -> ComposeResult:
        yield from (self._form, self._status, self._board)

    def enter(self) -> None:
        if not self.has_focus_within:
            self.focus()
        self._read_form()

    async def configure(self, settings: Mapping[str, str]) -> None:
        view = pick_word(settings.get("view", self._board.view), VIEWS, "view")
        start = pick(settings.get("run", "no"), YES_OR_NO, "value for run")
        loaded = load_run(as_path(settings["load"])) if "load" in settings else None
        self._form.fill(settings)
        self._board.view = view
        self._read_form()
        if loaded:
            self._show_recorded(loaded)
        if start:
            self._start(settings.get("row"))
        elif "row" in settings:
            self._redraw(find_row(self._board.run, settings["row"]))

    def on_resize(self) -> None:
        self._redraw()

    def on_field_changed(self, message: Field.Changed) -> None:
        self._read_form()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.action_start()

    def on_descendant_focus(self) -> None:
        self._status.redraw()

    def on_descendant_blur(self) -> None:
        self._status.redraw()

    def on_rows_moved(self) -> None:
        self._following = False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "cancel":
            return self._job is not None
        return bool(self._board.selected) if action in ("budget", "save") else True

    def action_start(self) -> None:
        self._start(None)

    def action_cancel(self) -> None:
        """The app interrupts the engine. This also covers a run that still waits for its turn."""
        self.workers.cancel_group(self, "run")
        self._end_job(None)

    def action_view(self) -> None:
        self._board.view = VIEWS[(VIEWS.index(self._board.view) + 1) % len(VIEWS)]
        self._redraw()

    def action_preset(self) -> None:
        self._form.next_preset()
        self._read_form()

    def action_edit(self) -> None:
        self._form.display = True
        self.screen.set_focus(self._form.fields["shape"].editor)

    def action_leave(self) -> None:
        self.focus()

    def action_move(self, by: int) -> None:
        self._board.rows.action_move(by)

    def action_page(self, by: int) -> None:
        self._board.rows.action_page(by)

    def action_budget(self) -> None:
        row, run = self._board.selected, self._board.run
        if not (run and isinstance(row, Result)):
            self.notify("Select a row that was measured first.")
            return
        settings, caution = budget_handover(row, run, self._board.against)
        self.post_message(OpenPane("budget", settings))
        self.notify(caution, timeout=10)

    def action_save(self) -> None:
        async def save() -> None:
            if self._board.run is None:
                raise InputError("There are no results to save yet; r runs the plan.")
            if path := await ask_file_to_save(self.app, "Save results", "They can be opened anywhere.", "bench.json"):
                save_run(path, self._board.run, self._board.against)
                self.notify(f"Saved {path}")

        self.attempt(save)

    def action_open(self) -> None:
        async def load() -> None:
            path = await ask_file_to_open(self.app, "Open results", "A file from ctrl+s or bench --save.")
            if path:
                self._show_recorded(load_run(path))

        self.attempt(load)

    def _read_form(self) -> None:
        board = self._board
        board.against = self._form.against
        try:
            board.plan, self._plan_fault = self._form.plan(), ""
        except InputError as error:
            board.plan, self._plan_fault = None, str(error)
        if board.plan and board.plan.device != self._described:
            board.machine, self._described, self._device_fault = None, None, ""
            self.attempt(partial(self._describe, board.plan.device), newest_of="describe")
        self._redraw()

    async def _describe(self, device: str) -> None:
        try:
            self._board.machine = await self.shared.jobs.ask(DescribeDevice(device))
        except InputError as error:
            self._device_fault = str(error)
        self._described = device
        self._redraw()

    def _start(self, row: str | None) -> None:
        self._read_form()
        if self._job is not None:
            self.notify("A run is in progress; ctrl+c stops it.", timeout=2)
        elif self._board.plan:
            self.focus()
            self._job, self._update, self._following = object(), None, True
            self.attempt(partial(self._measure, self._board.plan, self._job, row), newest_of="run")
            self._status.redraw()

    async def _measure(self, plan: Plan, job: object, row: str | None) -> None:
        def note(update: BenchProgress) -> None:
            if self._job is job:
                self._update, self._run_plan = update, plan
                if update.draw:
                    self._board.run = update.run
                    self._redraw(len(update.run.rows) - 1 if self._following else None)

        run = None
        try:
            run = await self.shared.jobs.ask(RunBench(plan, _TIME_TO_DRAW), note)
        finally:
            if self._job is job:
                self._end_job(run)
        if row is not None:
            self._redraw(find_row(self._board.run, row))

    def _end_job(self, run: Run | None) -> None:
        """A run that was cut short keeps the rows of its last update."""
        self._board.run = run or (self._update.run if self._update else self._board.run)
        self._job = None
        self._redraw(self._fastest_index())

    def _show_recorded(self, run: Run) -> None:
        if self._job is not None:
            self.shared.jobs.interrupt()
            self.action_cancel()
        self._board.run, self._run_plan, self._following = run, self._board.plan, True
        self._redraw(self._fastest_index())

    def _fastest_index(self) -> int | None:
        """None leaves the selection where the user has put it."""
        run = self._board.run
        return run.rows.index(run.fastest) if run and run.fastest and self._following else None

    def _redraw(self, index: int | None = None) -> None:
        self._form.set_class(self.size.width >= _ONE_LINE_FORM, "wide")
        self._form.display = self._board.view == "table" or self.size.height >= _SHORT or self._form.has_focus_within
        self._form.fields["device"].mark(bool(self._device_fault))
        self._board.redraw(index)
        self._status.redraw()
        if bool(self._board.selected) != self._had_rows:
            self._had_rows = not self._had_rows
            self.refresh_bindings()

    def _status_line(self, width: int, height: int) -> list[Text]:
        board = self._board
        if self._job is not None:
            return [progress_line(self._update, width)]
        if fault := self._plan_fault or self._device_fault:
            return [plain(fault, BAD)]
        if hint := self._form.hint:
            return [Text(hint, MUTED)]
        if board.run and board.plan == self._run_plan:
            return [finished_line(board.run)]
        lead = "Nothing has run yet"
        if board.run:
            lead = "Below is a recorded run" if board.run.recorded else "Below is an earlier plan's run"
        return [dotted([lead, ready_line(board.plan, board.machine)])] if board.plan else []

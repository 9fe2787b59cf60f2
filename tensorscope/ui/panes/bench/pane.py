"""Time real matmuls, and set them against a GPU's rated peak."""

from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.bench.plan import BenchPlan
from tensorscope.core.bench.results import BenchRun, Result, find_row
from tensorscope.core.budget.options import FieldError
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import find_gpu
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import YES_OR_NO, pick, pick_word
from tensorscope.protocol.bench import BenchProgress, DescribeDevice, RunBench
from tensorscope.protocol.bench_file import load_run, save_run
from tensorscope.render.bench.status import finished_line, key_hint, progress_line, ready_line
from tensorscope.render.text import dotted
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.panes.bench.board import VIEWS, Board
from tensorscope.ui.panes.bench.form import OPTIONS, read_plan
from tensorscope.ui.panes.bench.to_budget import budget_handover
from tensorscope.ui.widgets.dialogs import ask_file_to_open, ask_file_to_save
from tensorscope.ui.widgets.form import Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import WorksheetPane

_FAR = 10**9
_IN_PROGRESS = "A run is in progress; ctrl+c stops it."
_TIME_TO_DRAW = 0.05


class BenchPane(WorksheetPane):
    HELP = (
        "Times real matmuls on the best device here. A product (m × k) @ (k × n) takes 2·m·k·n FLOPs, and FLOP/s is "
        "that over the median time; the spread is half the interquartile range. MFU is FLOP/s over a GPU's rated dense "
        "peak for the same dtype. Data sheets headline twice that, the sparse rating, which ordinary weights cannot "
        "use. On the roofline, a product left of the ridge waits for memory, and one right of it for arithmetic."
    )
    SETTINGS = (*(option.key for option in OPTIONS), "view", "load", "run", "row")
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "submit", "run", tooltip="time the products of the plan"),
        Binding("p", "preset", "preset", tooltip="next preset: square, lecture, transformer, odd", show=False),
        Binding("ctrl+z", "earlier", "go back to the run before", show=False),
        Binding("b", "budget", "budget", tooltip="send the selected row's MFU to Budget"),
        Binding("ctrl+s", "save", "save", tooltip="save the results as JSON"),
        Binding("ctrl+o", "open", "open", tooltip="open saved results"),
        Binding("up,k", "move(-1)", "select the row above", show=False),
        Binding("down,j", "move(1)", "select the row below", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", f"move({-_FAR})", show=False),
        Binding("end", f"move({_FAR})", show=False),
    ]

    def __init__(self, shared: Shared) -> None:
        self._board = Board()
        super().__init__(shared, OptionForm("The plan", OPTIONS, widths=(8, 6, 8)), self._board)
        self._plan_fault: FieldError | None = None
        self._device_fault: FieldError | None = None
        self._described: str | None = None
        """The device name that `board.machine`, or the device's fault, belongs to."""
        self._run_plan: BenchPlan | None = None
        self._runs: list[tuple[BenchRun, BenchPlan | None]] = []
        """Every run that has rows, oldest first."""
        self._job: object | None = None
        """Stands for the run in progress, so that the late updates of a cancelled one can be told apart."""
        self._update: BenchProgress | None = None
        self._following = True
        self._had_rows = False

    def enter(self) -> None:
        super().enter()
        self._read_form()

    async def configure(self, settings: Mapping[str, str]) -> None:
        view = pick_word(settings.get("view", self._board.view), VIEWS, "view")
        start = pick(settings.get("run", "no"), YES_OR_NO, "value for run")
        loaded = load_run(as_path(settings["load"])) if "load" in settings else None
        texts = {key: text for key, text in settings.items() if key in self.form.fields}
        read_plan(texts)
        self.form.fill(texts)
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

    def on_rows_moved(self) -> None:
        self._following = False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return self._job is not None
        return bool(self._board.selected) if action in ("budget", "save") else super().check_action(action, parameters)

    def action_submit(self) -> None:
        self._start(None)

    def action_cancel(self) -> None:
        """The app interrupts the engine. This also covers a run that still waits for its turn."""
        self.workers.cancel_group(self, "run")
        self._end_job(None)

    def action_earlier(self) -> None:
        """After the oldest comes the newest again, so that no run is ever lost."""
        if self._job is not None:
            self.notify(_IN_PROGRESS, timeout=2)
        elif len(self._runs) < 2:
            self.notify("There is no other run.", timeout=2)
        else:
            self._following = True
            self._show(*self._runs[self._place() - 1])

    def action_preset(self) -> None:
        self.form.take_example("shape", 1)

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
        self.notify(caution)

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
        board.against = find_gpu(self.form.texts["against"])
        try:
            board.plan, self._plan_fault = read_plan(self.form.texts), None
        except FieldError as error:
            board.plan, self._plan_fault = None, error
        if board.plan and board.plan.device != self._described:
            board.machine, self._described, self._device_fault = None, None, None
            self.attempt(partial(self._describe, board.plan.device), newest_of="describe")
        self._redraw()

    async def _describe(self, device: str) -> None:
        try:
            self._board.machine = await self.shared.jobs.ask(DescribeDevice(device))
        except InputError as error:
            self._device_fault = FieldError(str(error), "device")
        self._described = device
        self._redraw()

    def _start(self, row: str | None) -> None:
        self._read_form()
        if self._job is not None:
            self.notify(_IN_PROGRESS, timeout=2)
        elif self._board.plan:
            self.action_answers()
            self._job, self._update, self._following = object(), None, True
            self.attempt(partial(self._measure, self._board.plan, self._job, row), newest_of="run")
            self.form.report(self._status())

    async def _measure(self, plan: BenchPlan, job: object, row: str | None) -> None:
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

    def _end_job(self, run: BenchRun | None) -> None:
        """A run that was cut short keeps the rows of its last update. One without rows replaces nothing."""
        run = run or (self._update.run if self._update else None)
        self._job = None
        if run and run.rows:
            self._runs.append((run, self._run_plan))
        self._show(*self._runs[-1] if self._runs else (None, None))

    def _show_recorded(self, run: BenchRun) -> None:
        if self._job is not None:
            self.shared.jobs.interrupt()
            self.action_cancel()
        self._runs.append((run, self._board.plan))
        self._following = True
        self._show(*self._runs[-1])

    def _show(self, run: BenchRun | None, plan: BenchPlan | None) -> None:
        self._board.run, self._run_plan = run, plan
        self._redraw(self._fastest_index())

    def _place(self) -> int:
        """Of the run on show, among all."""
        return [run is self._board.run for run, _ in self._runs].index(True)

    def _fastest_index(self) -> int | None:
        """None leaves the selection where the user has put it."""
        run = self._board.run
        return run.rows.index(run.fastest) if run and run.fastest and self._following else None

    def _redraw(self, index: int | None = None) -> None:
        self.form.complain(self._plan_fault or self._device_fault)
        self.form.report(self._status())
        self._board.redraw(index)
        if bool(self._board.selected) != self._had_rows:
            self._had_rows = not self._had_rows
            self.refresh_bindings()

    def _status(self) -> Text:
        board = self._board
        if self._job is not None:
            return progress_line(self._update, self.size.width - len("╰─  ─╯"))
        if board.run and board.plan == self._run_plan:
            others = (
                dotted([f"Run {self._place() + 1} of {len(self._runs)}", key_hint("^z", "back")])
                if self._runs[1:]
                else ""
            )
            return dotted([others, finished_line(board.run)])
        lead = "Nothing has run yet"
        if board.run:
            lead = "Below is a recorded run" if board.run.recorded else "Below is an earlier plan's run"
        preset = "" if board.run else key_hint("p", "next preset")
        return dotted([lead, ready_line(board.plan, board.machine), preset]) if board.plan else Text()

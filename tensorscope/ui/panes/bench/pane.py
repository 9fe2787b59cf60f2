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
from tensorscope.core.text.files import as_path
from tensorscope.core.text.names import YES_OR_NO, pick, pick_word
from tensorscope.core.text.units import plural
from tensorscope.protocol.bench import BenchProgress, BenchStage, DescribeDevice, RunBench
from tensorscope.protocol.bench_file import load_run, save_run
from tensorscope.render.bench.status import finished_line, key_hint, progress_line, ready_line
from tensorscope.render.text import dotted
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.panes.bench.board import VIEWS, Board
from tensorscope.ui.panes.bench.form import OPTIONS, read_form
from tensorscope.ui.panes.bench.history import RunHistory
from tensorscope.ui.panes.bench.to_budget import budget_handover
from tensorscope.ui.widgets.dialogs import ask_file_to_open, ask_file_to_save
from tensorscope.ui.widgets.form import Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import WorksheetPane

_FAR = 10**9
_IN_PROGRESS = "A run is in progress; ctrl+c stops it."
_FILE_HINT = "A file from ctrl+s or bench --save."
_TIME_TO_DRAW = 0.05


class BenchPane(WorksheetPane):
    HELP = (
        "Times real matmuls on the best device here. A product (m × k) @ (k × n) takes 2·m·k·n FLOPs, and FLOP/s is "
        "that over the median time. MFU is FLOP/s over a GPU's rated dense peak for the same dtype. The roofline sets "
        "each rate against the FLOPs done for each byte moved: left of the ridge the work waits for memory, as relu "
        "and the other kernels do, and right of it for arithmetic. Rows are timed in short bursts; sustain shows "
        "whether the rate lasts."
    )
    SETTINGS = (*(option.key for option in OPTIONS), "view", "load", "compare", "run", "row")
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "submit", "run", tooltip="time the rows of the plan"),
        Binding("p", "preset", "preset", tooltip="next preset: square, lecture, transformer, odd", show=False),
        Binding("ctrl+z", "earlier", "go back to the run before", show=False),
        Binding("b", "budget", "budget", tooltip="send the selected row's MFU to Budget"),
        Binding("c", "compare", "compare", tooltip="draw a saved run under this one, or take it away", show=False),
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
        super().__init__(shared, OptionForm("The plan", OPTIONS, widths=(23, 20, 14, 19)), self._board)
        self._plan_fault: FieldError | None = None
        self._device_fault: FieldError | None = None
        self._described: str | None = None
        """The device name that `board.machine`, or the device's fault, belongs to."""
        self._history = RunHistory()
        self._job: object | None = None
        """Stands for the run in progress, so that the late updates of a cancelled one can be told apart."""
        self._job_plan: BenchPlan | None = None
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
        compared = settings.get("compare", "").strip()
        saved = load_run(as_path(compared)) if compared else None
        texts = {key: text for key, text in settings.items() if key in self.form.fields}
        read_form(texts)
        self.form.fill(texts)
        self._board.view, before = view, self._board.plan
        self._read_form()
        if "compare" in settings:
            self._history.compared = saved
        if loaded:
            self._show_recorded(loaded)
        else:
            # Shapes that another pane hands over must not hide behind an old run, which ctrl+z brings back.
            if self._board.plan != before and not (start or "row" in settings):
                self._history.shown = None
            self._show(self._board.rows.index)
        if start:
            self._start(settings.get("row"))
        elif "row" in settings:
            self._redraw(find_row(self._board.run, settings["row"]))

    def unsaved_work(self) -> str:
        count = self._history.unsaved + (self._job is not None)
        return plural(count, "Bench run") if count else ""

    def set_aside(self) -> object:
        self._stop()
        kept, self._history = (self._history, self._board.rows.index), RunHistory()
        self._show()
        return kept

    def restore(self, kept: object) -> None:
        assert isinstance(kept, tuple)
        self._stop()
        self._history, index = kept
        self._show(index)

    def on_resize(self) -> None:
        self._redraw()

    def on_field_changed(self, message: Field.Changed) -> None:
        self._read_form()

    def on_rows_moved(self) -> None:
        self._following = False

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "cancel":
            return self._job is not None
        return (
            bool(self._board.selected)
            if action in ("budget", "save", "compare")
            else super().check_action(action, parameters)
        )

    def action_submit(self) -> None:
        self._start(None)

    def action_cancel(self) -> None:
        """The app interrupts the engine. This also covers a run that still waits for its turn."""
        self.workers.cancel_group(self, "run")
        self._end_job(None)

    def action_earlier(self) -> None:
        if self._job is not None:
            self.notify(_IN_PROGRESS, timeout=2)
        elif self._history.go_back():
            self._following = True
            self._show()
        else:
            self.notify("There is no other run.", timeout=2)

    def action_preset(self) -> None:
        self.form.take_example("shape", 1)

    def action_move(self, by: int) -> None:
        self._board.rows.action_move(by)

    def action_page(self, by: int) -> None:
        self._board.rows.action_page(by)

    def action_budget(self) -> None:
        row, run = self._board.selected, self._board.run
        if not (run and isinstance(row, Result)) or row.case.kernel:
            self.notify("Select a product that was measured first.")
            return
        settings, caution = budget_handover(row, run, self._board.against)
        self.post_message(OpenPane("budget", settings))
        self.notify(caution)

    def action_save(self) -> None:
        async def save() -> None:
            run = self._board.run
            if run is None:
                raise InputError("There are no results to save yet; r runs the plan.")
            if path := await ask_file_to_save(self.app, "Save results", "They can be opened anywhere.", "bench.json"):
                # A run that was under way may have gone on meanwhile.
                run = self._board.run or run
                save_run(path, run, self._board.against)
                for kept in self._history.runs:
                    kept.in_file |= kept.run is run
                self.notify(f"Saved {path}")

        self.attempt(save)

    def action_open(self) -> None:
        async def load() -> None:
            path = await ask_file_to_open(self.app, "Open results", _FILE_HINT)
            if path:
                self._show_recorded(load_run(path))

        self.attempt(load)

    def action_compare(self) -> None:
        async def compare() -> None:
            if self._history.compared:
                self._history.compared = None
            elif path := await ask_file_to_open(self.app, "Compare with a saved run", _FILE_HINT):
                self._history.compared = load_run(path)
            self._show(self._board.rows.index)

        self.attempt(compare)

    def _read_form(self) -> None:
        board = self._board
        try:
            (board.plan, board.against), self._plan_fault = read_form(self.form.texts), None
        except FieldError as error:
            board.plan, self._plan_fault = None, error
        if board.plan and board.plan.device != self._described:
            board.machine, self._described, self._device_fault = None, None, None
            # A screenshot is the same on every machine, unless it asks about a device by name.
            if board.plan.device != "auto" or not self.app.is_headless:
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
            self._job_plan = self._board.plan
            self.attempt(partial(self._measure, self._board.plan, self._job, row), newest_of="run")
            self.form.report(self._status())

    async def _measure(self, plan: BenchPlan, job: object, row: str | None) -> None:
        def note(update: BenchProgress) -> None:
            if self._job is job:
                self._update = update
                if update.draw:
                    self._board.run = update.run
                    self._redraw(_newest_index(update) if self._following else None)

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
            self._history.add(run, self._job_plan)
        self._show()

    def _stop(self) -> None:
        if self._job is not None:
            self.shared.jobs.interrupt()
            self.action_cancel()

    def _show_recorded(self, run: BenchRun) -> None:
        self._stop()
        self._history.add(run, self._board.plan)
        self._following = True
        self._show()

    def _show(self, index: int | None = None) -> None:
        """Without an index the fastest row is selected, unless the user has moved the selection."""
        board, shown = self._board, self._history.shown
        board.saved = self._history.compared
        if self._job is None:
            board.run = shown.run if shown else None
        if index is None and self._following and board.run and board.run.fastest:
            index = board.run.rows.index(board.run.fastest)
        self._redraw(index)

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
        shown, runs = self._history.shown, self._history.runs
        if shown and board.plan == shown.plan:
            compare = "" if len(runs) > 1 else key_hint("c", "ends the comparison" if board.saved else "compare")
            place = dotted([f"Run {runs.index(shown) + 1} of {len(runs)}", key_hint("^z", "back")])
            return dotted([place if len(runs) > 1 else "", finished_line(shown.run), compare])
        if board.plan is None:
            return Text()
        ready = ready_line(board.plan, board.machine)
        if shown:
            return dotted(
                ["Below is a recorded run" if shown.run.recorded else "Below is an earlier plan's run", ready]
            )
        hint = key_hint("^z", "last run") if runs else key_hint("p", "next preset")
        return dotted(["This plan has not run yet", ready, hint])


def _newest_index(update: BenchProgress) -> int:
    """The row that was timed last, and once all have been, the fastest."""
    run = update.run
    if update.stage is not BenchStage.ROWS and run.fastest:
        return run.rows.index(run.fastest)
    return max(0, (sum(not row.case.kernel for row in run.rows) or len(run.rows)) - 1)

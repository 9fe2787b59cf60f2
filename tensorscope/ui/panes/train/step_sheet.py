"""Real training steps beside their prediction."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.options import FieldError
from tensorscope.core.errors import Interrupted, TensorscopeError
from tensorscope.core.train.job import OPTIONS, Job, OwnModel, read_job
from tensorscope.protocol.train import Train, TrainReport
from tensorscope.render.sheet import paragraph
from tensorscope.render.styles import BAD
from tensorscope.render.train.page import VIEWS, train_page
from tensorscope.render.train.run import TrainRun
from tensorscope.render.train.table import words_explained
from tensorscope.ui.pane import Shared
from tensorscope.ui.widgets.form import ChoiceField, Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import Pages, WorksheetPane

_STOPPED = "stopped · enter runs again"
_COUNTED = "counted on fake tensors · enter trains it"
_QUICK_FLOPS, _QUICK_BYTES = 1e10, 1e9


class StepSheet(WorksheetPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "submit", "run", tooltip="run the steps, and measure one"),
        Binding("f", "fake", "fake", tooltip="count the step on fake tensors, or go back to real ones"),
    ]

    def __init__(self, shared: Shared) -> None:
        self._pages = Pages(VIEWS, self._page)
        super().__init__(shared, OptionForm("The step", OPTIONS, widths=(24, 14, 23, 21)), self._pages)
        self._run = TrainRun(read_job({}))
        self._earlier: TrainRun | None = None
        self._failure = ""
        self.is_opened = False
        """Once it is, coming to the front starts no run."""
        self._wanted: object | None = None
        """Stands for the request whose answer is awaited."""
        self._working: object | None = None
        """Stands for the request that the engine has taken up. It may be busy with Bench's instead."""

    def enter(self) -> None:
        # At once, since a focus that is put off could land here after the script's sheet has come to the front.
        if not self.has_focus_within:
            self.action_answers()
        # Later, since settings may be about to arrive.
        self.attempt(self._open)

    async def _open(self) -> None:
        if not self.is_opened:
            self.is_opened = True
            if not self._read_form():
                self._start(only_count=True)

    def fill(self, settings: Mapping[str, str], run: bool | None) -> None:
        """With `run` left open, only a quick run starts. Raises InputError."""
        self.views.show(settings.get("view", self.views.view))
        self.form.fill({key: text for key, text in settings.items() if key != "view"})
        error = self._read_form()
        self._earlier = None
        if error:
            raise error
        if run or (run is None and self._is_quick() and not (self._wanted or self._run.report.measured)):
            self._start(only_count=not (run or settings))

    def set_aside(self) -> object:
        kept = self._run, self._earlier, self._failure
        self.restore((TrainRun(self._run.job), None, ""))
        return kept

    def restore(self, kept: object) -> None:
        assert isinstance(kept, tuple)
        self._abandon()
        run, self._earlier, self._failure = kept
        self._show(run, "" if run.report.measured else "enter measures it")

    def on_field_changed(self, event: Field.Changed) -> None:
        if not self._read_form() and isinstance(event.field, ChoiceField) and self._is_quick():
            self._start()

    def action_submit(self) -> None:
        # A config.json may have changed on disk.
        if not self._read_form():
            self.action_answers()
            self._start()

    def action_fake(self) -> None:
        self.form.fill({"fake": "off" if self.form.texts["fake"] == "on" else "on"})
        if not self._read_form() and (self._run.job.fake or self._is_quick()):
            self._start()

    def _start(self, only_count: bool = False) -> None:
        """The opening screen is only counted: that takes no GPU, and gives the same screen on every machine."""
        self._abandon()
        self._wanted = ticket = object()
        self._failure = ""
        job = self._run.job
        self._show(TrainRun(job), "starting…")
        self.attempt(lambda: self._train(job, ticket, only_count and not job.fake), newest_of="train")

    def action_cancel(self) -> None:
        self._wanted = None
        self._show(self._run, _STOPPED)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return bool(self._wanted) if action == "cancel" else super().check_action(action, parameters)

    async def _train(self, job: Job, ticket: object, only_count: bool) -> None:
        def progress(report: TrainReport) -> None:
            first, self._working = self._working is not ticket, ticket
            if self._wanted is ticket:
                step = f"step {len(report.losses):,} of {report.steps:,}" if report.steps else "measuring…"
                self._show(TrainRun(job, report), f"{step} · ctrl+c stops")
            elif first:
                self.shared.jobs.interrupt()

        run, status, failure = None, _COUNTED * only_count, ""
        asked = replace(job, fake=True) if only_count else job
        try:
            run = TrainRun(job, await self.shared.jobs.ask(Train(asked, how_to_fake="Press f"), progress))
        except Interrupted:
            status = _STOPPED
        except TensorscopeError as error:
            status, failure = "enter runs again", str(error)
        if self._wanted is ticket:
            self._wanted, self._failure = None, failure
            self._show(run or self._run, status)

    def _abandon(self) -> None:
        if self._wanted and self._working is self._wanted:
            self.shared.jobs.interrupt()
        self._wanted = None

    def _is_quick(self) -> bool:
        """Whether a run may start unasked. The user's own code never does."""
        predicted = self._run.predicted
        if predicted is None:
            return False
        return self._run.job.fake or (predicted.flops.total < _QUICK_FLOPS and predicted.memory.peak < _QUICK_BYTES)

    def _read_form(self) -> FieldError | None:
        try:
            job = read_job(self.form.texts)
        except FieldError as error:
            self.form.complain(error)
            return error
        self.form.complain(None)
        self.form.suggest(_stand_ins(job))
        if job != self._run.job:
            self._abandon()
            self._failure = ""
            if self._run.report.measured:
                self._earlier = self._run
            if self._earlier and self._earlier.job.model.name != job.model.name:
                self._earlier = None
            self._show(TrainRun(job), "enter measures it")
        return None

    def _show(self, run: TrainRun, status: str) -> None:
        self._run = run
        self._pages.report(status)
        self.form.report(words_explained(run, in_form=True))

    def _page(self, view: str, width: int, height: int) -> list[Text]:
        if not self._failure:
            return train_page(self._run, self._earlier, view, width, height)
        cause, *source = self._failure.split("\n")
        lines = [*paragraph(0, cause, width, BAD, Text("✗ ", BAD)).lines]
        lines += [text for code in source for text in paragraph(0, code.strip(), width, lead="    ").lines]
        return [*lines, Text(), *train_page(self._run, None, view, width, max(1, height - len(lines) - 1))]


def _stand_ins(job: Job) -> dict[str, str]:
    """What the empty fields stand for."""
    model, recipe = job.model, job.recipe
    if isinstance(model, OwnModel):
        return dict.fromkeys(("dim", "layers", "batch", "seq", "data"), "its own") | {"steps": "auto"}
    seq = str(recipe.seq) if isinstance(model, Transformer) else "–"
    sizes = {"dim": str(model.dim), "layers": str(model.layers), "batch": str(recipe.batch), "seq": seq}
    return sizes | {"data": "synthetic", "steps": "auto"}

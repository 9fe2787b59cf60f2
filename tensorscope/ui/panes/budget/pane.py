"""A form whose answers follow every key. It needs an engine only to measure a model that has no formula."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.budget.measured import NotMeasured, Variant, remember
from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import MAIN_OPTIONS, OPTIONS, RARER_OPTIONS, RATE, TrainingPlan, read_plan
from tensorscope.core.budget.run_cost import work_out
from tensorscope.core.budget.source import SHAPE_OPTIONS, read_parameters
from tensorscope.core.errors import Interrupted, TensorscopeError
from tensorscope.core.text.units import count, size
from tensorscope.protocol.budget import MeasureModel
from tensorscope.render.budget.model import measuring_page
from tensorscope.render.budget.page import VIEWS, budget_page
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.widgets.dialogs import ask_file_to_open
from tensorscope.ui.widgets.form import Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import Pages, WorksheetPane

_SHARED_WITH_TRAIN = ("model", "optimizer", "precision", "attention", "checkpointing")
_EXAMPLE = {"model": "llama-3-8b", "tokens": "100B", "gpus": "8", "batch": "2", "zero": "3", "checkpointing": "on"}
"""What the pane shows when it is opened with no settings."""


class BudgetPane(WorksheetPane):
    HELP = (
        "How long a training run takes, and whether it fits. The other views show the working. The model is a "
        "parameter count, a name or a Hugging Face config.json; one without a formula is measured on transformers' "
        "own code. A number may be arithmetic, such as 400e3*1024, and the batch may be max. MFU is the share of the "
        "GPU's peak FLOP/s that training reaches. Up, down and tab move between fields; left, right or typing change "
        "a ‹choice›; escape leaves the form, so that letter keys work. GB is 10⁹ bytes, and GiB is 2³⁰."
    )
    DEFAULT_CSS = "BudgetPane .overruled > .label, BudgetPane .overruled > LineInput { text-style: strike; }"
    SETTINGS = (*(option.key for option in OPTIONS), "params", "view")
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("m", "more", "more", tooltip="show or hide the rarer settings"),
        Binding("ctrl+o", "open", "open config", tooltip="open a config.json"),
        Binding("t", "train", "to Train", tooltip="follow this model's step in Train, with nothing split or frozen"),
    ]

    def __init__(self, shared: Shared) -> None:
        self._pages = Pages(VIEWS, self._page)
        super().__init__(shared, OptionForm("The run", MAIN_OPTIONS, (27, 16, 13, 21), RARER_OPTIONS), self._pages)
        self._budget = work_out(read_plan(_EXAMPLE))
        self._seen = False
        self._missing: NotMeasured | None = None
        """The measurement that the answer waits for."""
        self._doing = ""
        self._refused: dict[Variant, str] = {}
        """Why each could not be measured, so that it is not tried again with every key."""

    def on_mount(self) -> None:
        self.form.fill(_EXAMPLE)
        self._update()

    def enter(self) -> None:
        super().enter()
        # Later, since settings may be about to arrive.
        self.call_later(setattr, self, "_seen", True)

    async def configure(self, settings: Mapping[str, str]) -> None:
        texts = {key: text for key, text in settings.items() if key not in ("params", "view")}
        if "params" in settings:
            read_parameters(settings["params"])
            texts["model"] = settings["params"]
        if "mfu" in texts:
            texts.setdefault(RATE, "")
        if "gpu" in texts:
            texts = {"gpu-memory": "", "gpu-peak": ""} | texts
        if texts and not self._seen:
            # Settings mean the same here as on the command line, so they start from its defaults.
            texts = {option.key: option.default for option in OPTIONS} | texts
        self.views.show(settings.get("view", self.views.view))
        self.form.fill(texts)
        self._seen = True
        if error := self._update():
            raise error

    def on_field_changed(self, event: Field.Changed) -> None:
        if event.field.key == "mfu":
            self.form.fill({RATE: ""})
        self._update()

    def action_submit(self) -> None:
        # The config may have changed on disk, or transformers may have been installed.
        self._refused.clear()
        self._update()
        super().action_submit()

    def action_more(self) -> None:
        self.form.unfold(not self.form.has_class("unfolded"))

    def action_open(self) -> None:
        async def choose() -> None:
            if path := await ask_file_to_open(self.app, "Open a model", "A Hugging Face config.json."):
                self.form.fill({"model": str(path)} | {option.key: "" for option in SHAPE_OPTIONS})
                self._update()

        self.attempt(choose)

    def action_train(self) -> None:
        plan, texts = self._budget.plan, self.form.texts
        if not isinstance(plan.model, Transformer) or any(texts[option.key] for option in SHAPE_OPTIONS):
            self.notify("Train cannot build a measured model or a typed shape. Trace your script to see its step.")
            return
        shape = {"batch": str(plan.recipe.batch), "seq": str(plan.recipe.seq), "dim": "", "layers": "", "data": ""}
        same = {key: texts[key] for key in _SHARED_WITH_TRAIN}
        self.post_message(OpenPane("train", same | shape | {"fake": "on", "run": "on", "view": "overview"}))

    def _update(self) -> FieldError | None:
        error, missing = None, None
        try:
            self._budget = work_out(read_plan(self.form.texts), self._refused)
        except FieldError as caught:
            error = caught
        except NotMeasured as caught:
            if caught.variant in self._refused:
                error = FieldError(self._refused[caught.variant], "model")
            else:
                missing = caught
        self._wait_for(missing)
        self.form.suggest(_stand_ins(self._budget.plan))
        self.form.fields["mfu"].set_class(self._budget.plan.tokens_per_second is not None, "overruled")
        self.form.fields["zero"].set_class(self._budget.plan.recipe.fsdp, "overruled")
        self.form.complain(error)
        self._pages.report("the last good answer" if error else "ctrl+c stops" if missing else "")
        return error

    def _wait_for(self, missing: NotMeasured | None) -> None:
        before, self._missing = self._missing, missing
        if missing is None:
            self.workers.cancel_group(self, "measure")
        elif before is None or before.variant != missing.variant:
            self._doing = "starting"
            self.attempt(lambda: self._measure(missing), newest_of="measure")

    async def _measure(self, missing: NotMeasured) -> None:
        def progress(doing: str) -> None:
            self._doing = doing
            self._pages.redraw()

        try:
            remember(missing.variant, await self.shared.jobs.ask(MeasureModel(missing.name, missing.variant), progress))
        except Interrupted:
            self._refused[missing.variant] = "Measuring was stopped. Press enter to start again."
        except TensorscopeError as error:
            self._refused[missing.variant] = str(error)
        self._missing = None
        self._update()

    def _page(self, view: str, width: int, height: int) -> list[Text]:
        if self._missing:
            return measuring_page(self._missing, self._doing, width)
        return budget_page(self._budget, view, width, height)


def _stand_ins(plan: TrainingPlan) -> dict[str, str]:
    """What the empty fields stand for."""
    shown = {"lora": "off", "gpu-memory": size(plan.gpu.usable), "gpu-peak": count(plan.peak_rate)}
    if model := plan.model:
        shown |= {"batch": str(plan.recipe.batch), "seq": str(plan.recipe.seq)}
    if isinstance(model, Transformer):
        sizes = model.layers, model.dim, model.heads, model.kv_heads, model.ffn, model.vocabulary
        shown |= {option.key: str(number) for option, number in zip(SHAPE_OPTIONS, sizes, strict=True)}
    return {option.key: shown.get(option.key, "–") for option in OPTIONS if not option.default}

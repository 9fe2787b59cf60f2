"""A form whose answers follow every key. It needs no engine."""

from collections.abc import Mapping
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType

from tensorscope.core.budget.options import FieldError
from tensorscope.core.budget.plan import OPTIONS, RATE, read_parameters, read_plan
from tensorscope.core.budget.run_cost import work_out
from tensorscope.render.budget.page import VIEWS, budget_page
from tensorscope.ui.pane import OpenPane, Shared
from tensorscope.ui.widgets.dialogs import ask_file_to_open
from tensorscope.ui.widgets.form import Field
from tensorscope.ui.widgets.options import OptionForm
from tensorscope.ui.widgets.worksheet import Pages, WorksheetPane

_SHARED_WITH_TRAIN = ("model", "optimizer", "precision", "attention", "checkpointing")


class BudgetPane(WorksheetPane):
    HELP = (
        "What a training run will cost, with the working beside each answer. Up, down and tab move between fields; "
        "left, right or typing change a ‹choice›; escape leaves the form, so that letter keys work. The model is a "
        "parameter count, a preset or a Hugging Face config.json: exact FLOPs and activations need one of the last "
        "two. A measured tokens/s takes the place of the MFU. GB is 10⁹ bytes, and GiB is 2³⁰."
    )
    DEFAULT_CSS = "BudgetPane .overruled > LineInput { color: $text-muted; text-style: strike; }"
    SETTINGS = (*(option.key for option in OPTIONS), "params", "view")
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("t", "train", "measure", tooltip="measure this model's step in Train, on fake tensors"),
        Binding("ctrl+o", "open", "open config", tooltip="open a config.json"),
    ]

    def __init__(self, shared: Shared) -> None:
        self._pages = Pages(VIEWS, self._page)
        super().__init__(shared, OptionForm("The run", OPTIONS, widths=(21, 18, 21, 17)), self._pages)
        self._budget = work_out(read_plan({}))

    def on_mount(self) -> None:
        self._update()

    async def configure(self, settings: Mapping[str, str]) -> None:
        texts = {key: text for key, text in settings.items() if key not in ("params", "view")}
        if "params" in settings:
            read_parameters(settings["params"])
            texts["model"] = settings["params"]
        if "mfu" in texts:
            texts.setdefault(RATE, "")
        self.views.show(settings.get("view", self.views.view))
        self.form.fill(texts)
        if error := self._update():
            raise error

    def on_field_changed(self, event: Field.Changed) -> None:
        if event.field.key == "mfu":
            self.form.fill({RATE: ""})
        self._update()

    def action_open(self) -> None:
        async def choose() -> None:
            if path := await ask_file_to_open(self.app, "Open a model", "A Hugging Face config.json."):
                self.form.fill({"model": str(path)})
                self._update()

        self.attempt(choose)

    def action_train(self) -> None:
        plan, texts = self._budget.plan, self.form.texts
        if plan.model is None:
            self.notify("A count has no shape to measure. Give a preset or a config.json as the model.")
            return
        shape = {"batch": str(plan.recipe.batch), "seq": str(plan.recipe.seq), "dim": "", "layers": "", "data": ""}
        same = {key: texts[key] for key in _SHARED_WITH_TRAIN}
        self.post_message(OpenPane("train", same | shape | {"fake": "on", "run": "on", "view": "overview"}))

    def _update(self) -> FieldError | None:
        error = None
        try:
            self._budget = work_out(read_plan(self.form.texts))
        except FieldError as caught:
            error = caught
        plan = self._budget.plan
        shape = (plan.recipe.batch, plan.recipe.seq) if plan.model else ("–", "–")
        self.form.suggest({"batch": str(shape[0]), "seq": str(shape[1]), RATE: "–", "price": "–"})
        self.form.fields["mfu"].set_class(plan.tokens_per_second is not None, "overruled")
        self.form.complain(error)
        self._pages.report("the last good answer" if error else "")
        return error

    def _page(self, view: str, width: int, height: int) -> list[Text]:
        return budget_page(self._budget, view, width, height)

"""The fields that describe a run."""

from collections.abc import Mapping

from textual.app import ComposeResult
from textual.widget import Widget

from tensorscope.core.bench.plan import DEFAULTS, LAYOUTS, Plan, parse_plan
from tensorscope.core.bench.shapes import PRESETS
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import GPUS, REFERENCE, Gpu, find_gpu
from tensorscope.ui.widgets.form import ChoiceField, Field, TextField

_PRESET_NAMES = [preset.name for preset in PRESETS]
HINTS = {
    "shape": f"1024, 96x160x224, 64..2048, or {', '.join(_PRESET_NAMES)}",
    "dtype": "auto, or any of fp64 fp32 tf32 fp16 bf16 fp8",
    "layout": "plain is a @ b; transposed is a @ w.T, as in nn.Linear",
    "device": "auto takes the best that is present; or cpu, cuda, cuda:1, mps",
    "seconds": "the time limit of the whole run",
    "against": "the GPU whose dense peak MFU is measured against; ← → change it",
}


class PlanForm(Widget):
    DEFAULT_CSS = """
    PlanForm { layout: grid; grid-size: 3; grid-columns: 5fr 5fr 6fr; grid-gutter: 0 2; height: 2; padding: 0 1; }
    PlanForm Field > .label { width: 8; }
    PlanForm.wide { grid-size: 6; grid-columns: 1fr 1fr 19 14 12 26; grid-gutter: 0 1; height: 1; }
    PlanForm.wide Field > .label { width: auto; }
    """

    def __init__(self) -> None:
        super().__init__()
        self.fields: dict[str, Field] = {
            key: ChoiceField(key, key, LAYOUTS) if key == "layout" else TextField(key, key, default, default)
            for key, default in DEFAULTS.items()
        }
        self.fields["against"] = ChoiceField("against", "against", [gpu.name for gpu in GPUS], REFERENCE.name)

    def compose(self) -> ComposeResult:
        yield from self.fields.values()

    @property
    def against(self) -> Gpu:
        return find_gpu(self.fields["against"].value)

    @property
    def hint(self) -> str:
        """For the field that has the focus."""
        return next((HINTS[key] for key, field in self.fields.items() if field.editor.has_focus), "")

    def plan(self) -> Plan:
        """Marks the fields that cannot be read, and raises the InputError of the first. An empty one is its default."""
        typed = {key: field.value for key, field in self.fields.items() if key != "against"}
        for key, text in typed.items():
            self.fields[key].mark(bool(text.strip()) and not _readable(key, text))
        return parse_plan(**{key: text for key, text in typed.items() if text.strip()})

    def fill(self, settings: Mapping[str, str]) -> None:
        """Changes nothing if one of them is bad."""
        values = {key: value for key, value in settings.items() if key in self.fields}
        parse_plan(**{key: value for key, value in values.items() if key != "against" and value.strip()})
        if "against" in values:
            values["against"] = find_gpu(values["against"]).name
        for key, value in values.items():
            if value.strip() or isinstance(self.fields[key], TextField):
                self.fields[key].value = value

    def next_preset(self) -> None:
        field = self.fields["shape"]
        place = _PRESET_NAMES.index(field.value) if field.value in _PRESET_NAMES else -1
        field.value = _PRESET_NAMES[(place + 1) % len(_PRESET_NAMES)]


def _readable(key: str, text: str) -> bool:
    try:
        parse_plan(**{key: text})
    except InputError:
        return False
    return True

"""What a scene asks of its pane. Fields that it leaves out go back to their defaults, whatever came before."""

from collections.abc import Mapping

from tensorscope.core.bench import plan as bench
from tensorscope.core.budget import plan
from tensorscope.core.gpus import REFERENCE
from tensorscope.core.train import job
from tensorscope.learn.model import CODE_PANE, Scene

_DEFAULTS: dict[str, Mapping[str, str]] = {
    "tensor": {},
    "dtypes": {"dtype": "bfloat16", "value": "1", "values": "", "scale": "", "matrices": "no", "into": ""},
    "bench": bench.DEFAULTS | {"against": REFERENCE.name, "view": "table"},
    "budget": {option.key: option.default for option in plan.OPTIONS} | {"view": "overview"},
    "train": {option.key: option.default for option in job.OPTIONS} | {"view": "overview"},
}
PANES = (*_DEFAULTS, CODE_PANE)


def pane_and_settings(scene: Scene) -> tuple[str, dict[str, str]]:
    if scene.pane == CODE_PANE:
        return "learn", {"view": CODE_PANE}
    return scene.pane, {**_DEFAULTS[scene.pane], **scene.settings}

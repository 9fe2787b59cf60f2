"""The fields that describe a run."""

from collections.abc import Mapping

from tensorscope.core.bench.plan import DEFAULTS, LAYOUTS, BenchPlan, parse_dtypes, parse_seconds
from tensorscope.core.bench.shapes import PRESETS, parse_shapes
from tensorscope.core.budget.options import Option, choice, read_options
from tensorscope.core.gpus import ALL_GPUS, REFERENCE, find_gpu

_PRESETS = tuple(preset.name for preset in PRESETS)
_GPUS = tuple(gpu.name for gpu in ALL_GPUS)
_SHAPE_HELP = f"1024, 96x160x224, 64..2048, or {', '.join(_PRESETS)}"
_AGAINST_HELP = "the GPU whose dense peak MFU is measured against"
OPTIONS = (
    Option("shape", "shape", DEFAULTS["shape"], _SHAPE_HELP, parse_shapes, examples=_PRESETS),
    Option("dtype", "dtype", DEFAULTS["dtype"], "auto, or any of fp64 fp32 tf32 fp16 bf16 fp8", parse_dtypes),
    choice("layout", "layout", DEFAULTS["layout"], "plain is a @ b; transposed is a @ w.T, as in nn.Linear", LAYOUTS),
    Option("device", "device", DEFAULTS["device"], "auto takes the best here; or cpu, cuda, cuda:1, mps", str.strip),
    Option("seconds", "seconds", DEFAULTS["seconds"], "the time limit of the whole run", parse_seconds),
    Option("against", "against", REFERENCE.name, _AGAINST_HELP, lambda text: find_gpu(text).name, _GPUS),
)


def read_plan(texts: Mapping[str, str]) -> BenchPlan:
    """Keys that are left out take their defaults. Raises FieldError."""
    values = read_options(OPTIONS, texts)
    return BenchPlan(values["shape"], values["dtype"], values["layout"], values["device"], values["seconds"])

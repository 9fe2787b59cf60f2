"""The fields that describe a run."""

from collections.abc import Mapping

from tensorscope.core.bench.kinds import Kernel
from tensorscope.core.bench.plan import (
    DEFAULTS,
    LAYOUTS,
    BenchPlan,
    parse_dtypes,
    parse_kernels,
    parse_seconds,
    parse_sustain,
)
from tensorscope.core.bench.shapes import PRESETS, parse_shapes
from tensorscope.core.budget.options import Option, choice, read_options
from tensorscope.core.gpus import ALL_GPUS, REFERENCE, Gpu, find_gpu

_PRESETS = tuple(preset.name for preset in PRESETS)
_SHAPE_HELP = f"1024, MxKxN, BxMxKxN, 64..2048, {', '.join(_PRESETS)}"
_KERNEL_HELP = f"auto, all, none, or any of {' '.join(Kernel)}"
_AGAINST_HELP = "the GPU to compare with, like H100, A100 or 4090"
OPTIONS = (
    Option("shape", "shape", DEFAULTS["shape"], _SHAPE_HELP, parse_shapes, examples=_PRESETS),
    Option("dtype", "dtype", DEFAULTS["dtype"], "auto, or any of fp64 fp32 tf32 fp16 bf16 fp8", parse_dtypes),
    Option("kernel", "kernel", DEFAULTS["kernel"], _KERNEL_HELP, parse_kernels, examples=("auto", "all", "none")),
    choice("layout", "layout", DEFAULTS["layout"], "plain is a @ b; transposed is a @ w.T, as in nn.Linear", LAYOUTS),
    Option("seconds", "seconds", DEFAULTS["seconds"], "the time limit of all the rows", parse_seconds),
    Option(
        "sustain",
        "sustain",
        DEFAULTS["sustain"],
        "then repeat the fastest product for this many seconds",
        parse_sustain,
    ),
    Option("device", "device", DEFAULTS["device"], "auto takes the best here; or cpu, cuda, cuda:1, mps", str.strip),
    Option("against", "against", REFERENCE.name, _AGAINST_HELP, find_gpu, examples=tuple(gpu.name for gpu in ALL_GPUS)),
)


def read_form(texts: Mapping[str, str]) -> tuple[BenchPlan, Gpu]:
    """Keys that are left out take their defaults. Raises FieldError."""
    values = read_options(OPTIONS, texts)
    keys = ("shape", "dtype", "layout", "device", "seconds", "kernel", "sustain")
    return BenchPlan(*(values[key] for key in keys)), values["against"]

"""What a trace is asked to do. One table gives the command its flags and the Train pane its fields."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.budget.options import FieldError, Option, count, read_options, switch
from tensorscope.core.gpus import REFERENCE, Gpu, find_gpu

FAKE_STEPS = 3
"""The second step has the optimizer's state, and the third tells a leak from a warm-up."""

TRACE_OPTIONS = (
    count("steps", "steps", "", f"stop after this many optimizer steps; {FAKE_STEPS} with fake or time"),
    count("time", "time", "", "then time this many more steps, without watching them"),
    switch("nan", "nan", "find the first NaN or infinity, which is slower"),
    switch("fake", "fake", "use tensors without data, so that a GPU script runs anywhere"),
    Option("gpu", "gpu", "", "the card to fit; an H100 with fake", find_gpu, examples=("H100", "A100", "4090", "T4")),
)


@dataclass(frozen=True)
class TraceOptions:
    steps: int | None = None
    """Stop watching after this many optimizer steps."""
    timed_steps: int = 0
    """Then time this many more, before the script is ended."""
    nan: bool = False
    fake: bool = False
    gpu: Gpu | None = None
    """The card to fit, which a fake run needs."""
    began_midway: bool = False
    """The model may have been built before the trace began."""


def read_trace_options(texts: Mapping[str, str]) -> TraceOptions:
    """Raises FieldError."""
    values = read_options(TRACE_OPTIONS, texts)
    fake, nan, timed = values["fake"] == "on", values["nan"] == "on", values["time"] or 0
    if fake and nan:
        raise FieldError("nan needs values, and fake tensors have none; choose one of nan and fake", "nan", "fake")
    if fake and timed:
        raise FieldError("time needs real work, and fake tensors do none; choose one of time and fake", "time", "fake")
    steps = values["steps"] or (FAKE_STEPS if fake or timed else None)
    return TraceOptions(steps, timed, nan, fake, values["gpu"] or (REFERENCE if fake else None))

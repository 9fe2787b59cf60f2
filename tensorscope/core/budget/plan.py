"""A training run as the user describes it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.budget.configs import find_model
from tensorscope.core.budget.costs import Shards, StepMemory, state_memory, step_memory
from tensorscope.core.budget.models import PRESETS, Transformer
from tensorscope.core.budget.options import (
    Option,
    bounded_count,
    choice,
    count,
    read_options,
    recipe_from,
    recipe_options,
)
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import GPUS, Gpu, find_gpu
from tensorscope.core.text.quantities import parse_number, parse_scaled

MOST_GPUS = 10**8
HEADROOM = 0.1
"""The share of a GPU's memory that should stay free, for what the sums leave out."""
_MOST_PARAMETERS = 10**15


@dataclass(frozen=True)
class TrainingPlan:
    model: Transformer | None
    parameters: int
    tokens: int
    gpus: int
    gpu: Gpu
    mfu: float
    tokens_per_second: float | None
    """Measured over the whole cluster. It takes the place of `mfu`."""
    recipe: Recipe
    zero: int
    price: float | None
    days: float
    """The span for which the cluster's FLOPs are asked."""

    @property
    def active_parameters(self) -> int:
        return self.model.active_parameters if self.model else self.parameters

    @property
    def rating(self) -> str:
        """The format whose peak the matmuls run against."""
        return self.recipe.precision if self.recipe.precision in ("fp32", "fp16") else self.gpu.training_rating

    @property
    def peak_rate(self) -> float:
        return self.gpu.dense_tflops[self.rating] * 1e12

    @property
    def capacity(self) -> int:
        return self.gpu.memory_gb * 10**9

    @property
    def shards(self) -> Shards:
        return Shards.of_zero(self.zero, self.gpus)

    def has_headroom(self, peak: int) -> bool:
        return peak <= (1 - HEADROOM) * self.capacity

    def memory(self) -> StepMemory:
        if self.model:
            return step_memory(self.model, self.recipe, self.shards)
        return state_memory(self.parameters, self.recipe, self.shards)


def read_parameters(text: str) -> int:
    return bounded_count(text, "params", _MOST_PARAMETERS)


def _read_model(text: str) -> Transformer | int:
    is_count = text.lstrip(" +-.")[:1].isdigit() and os.sep not in text and not text.lower().endswith(".json")
    return read_parameters(text) if is_count else find_model(text, PRESETS)


def _read_mfu(text: str) -> float:
    mfu = parse_number(text, "mfu")
    if mfu > 1:
        raise InputError(f"mfu: {text.strip()} is more than the GPU's peak; write it like 0.4 or 40%")
    return mfu


def _read_price(text: str) -> float:
    return float(parse_scaled(text.strip().removeprefix("$"), "price", {"": 1}, "2 or $2.50"))


_BATCH, _SEQ, _OPTIMIZER, _PRECISION, _ATTENTION, _CHECKPOINTING = recipe_options("master")
RATE = "tokens-per-second"
OPTIONS = (
    Option("model", "model", "70B", "a parameter count, a preset or a config.json", _read_model, (), tuple(PRESETS)),
    count("tokens", "tokens", "15T", "tokens to train on, like 300B or 15T", most=10**21),
    _BATCH,
    _SEQ,
    count("gpus", "GPUs", "1024", "how many GPUs, each with its own part of the data", MOST_GPUS),
    Option("gpu", "GPU", "H100", "which GPU, like H100, A100 or 4090", find_gpu, (), tuple(gpu.name for gpu in GPUS)),
    Option("mfu", "MFU", "50%", "the share of the dense peak that training reaches", _read_mfu),
    Option(RATE, "tokens/s", "", "measured over all GPUs; gives the MFU", lambda text: parse_number(text, RATE)),
    _OPTIMIZER,
    _PRECISION,
    choice("zero", "ZeRO", "0", "split over the GPUs: 1 optimizer state, 2 also gradients, 3 also weights", "0123"),
    _ATTENTION,
    _CHECKPOINTING,
    Option("price", "$/GPU-hour", "", "the price of one GPU for an hour", _read_price),
    Option("days", "days", "7", "a span of time, to see how many FLOPs it gives", lambda t: parse_number(t, "days")),
)


def read_plan(texts: Mapping[str, str]) -> TrainingPlan:
    """Keys that are left out take their defaults. Raises FieldError."""
    values = read_options(OPTIONS, texts)
    model = values["model"] if isinstance(values["model"], Transformer) else None
    return TrainingPlan(
        model=model,
        parameters=model.parameters if model else values["model"],
        tokens=values["tokens"],
        gpus=values["gpus"],
        gpu=values["gpu"],
        mfu=values["mfu"],
        tokens_per_second=values[RATE],
        recipe=recipe_from(values, model),
        zero=int(values["zero"]),
        price=values["price"],
        days=values["days"],
    )

"""A training run as the user describes it."""

from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

from tensorscope.core.budget.costs import Shards, StepMemory, state_memory, step_memory
from tensorscope.core.budget.measured import MeasuredModel
from tensorscope.core.budget.models import Transformer
from tensorscope.core.budget.options import (
    FieldError,
    Option,
    choice,
    count,
    default_seq,
    read_options,
    recipe_options,
    switch,
)
from tensorscope.core.budget.passes import Passes, passes_of
from tensorscope.core.budget.recipe import LOSS_CHUNK, Recipe
from tensorscope.core.budget.source import MODEL_NAMES, SHAPE_OPTIONS, choose_model, read_source
from tensorscope.core.errors import InputError
from tensorscope.core.gpus import ALL_GPUS, CUDA_ALLOWANCE, REFERENCE, Gpu, custom_gpu, find_gpu
from tensorscope.core.text.quantities import parse_flop_rate, parse_number, parse_scaled, parse_size
from tensorscope.core.text.units import size

MOST_GPUS = 10**8
_LARGEST_BATCH = 10**9
HEADROOM = 0.1
"""The share of a GPU's memory that should stay free, for what the sums leave out."""


class Verdict(StrEnum):
    FITS = "fits"
    TIGHT = "tight"
    UNKNOWN = "unknown"
    """The weights and their state fit, and a bare count says nothing of the rest."""
    DOES_NOT_FIT = "does-not-fit"


@dataclass(frozen=True)
class TrainingPlan:
    """For a measured model, whatever needs its passes may raise NotMeasured."""

    model: Transformer | MeasuredModel | None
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
    input_notes: tuple[str, ...] = ()
    """What the config has that is not counted, and what is assumed of a custom GPU."""

    @property
    def passes(self) -> Passes | None:
        return passes_of(self.model, self.recipe) if self.model else None

    @property
    def active_parameters(self) -> int:
        return self.passes.active_parameters if self.passes else self.parameters

    @property
    def trained_parameters(self) -> int:
        return self.passes.trained if self.passes else self.parameters

    @property
    def rating(self) -> str:
        """The format whose peak the matmuls run against."""
        return self.recipe.precision if self.recipe.precision in ("fp32", "fp16") else self.gpu.training_rating

    @property
    def peak_rate(self) -> float:
        return self.gpu.dense_tflops[self.rating] * 1e12

    @property
    def capacity(self) -> int:
        """The bytes that one GPU has for tensors."""
        return self.gpu.usable - CUDA_ALLOWANCE

    @property
    def shards(self) -> Shards:
        return Shards.of_zero(3 if self.recipe.fsdp else self.zero, self.gpus)

    def has_headroom(self, peak: int) -> bool:
        return peak <= (1 - HEADROOM) * self.capacity

    def verdict(self, peak: int) -> Verdict:
        if peak > self.capacity:
            return Verdict.DOES_NOT_FIT
        if self.model is None:
            return Verdict.UNKNOWN
        return Verdict.FITS if self.has_headroom(peak) else Verdict.TIGHT

    def memory(self, shards: Shards | None = None) -> StepMemory:
        if self.model:
            return step_memory(self.model, self.recipe, shards or self.shards)
        return state_memory(self.parameters, self.recipe, shards or self.shards)

    def changed(self, **changes: Any) -> "TrainingPlan":
        """Takes the recipe's fields as well as its own."""
        recipe = {key: changes.pop(key) for key in list(changes) if key != "tokens" and hasattr(self.recipe, key)}
        return replace(self, recipe=replace(self.recipe, **recipe), **changes)

    def largest_batch(self, limit: float) -> int:
        """The most sequences whose peak is within `limit` bytes. 0 if not even one is."""

        def peak(batch: int) -> int:
            return self.changed(batch=batch).memory().peak

        beyond = 1
        while beyond <= _LARGEST_BATCH and peak(beyond) <= limit:
            beyond *= 2
        return (
            bisect_right(range(_LARGEST_BATCH + 1), limit, beyond // 2 + 1, min(beyond, _LARGEST_BATCH), key=peak) - 1
        )


def _read_mfu(text: str) -> float:
    mfu = parse_number(text, "mfu", arithmetic=True)
    if mfu > 1:
        raise InputError(f"mfu: {text.strip()} is more than the GPU's peak; write it like 0.4 or 40%")
    return mfu


def _read_price(text: str) -> float:
    return float(parse_scaled(text.strip().removeprefix("$"), "price", {"": 1}, "2 or $2.50", arithmetic=True))


def _read_batch(text: str) -> int | str:
    return _MAX if text.strip().lower() == _MAX else int(_BATCH.read(text))


def _read_gpu(text: str) -> Gpu:
    try:
        return find_gpu(text)
    except InputError as error:
        raise InputError(f"{error}. For any other card, give gpu-memory and gpu-peak") from None


def _read_gpu_memory(text: str) -> int:
    memory = parse_size(text, "gpu-memory", arithmetic=True)
    if not CUDA_ALLOWANCE < memory <= 10**15:
        raise InputError(f"gpu-memory: give more than CUDA's own {size(CUDA_ALLOWANCE)}, and up to 1 PB, like 48GB")
    return memory


def _read_gpu_peak(text: str) -> float:
    peak = parse_flop_rate(text, "gpu-peak")
    if peak < 1e6:
        raise InputError(f"gpu-peak: {text.strip()} FLOP/s is too slow for a GPU; write it like 155T")
    return peak


def _number(key: str, label: str, default: str, help: str) -> Option:
    return Option(key, label, default, help, partial(parse_number, what=key, arithmetic=True))


_BATCH, _SEQ, _OPTIMIZER, _PRECISION, _ATTENTION, _CHECKPOINTING = recipe_options("master")
_MAX = "max"
_GPU_NAMES = tuple(gpu.name for gpu in ALL_GPUS)
RATE = "tokens-per-second"
MAIN_OPTIONS = (
    Option(
        "model", "model", "70B", "a count like 7B, a name like qwen3-8b, or a config.json", read_source, (), MODEL_NAMES
    ),
    count("tokens", "tokens", "15T", "tokens to train on, like 300B, 15T or 400e3*1024", most=10**21),
    count("lora", "LoRA", "", "train only adapters of this rank, like 16; empty trains every weight", 10**6, least=0),
    count("gpus", "GPUs", "1024", "how many GPUs, each with its own part of the data", MOST_GPUS),
    Option("gpu", "GPU", "H100", "which GPU, like H100, A100 or 4090", _read_gpu, (), _GPU_NAMES),
    Option("mfu", "MFU", "50%", "the share of the GPU's dense peak that training reaches", _read_mfu),
    replace(_BATCH, help="sequences on each GPU at once; max for the most that fit", read=_read_batch),
    _SEQ,
    choice("zero", "ZeRO", "0", "split over the GPUs: 1 optimizer state, 2 also gradients, 3 also weights", "0123"),
    _PRECISION,
    _CHECKPOINTING,
)
RARER_OPTIONS = (
    count("accumulate", "accumulate", "1", "batches whose gradients are added up before one update"),
    _OPTIMIZER,
    choice("update", "update", "fused", "foreach, torch's default, needs more memory", ("fused", "foreach")),
    _ATTENTION,
    choice(
        "loss", "loss", "whole", f"chunked holds the logits of {LOSS_CHUNK:,} tokens at a time", ("whole", "chunked")
    ),
    switch("fsdp", "FSDP2", "in place of ZeRO: bf16 compute, with fp32 shards and reduction"),
    switch("measure", "measure", "count transformers' own model, in place of the formula"),
    _number(RATE, "tokens/s", "", "measured over all GPUs; gives the MFU"),
    Option("price", "$/GPU-hour", "", "the price of one GPU for an hour", _read_price),
    _number("days", "days", "7", "a span of time, to see how many FLOPs it gives"),
    Option("gpu-memory", "GPU memory", "", "for a GPU that is not listed, like 48GB", _read_gpu_memory),
    Option("gpu-peak", "GPU FLOP/s", "", "the dense peak of a GPU that is not listed, like 155T", _read_gpu_peak),
    *SHAPE_OPTIONS,
)
OPTIONS = (*MAIN_OPTIONS, *RARER_OPTIONS)


def _assumed_of(like: Gpu, memory: int | None, peak: float | None) -> list[str]:
    if bool(memory) == bool(peak):
        return []
    borrowed, option = ("speed", "gpu-peak") if memory else ("memory", "gpu-memory")
    return [f"The custom GPU has the {like.name}'s {borrowed}, since {option} is not given."]


def read_plan(texts: Mapping[str, str]) -> TrainingPlan:
    """Keys that are left out take their defaults. Raises FieldError and NotMeasured."""
    if all(texts.get(key, "").strip() for key in ("gpu-memory", "gpu-peak")):
        # Nothing then comes from the table, so the card need not be in it.
        texts = {**texts, "gpu": REFERENCE.name}
    values = read_options(OPTIONS, texts)
    model, notes = choose_model(values)
    if model is None and (values["lora"] or values["batch"] == _MAX):
        key = "lora" if values["lora"] else "batch"
        raise FieldError(f"{key}: this needs the model's shape; give a preset or a config.json, or type one", key)
    recipe = Recipe(
        **{key: values[key] for key in ("optimizer", "precision", "attention", "accumulate", "update", "loss")},
        batch=values["batch"] if isinstance(values["batch"], int) else 1,
        seq=values["seq"] or default_seq(model.context) if model else 1,
        checkpointing=values["checkpointing"] == "on",
        lora=values["lora"] or 0,
        fsdp=values["fsdp"] == "on",
        windowed=True,
    )
    own_gpu = values["gpu-memory"], values["gpu-peak"]
    plan = TrainingPlan(
        model=model,
        parameters=passes_of(model, recipe).parameters if model else values["model"],
        tokens=values["tokens"],
        gpus=values["gpus"],
        gpu=custom_gpu(*own_gpu, like=values["gpu"]) if any(own_gpu) else values["gpu"],
        mfu=values["mfu"],
        tokens_per_second=values[RATE],
        recipe=recipe,
        zero=int(values["zero"]),
        price=values["price"],
        days=values["days"],
        input_notes=(*notes, *_assumed_of(values["gpu"], *own_gpu)),
    )
    return plan.changed(batch=max(1, plan.largest_batch(plan.capacity))) if values["batch"] == _MAX else plan

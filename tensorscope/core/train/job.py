"""A few training steps as the user describes them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from tensorscope.core.budget.configs import find_model
from tensorscope.core.budget.models import MOST_LAYERS, PRESETS, Cruncher, Model, Transformer
from tensorscope.core.budget.options import (
    FieldError,
    Option,
    choice,
    count,
    read_options,
    recipe_from,
    recipe_options,
    switch,
)
from tensorscope.core.budget.recipe import Recipe
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path
from tensorscope.core.text.quantities import parse_number

CRUNCHER_BATCH, TOY_BATCH = 256, 4
_LARGEST_RATE = 1e6
_TOYS = {name: model for name, model in PRESETS.items() if name.startswith("toy-")}
MODELS: dict[str, Model] = {"cruncher": Cruncher(), **_TOYS, **PRESETS}


@dataclass(frozen=True)
class OwnModel:
    """A function in the user's file that returns a module and its inputs."""

    path: str
    function: str

    @property
    def name(self) -> str:
        return f"{as_path(self.path).name}:{self.function}"


@dataclass(frozen=True)
class Job:
    model: Model | OwnModel
    recipe: Recipe
    sizes: Mapping[str, int]
    """Those of batch, seq, dim and layers that were given. The user's function gets the ones that it takes."""
    init: str
    lr: float
    seed: int
    steps: int | None
    data: str | None
    """A token file, perhaps followed by `:dtype` or `:name`."""
    fake: bool
    device: str
    resized: bool
    """Whether `dim` or `layers` has made a transformer something else than its name says."""

    @property
    def title(self) -> str:
        return self.model.name + " (resized)" * self.resized


def _read_model(text: str) -> Model | OwnModel:
    text = text.strip().strip("'\"")
    file, _, function = text.rpartition(":")
    if file.strip("'\"").lower().endswith(".py"):
        path = as_path(file)
        if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
            raise InputError(f"cannot read {path}: there is no such file")
        if function.strip():
            return OwnModel(str(path), function.strip())
    if text.lower().endswith((".py", ".py:")):
        raise InputError(f"name the function that returns (module, inputs), as in {text.rstrip(':')}:build")
    return find_model(text, MODELS)


def _read_rate(text: str) -> float:
    rate = parse_number(text, "lr")
    if rate > _LARGEST_RATE:
        raise InputError(f"lr: {text.strip()} is more than the limit, {_LARGEST_RATE:,.0f}")
    return rate


_BATCH, _SEQ, _OPTIMIZER, _PRECISION, _ATTENTION, _CHECKPOINTING = recipe_options("fp32")
_MODEL_HELP = "cruncher (a stack of square matrices), a preset, a config.json or file.py:function"
_INIT_HELP = "naive: randn; scaled: randn / sqrt(fan-in); auto: scaled, or your own"
OPTIONS = (
    Option("model", "model", "cruncher", _MODEL_HELP, _read_model, examples=tuple(MODELS)),
    count("dim", "dim", "", "the model's width; empty for its own", most=10**6),
    count("layers", "layers", "", "the model's depth; empty for its own", MOST_LAYERS),
    Option("data", "data", "", "a token file, as FILE, FILE:dtype or FILE:name; empty for synthetic", str.strip),
    _BATCH,
    _SEQ,
    count(
        "steps", "steps", "", "how many steps to train; empty for 4 to 100, by the model's FLOPs", most=100_000, least=2
    ),
    count("seed", "seed", "0", "fixes the weights and the data", most=2**32 - 1, least=0),
    _OPTIMIZER,
    Option("lr", "lr", "1e-3", "the learning rate", _read_rate),
    choice("init", "init", "auto", _INIT_HELP, ("auto", "naive", "scaled", "truncated")),
    _PRECISION,
    _ATTENTION,
    _CHECKPOINTING,
    switch("fake", "fake", "count on tensors with shapes and no data, so that any size fits"),
    Option("device", "device", "auto", "auto, cpu, cuda, cuda:1 or mps", str.strip, examples=("auto", "cpu", "gpu")),
)


def read_job(texts: Mapping[str, str]) -> Job:
    """Keys that are left out take their defaults. Raises FieldError."""
    values = read_options(OPTIONS, texts)
    model = values["model"]
    if values["data"] and not isinstance(model, Transformer):
        raise FieldError(f"data: {model.name} reads no token file; choose a transformer, such as gpt2", "data")
    if isinstance(model, OwnModel):
        recipe = recipe_from(values, None)
    else:
        try:
            model = model.resized(values["dim"], values["layers"])
        except InputError as error:
            raise FieldError(str(error), "dim") from None
        batch = CRUNCHER_BATCH if isinstance(model, Cruncher) else TOY_BATCH if model.name in _TOYS else 1
        recipe = recipe_from(values, model, batch)
    return Job(
        model=model,
        recipe=recipe,
        sizes={key: values[key] for key in ("batch", "seq", "dim", "layers") if values[key]},
        init=values["init"],
        lr=values["lr"],
        seed=values["seed"],
        steps=values["steps"],
        data=values["data"],
        fake=values["fake"] == "on",
        device=values["device"],
        resized=isinstance(model, Transformer) and model != values["model"],
    )

"""The model of a plan: a bare count, a preset, a config.json or a typed shape."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorscope.core.budget.config_notes import config_notes, formula_notes
from tensorscope.core.budget.configs import (
    ConfigKeys,
    find_with,
    from_config,
    has_formula,
    model_type,
    text_keys,
    to_config,
)
from tensorscope.core.budget.measured import MeasuredModel
from tensorscope.core.budget.models import MOST_LAYERS, PRESETS, Transformer
from tensorscope.core.budget.options import FieldError, bounded_count, count
from tensorscope.core.budget.published import PUBLISHED
from tensorscope.core.errors import InputError

TYPED = "typed shape"
MODEL_NAMES = (*PRESETS, *PUBLISHED)
_MOST_PARAMETERS = 10**15
_MOST_MEASURED_LAYERS = 1000
_TYPED_CONTEXT = 10**9
SHAPE_OPTIONS = (
    count("layers", "layers", "", "type a shape, or change the model's: how many layers", MOST_LAYERS),
    count("dim", "width", "", "the shape's width: the numbers that stand for one token"),
    count("heads", "heads", "", "the shape's attention heads; empty for one to each 128 of the width"),
    count("kv-heads", "kv heads", "", "the shape's key and value heads; empty for as many as heads"),
    count("ff", "MLP width", "", "the shape's feed-forward width; empty for 8/3 of the width"),
    count("vocab", "vocabulary", "", "the shape's vocabulary; empty for 32,000"),
)


@dataclass(frozen=True)
class ConfigFile:
    name: str
    keys: Mapping[str, Any]
    model: Transformer | MeasuredModel


Source = int | Transformer | ConfigFile


def read_parameters(text: str) -> int:
    return bounded_count(text, "params", _MOST_PARAMETERS)


def read_source(text: str) -> Source:
    is_path = text.lower().endswith(".json") or (os.sep in text and os.path.lexists(text))
    if text.lstrip(" +-.(")[:1].isdigit() and not is_path:
        return read_parameters(text)
    named: dict[str, Source] = {**PRESETS, **{name: _read_config(keys, name) for name, keys in PUBLISHED.items()}}
    return find_with(_read_config, text, named)


def _read_config(keys: Any, name: str) -> ConfigFile:
    if isinstance(keys, dict) and "peft_type" in keys:
        raise InputError("this describes an adapter; give its base model's config.json, and its r as the LoRA rank")
    model_type(keys)
    return ConfigFile(name, keys, from_config(keys, name) if has_formula(keys) else _to_measure(keys, name))


def _to_measure(keys: Mapping[str, Any], name: str) -> MeasuredModel:
    text = ConfigKeys(text_keys(keys))
    # Reading these here refuses a huge model before transformers starts on it.
    text.size("n_layer", if_null=0, most=_MOST_MEASURED_LAYERS)
    return MeasuredModel(name, json.dumps(keys, sort_keys=True), text.size("n_positions", if_null=0) or None)


def choose_model(values: Mapping[str, Any]) -> tuple[Transformer | MeasuredModel | None, tuple[str, ...]]:
    """The model that the settings describe, or None for a bare count, and what its config has that is not counted."""
    source: Source = values["model"]
    named = source.model if isinstance(source, ConfigFile) else None if isinstance(source, int) else source
    typed = {option.key: values[option.key] for option in SHAPE_OPTIONS if values[option.key]}
    if typed and isinstance(named, MeasuredModel):
        raise FieldError(
            f"{next(iter(typed))}: {named.name} is measured, so its shape comes from its config alone", *typed
        )
    model = _with_shape(named, typed) if typed and not isinstance(named, MeasuredModel) else named
    keys = source.keys if isinstance(source, ConfigFile) else {}
    if values["measure"] == "on" and not isinstance(model, MeasuredModel):
        if model is None:
            raise FieldError("measure: a parameter count has no shape; give a preset or a config.json", "measure")
        try:
            model = _to_measure(to_config(model) if typed or not keys else keys, model.name)
        except InputError as error:
            raise FieldError(f"measure: {error}", "measure") from None
    beyond_formula = formula_notes(model, keys) if isinstance(model, Transformer) else ()
    return model, (*config_notes(keys), *beyond_formula)


def _with_shape(model: Transformer | None, typed: Mapping[str, int]) -> Transformer:
    """What is not typed stays as the model has it. Without one, it follows Llama's proportions."""
    if model is None:
        if missing := [key for key in ("layers", "dim") if key not in typed]:
            raise FieldError(f"{missing[0]}: a typed shape needs both layers and a width (dim)", *missing)
        dim = typed["dim"]
        heads = typed.get("heads") or (1 if dim % 128 else dim // 128)
        model = Transformer(TYPED, 1, dim, heads, heads, dim // heads, -(-dim // 96) * 256, 32_000, _TYPED_CONTEXT)
    else:
        model = replace(model, name=f"{model.name} (reshaped)")
    dim, heads = typed.get("dim", model.dim), typed.get("heads", model.heads)
    kv_heads = typed.get("kv-heads", heads if model.kv_heads == model.heads else model.kv_heads)
    resized = bool(typed.keys() & {"dim", "heads"})
    if resized and dim % heads:
        raise FieldError(f"heads: a width of {dim:,} does not divide into {heads:,} heads", "heads", "dim")
    if heads % kv_heads or (model.gpt2 and kv_heads != heads):
        raise FieldError(f"kv-heads: {heads:,} heads cannot share {kv_heads:,} here", "kv-heads", "heads")
    return replace(
        model,
        layers=typed.get("layers", model.layers),
        dim=dim,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=dim // heads if resized else model.head_dim,
        ffn=typed.get("ff", model.ffn),
        vocabulary=typed.get("vocab", model.vocabulary),
    )

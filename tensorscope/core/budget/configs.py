"""Read a Hugging Face config.json the way transformers does, or refuse it by name."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tensorscope.core.budget.models import MOST_LAYERS, Transformer
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path, read_json
from tensorscope.core.text.names import advice, clip, fold, misspelt
from tensorscope.core.text.units import listing

T = TypeVar("T")
U = TypeVar("U")
_LARGEST = 10**9
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PUBLISHERS = ("qwen", "google", "openai", "openaicommunity", "deepseekai", "metallama", "mistralai")
_FAMILY_LETTERS = 4
_LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}
_MISTRAL = _LLAMA | {"intermediate_size": 14_336, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
_QWEN2 = {"vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32, "max_window_layers": 28}
# What transformers fills in for a key that is left out.
_DEFAULTS: dict[str, Mapping[str, object]] = {
    "gpt2": {
        "vocab_size": 50_257,
        "n_positions": 1024,
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "tie_word_embeddings": True,
    },
    "llama": _LLAMA,
    "mistral": _MISTRAL | {"sliding_window": 4096},
    "mixtral": _MISTRAL | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2": _LLAMA | _QWEN2 | {"max_position_embeddings": 32_768, "sliding_window": 4096},
}
_SYNONYMS = {
    "n_embd": "hidden_size",
    "n_positions": "max_position_embeddings",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "num_local_experts": "num_experts",
}


def find_model(text: str, presets: Mapping[str, T]) -> T | Transformer:
    """A preset, a config.json that there is a formula for, or a folder that holds one."""
    return find_with(from_config, text, presets)


def find_with(read: Callable[[Any, str], U], text: str, presets: Mapping[str, T]) -> T | U:
    """A preset, or else what `read(config, name)` makes of a config.json."""
    path = as_path(text)
    is_on_hub = bool(_HUB_NAME.fullmatch(text)) and path.suffix.lower() != ".json" and not os.path.lexists(path.parent)
    wanted = fold(path.name if is_on_hub and fold(path.parent.name) in _PUBLISHERS else text)
    for name, model in presets.items():
        if fold(name) == wanted:
            return model
    if is_on_hub:
        raise InputError(
            f"there is no folder {clip(text)}, and nothing is downloaded. "
            f"For a model on Hugging Face, give the path that this prints: hf download {clip(text)} config.json"
        )
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        path /= "config.json"
    elif not (os.path.lexists(path) or os.sep in text or path.suffix.lower() == ".json"):
        starts = (fold(text), fold(text)[:_FAMILY_LETTERS])
        exact, similar = ([name for name in presets if fold(name).startswith(start)] for start in starts)
        choices = presets if misspelt(text, presets) else exact or similar or presets
        raise InputError(f"unknown model {clip(text)!r}, and no config.json has that path; {advice(text, choices)}")
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
        raise InputError(f"{path} is not a regular file")
    config = read_json(path)
    try:
        return read(config, _name_of(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _name_of(path: Path) -> str:
    return f"{path.parent.name}/{path.name}" if path.parent.name and path.name == "config.json" else path.name


def model_type(config: object) -> str:
    if not isinstance(config, dict):
        raise InputError("a model config is a JSON object, with a model_type")
    kind = config.get("model_type")
    if not isinstance(kind, str):
        raise InputError("there is no model_type" if kind is None else f"unknown model_type {_quoted(kind)}")
    return kind


def text_keys(keys: Mapping[str, Any]) -> Mapping[str, Any]:
    text = keys.get("text_config")
    return text if isinstance(text, dict) else keys


def has_formula(config: Mapping[str, object]) -> bool:
    return model_type(config) in _DEFAULTS and not config.get("add_cross_attention")


def from_config(config: Any, name: str) -> Transformer:
    kind = model_type(config)
    if kind not in _DEFAULTS:
        known = listing(list(_DEFAULTS), len(_DEFAULTS))
        raise InputError(
            f"there is no formula for the model_type {_quoted(kind)}, only for {known}; Budget measures it"
        )
    keys = ConfigKeys({**_DEFAULTS[kind], **config})
    return _gpt2(keys, name) if kind == "gpt2" else _llama(keys, name, kind)


def to_config(model: Transformer) -> dict[str, object]:
    """The config from which transformers builds the same shape."""
    shared = {"vocab_size": model.vocabulary, "tie_word_embeddings": model.tied}
    if model.gpt2:
        sizes = {"n_layer": model.layers, "n_embd": model.dim, "n_head": model.heads, "n_inner": model.ffn}
        return {"model_type": "gpt2", "n_positions": model.context, **sizes, **shared}
    config: dict[str, object] = {
        "model_type": "llama",
        "num_hidden_layers": model.layers,
        "hidden_size": model.dim,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "head_dim": model.head_dim,
        "intermediate_size": model.ffn,
        "max_position_embeddings": model.context,
        **shared,
    }
    window = {"sliding_window": model.window or None}
    if model.experts:
        experts = {"num_local_experts": model.experts, "num_experts_per_tok": model.active_experts}
        return {**config, "model_type": "mixtral", **experts, **window}
    if model.qkv_bias and not model.out_bias:
        layers = {"use_sliding_window": bool(model.window), "max_window_layers": model.full_layers}
        return {**config, "model_type": "qwen2", **layers, **window}
    if model.window:
        return {**config, "model_type": "mistral", **window}
    return {**config, "attention_bias": model.out_bias, "mlp_bias": model.mlp_bias}


def _quoted(value: object) -> str:
    return "[…]" if isinstance(value, list) else "{…}" if isinstance(value, dict) else clip(json.dumps(value))


class ConfigKeys:
    """Reads a config's values, and names the key whose value is of the wrong kind."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values

    def size(self, key: str, if_null: int | None = None, most: int = _LARGEST, least: int = 1) -> int:
        if key in _SYNONYMS and self._values.get(_SYNONYMS[key]) is not None:
            key = _SYNONYMS[key]
        value = self._values.get(key)
        if value is None and if_null is not None:
            return if_null
        if isinstance(value, bool) or not isinstance(value, int | float) or not least <= value <= most or value % 1:
            raise InputError(f"{key} must be a whole number from {least} to {most:,}, not {_quoted(value)}")
        return int(value)

    def flag(self, key: str) -> bool:
        value = self._values.get(key)
        if value not in (None, True, False):
            raise InputError(f"{key} must be true or false, not {_quoted(value)}")
        return bool(value)

    def window(self, kind: str) -> tuple[int, int]:
        """The sliding window, and how many layers ignore it. transformers' Llama has none, whatever its config says."""
        if kind == "llama" or (kind == "qwen2" and not self.flag("use_sliding_window")):
            return 0, 0
        window, types = self.size("sliding_window", if_null=0, least=0), self._values.get("layer_types")
        if isinstance(types, list):
            return window, types.count("full_attention")
        return window, self.size("max_window_layers", least=0) if kind == "qwen2" else 0

    def quotient(self, whole: str, part: str) -> int:
        quotient, rest = divmod(self.size(whole), self.size(part))
        if rest:
            raise InputError(f"{whole} {self.size(whole)} is not a multiple of {part} {self.size(part)}")
        return quotient


def _gpt2(keys: ConfigKeys, name: str) -> Transformer:
    if keys.flag("add_cross_attention"):
        raise InputError("add_cross_attention is set, and there is no formula for cross-attention")
    return Transformer(
        name,
        layers=keys.size("n_layer", most=MOST_LAYERS),
        dim=keys.size("n_embd"),
        heads=keys.size("n_head"),
        kv_heads=keys.size("n_head"),
        head_dim=keys.quotient("n_embd", "n_head"),
        ffn=keys.size("n_inner", if_null=4 * keys.size("n_embd")),
        vocabulary=keys.size("vocab_size"),
        context=keys.size("n_positions"),
        gpt2=True,
        tied=keys.flag("tie_word_embeddings"),
        qkv_bias=True,
        out_bias=True,
        mlp_bias=True,
    )


def _llama(keys: ConfigKeys, name: str, kind: str) -> Transformer:
    heads = keys.size("num_attention_heads")
    kv_heads = keys.size("num_key_value_heads", if_null=heads)
    if heads % kv_heads:
        raise InputError(f"num_attention_heads {heads} is not a multiple of num_key_value_heads {kv_heads}")
    experts = keys.size("num_local_experts", most=MOST_LAYERS) if kind == "mixtral" else 0
    # Of these four, transformers reads the bias keys for Llama alone.
    attention_bias = kind == "llama" and keys.flag("attention_bias")
    window, full_layers = keys.window(kind)
    return Transformer(
        name,
        layers=keys.size("num_hidden_layers", most=MOST_LAYERS),
        dim=keys.size("hidden_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=keys.size("head_dim", if_null=0) or keys.quotient("hidden_size", "num_attention_heads"),
        ffn=keys.size("intermediate_size"),
        vocabulary=keys.size("vocab_size"),
        context=keys.size("max_position_embeddings", if_null=2048),
        tied=keys.flag("tie_word_embeddings"),
        qkv_bias=attention_bias or kind == "qwen2",
        out_bias=attention_bias,
        mlp_bias=kind == "llama" and keys.flag("mlp_bias"),
        experts=experts,
        active_experts=keys.size("num_experts_per_tok", most=experts) if experts else 0,
        window=window,
        full_layers=full_layers,
    )

"""Read a Hugging Face config.json the way transformers does, or refuse it by name."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from tensorscope.core.budget.models import MOST_LAYERS, Transformer
from tensorscope.core.errors import InputError
from tensorscope.core.text.files import as_path, read_json
from tensorscope.core.text.names import advice, clip, fold
from tensorscope.core.text.units import listing

T = TypeVar("T")
_LARGEST = 10**9
_LLAMA = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
}
_MISTRAL = _LLAMA | {"intermediate_size": 14_336, "num_key_value_heads": 8, "max_position_embeddings": 131_072}
_QWEN2 = {"vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32}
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
    "mistral": _MISTRAL,
    "mixtral": _MISTRAL | {"num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2": _LLAMA | _QWEN2 | {"max_position_embeddings": 32_768},
}
_SYNONYMS = {
    "n_embd": "hidden_size",
    "n_positions": "max_position_embeddings",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "num_local_experts": "num_experts",
}


def find_model(text: str, presets: Mapping[str, T]) -> T | Transformer:
    """A preset, a config.json, or a folder that holds one."""
    for name, model in presets.items():
        if fold(name) == fold(text):
            return model
    path = as_path(text)
    if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        path /= "config.json"
    elif not (os.path.lexists(path) or os.sep in text or path.suffix.lower() == ".json"):
        raise InputError(f"unknown model {clip(text)!r}; {advice(text, presets)}")
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
        raise InputError(f"{path} is not a regular file")
    config = read_json(path)
    try:
        return from_config(config, _name_of(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _name_of(path: Path) -> str:
    return f"{path.parent.name}/{path.name}" if path.parent.name and path.name == "config.json" else path.name


def from_config(config: object, name: str) -> Transformer:
    if not isinstance(config, dict):
        raise InputError("a model config is a JSON object, with a model_type")
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in _DEFAULTS:
        found = "there is no model_type" if kind is None else f"unknown model_type {_quoted(kind)}"
        raise InputError(f"{found}; there are formulas for {listing(list(_DEFAULTS), len(_DEFAULTS))}")
    keys = _Keys({**_DEFAULTS[kind], **config})
    return _gpt2(keys, name) if kind == "gpt2" else _llama(keys, name, kind)


def _quoted(value: object) -> str:
    return "[…]" if isinstance(value, list) else "{…}" if isinstance(value, dict) else clip(json.dumps(value))


class _Keys:
    def __init__(self, values: Mapping[str, object]) -> None:
        self._values = values

    def size(self, key: str, if_null: int | None = None, most: int = _LARGEST) -> int:
        if key in _SYNONYMS and self._values.get(_SYNONYMS[key]) is not None:
            key = _SYNONYMS[key]
        value = self._values.get(key)
        if value is None and if_null is not None:
            return if_null
        if isinstance(value, bool) or not isinstance(value, int | float) or not 1 <= value <= most or value % 1:
            raise InputError(f"{key} must be a whole number from 1 to {most:,}, not {_quoted(value)}")
        return int(value)

    def flag(self, key: str) -> bool:
        value = self._values.get(key)
        if value not in (None, True, False):
            raise InputError(f"{key} must be true or false, not {_quoted(value)}")
        return bool(value)

    def quotient(self, whole: str, part: str) -> int:
        quotient, rest = divmod(self.size(whole), self.size(part))
        if rest:
            raise InputError(f"{whole} {self.size(whole)} is not a multiple of {part} {self.size(part)}")
        return quotient


def _gpt2(keys: _Keys, name: str) -> Transformer:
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


def _llama(keys: _Keys, name: str, kind: str) -> Transformer:
    heads = keys.size("num_attention_heads")
    kv_heads = keys.size("num_key_value_heads", if_null=heads)
    if heads % kv_heads:
        raise InputError(f"num_attention_heads {heads} is not a multiple of num_key_value_heads {kv_heads}")
    experts = keys.size("num_local_experts", most=MOST_LAYERS) if kind == "mixtral" else 0
    # Of these four, transformers reads the bias keys for Llama alone.
    attention_bias = kind == "llama" and keys.flag("attention_bias")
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
    )

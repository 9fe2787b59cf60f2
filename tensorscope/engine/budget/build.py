"""transformers' own model for a config, with nothing fetched and no memory taken."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import huggingface_hub.constants
import torch
import transformers
from torch import Tensor, nn

from tensorscope.core.budget.measured import Variant
from tensorscope.core.errors import InputError
from tensorscope.core.text.names import advice, clip, misspelt
from tensorscope.engine.budget.kernels import FUSED_ATTENTION
from tensorscope.engine.budget.lora import add_adapters

_DTYPES = {2: torch.bfloat16, 4: torch.float32}
_MOST_MODULES = 100_000


@contextmanager
def offline_and_quiet() -> Iterator[None]:
    """Some models would fetch kernels from the Hugging Face Hub while they are built."""
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.CRITICAL)
    try:
        with patch.object(huggingface_hub.constants, "HF_HUB_OFFLINE", True):
            yield
    finally:
        transformers.logging.set_verbosity(verbosity)


def build(variant: Variant) -> Any:
    """The language model on the meta device, in training mode, and with its adapters under LoRA."""
    config, model_class = _config_and_class(json.loads(variant.config, object_hook=_as_transformers_reads))
    modules = count()

    def limit(*registration: object) -> None:
        if next(modules) > _MOST_MODULES:
            raise InputError(f"it has more than {_MOST_MODULES:,} modules, the limit for measuring")

    attention = _fused_attention(model_class) if variant.fused_attention else "eager"
    with torch.device("meta"), nn.modules.module.register_module_module_registration_hook(limit):
        model = model_class._from_config(config, dtype=_DTYPES[variant.weight_bytes], attn_implementation=attention)
        if config.get_text_config() is not config:
            _keep_only_the_language_model(model)
        if variant.lora:
            add_adapters(model, variant)
    return model.train()


def _fused_attention(model_class: Any) -> str:
    """Older models choose among attention classes of their own, and take no stand-in."""
    fused = model_class._supports_flash_attn or model_class._supports_sdpa
    if model_class._supports_flex_attn or (fused and model_class._supports_attention_backend):
        return FUSED_ATTENTION
    return "sdpa" if model_class._supports_sdpa else "eager"


def _keep_only_the_language_model(model: Any) -> None:
    for name, part in list(model.base_model.named_children()):
        if model.get_input_embeddings() not in part.modules():
            setattr(model.base_model, name, nn.Identity())


def _as_transformers_reads(keys: dict[str, Any]) -> object:
    """But without the keys that can name code to fetch or to run."""
    if keys.keys() == {"__float__"}:
        return float(keys["__float__"])
    named = ("auto_map", "quantization_config")
    return {key: value for key, value in keys.items() if key not in named and "_implementation" not in key}


def _config_and_class(keys: dict[str, Any]) -> tuple[Any, Any]:
    kind = keys["model_type"]
    if kind not in transformers.CONFIG_MAPPING:
        kinds = transformers.CONFIG_MAPPING.keys()
        known = advice(kind, kinds) if misspelt(kind, kinds) else "try a newer transformers, or type the model's shape"
        unknown = f"transformers {transformers.__version__} does not know the model_type {clip(kind)!r}"
        raise InputError(f"{unknown}, and no remote code is run; {known}")
    whole = transformers.CONFIG_MAPPING[kind].from_dict(keys)
    config = whole.get_text_config()
    # Some language models come only together with their vision tower.
    alone, with_vision = transformers.MODEL_FOR_CAUSAL_LM_MAPPING, transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    if whole.is_encoder_decoder or not (type(config) in alone or (config is not whole and type(whole) in with_vision)):
        raise InputError(f"transformers has no decoder-only language model for {kind}")
    if "num_attention_heads" not in {*vars(config), *config.attribute_map}:
        raise InputError(f"{kind} has no attention heads. Such a model trains with kernels that cannot be counted")
    config.use_cache = False
    # Where the two levels disagree, the model with the vision tower goes by the outer one.
    if type(whole) in with_vision and hasattr(whole, "tie_word_embeddings"):
        config.tie_word_embeddings = whole.tie_word_embeddings
    return (config, alone[type(config)]) if type(config) in alone else (whole, with_vision[type(whole)])


def make_fake(model: nn.Module) -> None:
    """Call under `fake_mode`. Building there would be slower, and `to_empty` would untie shared weights."""
    fakes: dict[Tensor, Tensor] = {}
    for module in model.modules():
        own = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False), *vars(module).items())
        for name, tensor in own:
            if isinstance(tensor, Tensor) and tensor.is_meta:
                if tensor not in fakes:
                    fake = torch.zeros(tensor.shape, dtype=tensor.dtype)
                    fakes[tensor] = (
                        nn.Parameter(fake, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else fake
                    )
                setattr(module, name, fakes[tensor])

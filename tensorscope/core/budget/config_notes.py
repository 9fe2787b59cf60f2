"""Say what a config.json has that the answer does not follow."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorscope.core.budget.configs import text_keys
from tensorscope.core.budget.models import Transformer
from tensorscope.core.text.names import clip
from tensorscope.core.text.units import listing

# As transformers, compressed-tensors and MLX write it.
_QUANTIZATIONS = ("quantization_config", "compression_config", "quantization")
_DROPOUTS = ("attention_dropout", "attn_pdrop", "resid_pdrop", "embd_pdrop", "router_jitter_noise")
_ONE_KERNEL_ACTIVATIONS = ("silu", "swish", "gelu", "gelu_pytorch_tanh")


def config_notes(keys: Mapping[str, Any]) -> Iterator[str]:
    """Keys that would change the answer, and that neither a formula nor a measurement follows."""
    both = {**keys, **text_keys(keys)}
    if key := next(filter(both.get, _QUANTIZATIONS), None):
        method = both[key].get("quant_method") if isinstance(both[key], dict) else None
        which = f" ({clip(method, 20)})" if isinstance(method, str) else ""
        yield f"{key}{which} is not applied: the weights are counted unquantized."
    if others := [clip(key, 30) for key in keys if key.startswith(("vision", "audio")) and key.endswith("_config")]:
        yield f"Only the language model is counted, without {listing(others)}."
    if both.get("num_nextn_predict_layers") or both.get("mtp_num_hidden_layers"):
        yield "The layers for multi-token prediction are not counted, since transformers does not build them."
    if both.get("add_cross_attention"):
        yield "add_cross_attention adds parameters. Its work needs an encoder's output, and is not counted."
    if keys.get("auto_map"):
        yield "The code that auto_map names is not run. This is transformers' own model of that type."
    names = keys.get("architectures")
    first = names[0] if isinstance(names, list) and names else None
    if isinstance(first, str) and not first.endswith(("CausalLM", "LMHeadModel", "ConditionalGeneration")):
        yield f"It is counted with a language-model head, although the config names {clip(first)}."


def formula_notes(model: Transformer, keys: Mapping[str, Any]) -> Iterator[str]:
    """What the formula leaves out and a measurement would count."""
    defaults = {"resid_pdrop": 0.1, "activation_function": "gelu_new"} if model.gpt2 else {}
    keys = {**defaults, **keys}
    extras = ["dropout"] if any(keys.get(key) for key in _DROPOUTS) else []
    activation = keys.get("activation_function" if model.gpt2 else "hidden_act", "silu")
    extras += [] if activation in _ONE_KERNEL_ACTIVATIONS else [f"an unfused {clip(str(activation), 20)}"]
    extras += [key for key in ("reorder_and_upcast_attn", "output_attentions", "output_hidden_states") if keys.get(key)]
    if extras:
        yield f"transformers' model keeps more, for {listing(extras)}. Turn on measure to count that."

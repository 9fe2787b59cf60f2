"""Recent models by name. Each is its published config, cut to the keys that matter, and is measured like a file.

What is left out has transformers' default. docs/budget.md names the sources.
"""

_SHAPE = ("num_hidden_layers", "hidden_size", "num_attention_heads", "num_key_value_heads", "intermediate_size")


def _qwen3(*shape: int, **more: object) -> dict[str, object]:
    family = {"model_type": "qwen3", "head_dim": 128, "vocab_size": 151_936, "max_position_embeddings": 40_960}
    return {**family, **dict(zip(_SHAPE, shape, strict=True)), **more}


def _gemma3(*shape: int, head_dim: int) -> dict[str, object]:
    family = {"model_type": "gemma3_text", "vocab_size": 262_208, "max_position_embeddings": 131_072}
    # The vision tower is not counted, and naming it gets that said.
    family |= {"sliding_window": 1024, "vision_config": {}}
    return {**family, **dict(zip(_SHAPE, shape, strict=True)), "head_dim": head_dim}


def _gpt_oss(layers: int, experts: int) -> dict[str, object]:
    family = {"model_type": "gpt_oss", "max_position_embeddings": 131_072}
    stored = {"quantization_config": {"quant_method": "mxfp4"}}
    return {**family, **stored, "num_hidden_layers": layers, "num_local_experts": experts}


PUBLISHED = {
    "qwen3-0.6b": _qwen3(28, 1024, 16, 8, 3072, tie_word_embeddings=True),
    "qwen3-1.7b": _qwen3(28, 2048, 16, 8, 6144, tie_word_embeddings=True),
    "qwen3-4b": _qwen3(36, 2560, 32, 8, 9728, tie_word_embeddings=True),
    "qwen3-8b": _qwen3(36, 4096, 32, 8, 12_288),
    "qwen3-14b": _qwen3(40, 5120, 40, 8, 17_408),
    "qwen3-32b": _qwen3(64, 5120, 64, 8, 25_600),
    "qwen3-30b-a3b": _qwen3(
        48, 2048, 32, 4, 6144, model_type="qwen3_moe", num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768
    ),
    "gemma-3-4b": _gemma3(34, 2560, 8, 4, 10_240, head_dim=256),
    "gemma-3-12b": _gemma3(48, 3840, 16, 8, 15_360, head_dim=256),
    "gemma-3-27b": _gemma3(62, 5376, 32, 16, 21_504, head_dim=128),
    "gpt-oss-20b": _gpt_oss(24, 32),
    "gpt-oss-120b": _gpt_oss(36, 128),
    "deepseek-v3": {
        "model_type": "deepseek_v3",
        "max_position_embeddings": 163_840,
        "num_nextn_predict_layers": 1,
        "quantization_config": {"quant_method": "fp8"},
    },
}

"""The shapes of the models that there are formulas for. To add a preset, add a row."""

import math
from dataclasses import dataclass, replace

from tensorscope.core.errors import InputError

MOST_LAYERS = 10_000


@dataclass(frozen=True)
class Transformer:
    name: str
    layers: int
    dim: int
    heads: int
    kv_heads: int
    head_dim: int
    ffn: int
    vocabulary: int
    context: int
    gpt2: bool = False
    """Learned positions, LayerNorm and a two-matrix MLP. Otherwise rotary positions, RMSNorm and a gated MLP."""
    tied: bool = False
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    experts: int = 0
    """0 for a plain MLP without a router."""
    active_experts: int = 0
    window: int = 0
    """The most keys that a query meets, or 0 without a sliding window."""
    full_layers: int = 0
    """The layers that ignore the window."""

    @property
    def q_dim(self) -> int:
        return self.heads * self.head_dim

    @property
    def kv_dim(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def norm_parameters(self) -> int:
        return self.dim * (2 if self.gpt2 else 1)

    @property
    def mlp_parameters(self) -> int:
        """Of one expert."""
        ups = 1 if self.gpt2 else 2
        return (ups + 1) * self.dim * self.ffn + self.mlp_bias * (ups * self.ffn + self.dim)

    @property
    def attention_parameters(self) -> int:
        qkv = (self.dim + self.qkv_bias) * (self.q_dim + 2 * self.kv_dim)
        return qkv + (self.q_dim + self.out_bias) * self.dim

    @property
    def layer_parameters(self) -> int:
        experts = self.dim * self.experts + max(1, self.experts) * self.mlp_parameters
        return self.attention_parameters + experts + 2 * self.norm_parameters

    @property
    def table_rows(self) -> int:
        """The rows of the token and position embeddings, and of an untied output head."""
        return self.vocabulary * (1 if self.tied else 2) + (self.context if self.gpt2 else 0)

    @property
    def parameters(self) -> int:
        return self.layers * self.layer_parameters + self.table_rows * self.dim + self.norm_parameters

    @property
    def active_parameters(self) -> int:
        return self.parameters - self.layers * (self.experts - self.active_experts) * self.mlp_parameters

    @property
    def attention_weights(self) -> int:
        """What one layer's attention multiplies each token by."""
        return 2 * self.dim * (self.q_dim + self.kv_dim)

    @property
    def mlp_weights(self) -> int:
        """What one layer's router and chosen experts multiply each token by."""
        return self.dim * (self.experts + (2 if self.gpt2 else 3) * self.ffn * max(1, self.active_experts))

    @property
    def matmul_weights(self) -> int:
        """What each token is multiplied by: no embeddings, norms or biases, but the head even when it is tied."""
        return self.layers * (self.attention_weights + self.mlp_weights) + self.dim * self.vocabulary

    def resized(self, dim: int | None, layers: int | None) -> "Transformer":
        """The same proportions at another width or depth. Heads keep their size where the width allows it."""
        model = replace(self, layers=layers or self.layers)
        if dim is None or dim == self.dim:
            return model
        if dim % 2 and not self.gpt2:
            raise InputError(f"dim: rotary positions need an even width, not {dim}")
        head_dim = dim if dim % self.head_dim else self.head_dim
        heads = dim // head_dim
        kv_heads = heads // math.gcd(heads, self.heads // self.kv_heads)
        ffn = max(1, self.ffn * dim // self.dim)
        return replace(model, dim=dim, heads=heads, kv_heads=kv_heads, head_dim=head_dim, ffn=ffn)


@dataclass(frozen=True)
class Cruncher:
    """A deep linear model: `layers` square matrices, then one that gives a single number. No biases."""

    name: str = "cruncher"
    layers: int = 8
    dim: int = 128

    @property
    def parameters(self) -> int:
        return self.layers * self.dim**2 + self.dim

    @property
    def active_parameters(self) -> int:
        return self.parameters

    @property
    def segment(self) -> int:
        """Layers between checkpoints. The square root keeps the least."""
        return math.isqrt(self.layers - 1) + 1

    def resized(self, dim: int | None, layers: int | None) -> "Cruncher":
        return replace(self, dim=dim or self.dim, layers=layers or self.layers)


Model = Transformer | Cruncher


def _gpt2(name: str, layers: int, dim: int, heads: int, vocabulary: int = 50_257, context: int = 1024) -> Transformer:
    shape = Transformer(name, layers, dim, heads, heads, dim // heads, 4 * dim, vocabulary, context)
    return replace(shape, gpt2=True, tied=True, qkv_bias=True, out_bias=True, mlp_bias=True)


_PRESETS = (
    _gpt2("gpt2", 12, 768, 12),
    _gpt2("gpt2-medium", 24, 1024, 16),
    _gpt2("gpt2-large", 36, 1280, 20),
    _gpt2("gpt2-xl", 48, 1600, 25),
    _gpt2("gpt3", 96, 12_288, 96, context=2048),
    Transformer("llama-2-7b", 32, 4096, 32, 32, 128, 11_008, 32_000, 4096),
    Transformer("llama-3-8b", 32, 4096, 32, 8, 128, 14_336, 128_256, 8192),
    Transformer("llama-3-70b", 80, 8192, 64, 8, 128, 28_672, 128_256, 8192),
    Transformer("llama-3.1-405b", 126, 16_384, 128, 8, 128, 53_248, 128_256, 131_072),
    Transformer("mistral-7b", 32, 4096, 32, 8, 128, 14_336, 32_000, 32_768, window=4096),
    Transformer("mixtral-8x7b", 32, 4096, 32, 8, 128, 14_336, 32_000, 32_768, experts=8, active_experts=2),
    Transformer("qwen2.5-0.5b", 24, 896, 14, 2, 64, 4864, 151_936, 32_768, tied=True, qkv_bias=True),
    # Small enough to train on a CPU while you watch.
    _gpt2("toy-gpt", 4, 64, 4, vocabulary=256, context=128),
    Transformer("toy-llama", 4, 64, 4, 2, 16, 192, 256, 128),
)
PRESETS = {model.name: model for model in _PRESETS}

"""The built-in models. What they keep for backward is predicted in `core/budget/stages.py`."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tensorscope.core.budget import models as shapes
from tensorscope.core.budget.recipe import Recipe

Rotation = tuple[Tensor, Tensor] | None
_ROTARY_BASE = 10_000.0


def _run(recipe: Recipe, layer: Callable[..., Tensor], *inputs: object) -> Tensor:
    if recipe.checkpointing:
        # Nothing here is random, so there is no generator to restore.
        layer = partial(checkpoint, layer, use_reentrant=False, preserve_rng_state=False)
    return layer(*inputs)


class CruncherModule(nn.Module):
    def __init__(self, shape: shapes.Cruncher, recipe: Recipe) -> None:
        super().__init__()
        self.shape, self.recipe = shape, recipe
        self.layers = nn.Sequential(*(nn.Linear(shape.dim, shape.dim, bias=False) for _ in range(shape.layers)))
        self.head = nn.Linear(shape.dim, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        for start in range(0, self.shape.layers, self.shape.segment):
            x = _run(self.recipe, self.layers[start : start + self.shape.segment], x)
        return torch.squeeze(self.head(x), -1)


class RMSNorm(nn.Module):
    """Spelled out as in transformers, since what `nn.RMSNorm` keeps depends on the device."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def _norm(shape: shapes.Transformer) -> nn.Module:
    return nn.LayerNorm(shape.dim) if shape.gpt2 else RMSNorm(shape.dim)


def _rotate(x: Tensor, rotation: Rotation) -> Tensor:
    if rotation is None:
        return x
    cos, signed_sin = rotation
    return x * cos + x.roll(x.shape[-1] // 2, -1) * signed_sin


def repeats_heads(shape: shapes.Transformer, device: torch.device, dtype: torch.dtype) -> bool:
    """CUDA fuses grouped heads only in 16 bits, and would otherwise keep every score."""
    return shape.heads != shape.kv_heads and device.type == "cuda" and dtype == torch.float32


class Attention(nn.Module):
    def __init__(self, shape: shapes.Transformer, fused: bool) -> None:
        super().__init__()
        self.shape, self.fused = shape, fused
        self.query = nn.Linear(shape.dim, shape.q_dim, shape.qkv_bias)
        self.key = nn.Linear(shape.dim, shape.kv_dim, shape.qkv_bias)
        self.value = nn.Linear(shape.dim, shape.kv_dim, shape.qkv_bias)
        self.out = nn.Linear(shape.q_dim, shape.dim, shape.out_bias)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        q = self._heads(self.query(x), rotation)
        k = self._heads(self.key(x), rotation)
        v = self._heads(self.value(x), None)
        if self.fused:
            if repeats_heads(self.shape, q.device, q.dtype):
                k, v = (each.repeat_interleave(self.shape.heads // self.shape.kv_heads, 1) for each in (k, v))
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=k.shape[1] != q.shape[1])
        else:
            mixed = self._plain(q, k, v)
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result

    def _heads(self, x: Tensor, rotation: Rotation) -> Tensor:
        return _rotate(x.unflatten(-1, (-1, self.shape.head_dim)), rotation).transpose(1, 2)  # type: ignore[no-untyped-call]

    def _plain(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        group, seq = self.shape.heads // self.shape.kv_heads, q.shape[2]
        scores = q @ k.repeat_interleave(group, 1).mT * self.shape.head_dim**-0.5
        scores = scores + torch.full((seq, seq), -torch.inf, dtype=q.dtype, device=q.device).triu_(1)
        # The dtype is given, or autocast would choose another on a GPU than on the CPU.
        scores = scores.softmax(-1, dtype=q.dtype)
        return torch.matmul(scores, v.repeat_interleave(group, 1))


class MLP(nn.Module):
    def __init__(self, shape: shapes.Transformer) -> None:
        super().__init__()
        self.gate = None if shape.gpt2 else nn.Linear(shape.dim, shape.ffn, shape.mlp_bias)
        self.up = nn.Linear(shape.dim, shape.ffn, shape.mlp_bias)
        self.down = nn.Linear(shape.ffn, shape.dim, shape.mlp_bias)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.down(F.gelu(self.up(x)) if self.gate is None else F.silu(self.gate(x)) * self.up(x))
        return result


class Experts(nn.Module):
    """Tokens are sorted by the expert they chose, and dealt out evenly. No shape depends on data, so it runs fake."""

    def __init__(self, shape: shapes.Transformer) -> None:
        super().__init__()
        self.active = shape.active_experts
        self.router = nn.Linear(shape.dim, shape.experts, bias=False)
        self.experts = nn.ModuleList(MLP(shape) for _ in range(shape.experts))

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)
        logits, chosen = self.router(rows).topk(self.active)
        order = chosen.flatten().argsort()
        shares = (order // self.active).tensor_split(len(self.experts))
        done = torch.cat([mlp(rows.index_select(0, share)) for mlp, share in zip(self.experts, shares, strict=True)])
        done = done.index_select(0, order.argsort()).view(len(rows), self.active, -1)
        return torch.mul(done, logits.softmax(-1, dtype=done.dtype)[..., None]).sum(1, dtype=done.dtype).view(x.shape)


class Layer(nn.Module):
    def __init__(self, shape: shapes.Transformer, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        self.norm1 = _norm(shape)
        self.attention = Attention(shape, recipe.attention == "fused")
        self.norm2 = _norm(shape)
        self.mlp = Experts(shape) if shape.experts else MLP(shape)

    def forward(self, x: Tensor, rotation: Rotation) -> Tensor:
        return _run(self.recipe, self._compute, x, rotation)

    def _compute(self, x: Tensor, rotation: Rotation) -> Tensor:
        x = x + self.attention(self.norm1(x), rotation)
        return torch.add(x, self.mlp(self.norm2(x)))


class TransformerModule(nn.Module):
    def __init__(self, shape: shapes.Transformer, recipe: Recipe) -> None:
        super().__init__()
        self.shape, self.recipe = shape, recipe
        self.embedding = nn.Embedding(shape.vocabulary, shape.dim)
        self.positions = nn.Embedding(shape.context, shape.dim) if shape.gpt2 else None
        self.layers = nn.ModuleList(Layer(shape, recipe) for _ in range(shape.layers))
        self.norm = _norm(shape)
        self.head = nn.Linear(shape.dim, shape.vocabulary, bias=False)
        if shape.tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens: Tensor) -> Tensor:
        x, rotation = self._embed(tokens)
        for layer in self.layers:
            x = layer(x, rotation)
        logits: Tensor = self.head(self.norm(x))
        return logits

    def _embed(self, tokens: Tensor) -> tuple[Tensor, Rotation]:
        x, places = self.embedding(tokens), torch.arange(tokens.shape[1], device=tokens.device)
        if self.positions is not None:
            return x + self.positions(places), None
        half = self.shape.head_dim // 2
        speeds = _ROTARY_BASE ** (-torch.arange(half, dtype=torch.float32, device=tokens.device) / half)
        angles = places[:, None, None] * torch.cat([-speeds, speeds])
        dtype = compute_dtype(self.recipe)
        return x, (angles.cos().to(dtype), angles.sin().to(dtype))


def compute_dtype(recipe: Recipe) -> torch.dtype:
    if recipe.sizes.compute == 4:
        return torch.float32
    return torch.float16 if recipe.sizes.loss_scaling else torch.bfloat16


def weight_dtype(recipe: Recipe) -> torch.dtype:
    return torch.float32 if recipe.sizes.weight == 4 else torch.bfloat16

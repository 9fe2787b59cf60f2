"""A GPT-2-small forward and backward pass, traced and untraced in turn."""

import time
from statistics import median

import torch
from torch import nn

import tensorscope


def tracing():
    layer = nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True, norm_first=True)
    blocks = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    embed, ids = nn.Embedding(50257, 768), torch.randint(50257, (1, 128))

    def step():
        blocks.zero_grad()
        embed.zero_grad()
        started = time.perf_counter()
        nn.functional.cross_entropy((blocks(embed(ids)) @ embed.weight.T)[0], ids[0]).backward()
        return time.perf_counter() - started

    def ratio():
        plain = step()
        with tensorscope.trace():
            return step() / plain

    ratio()
    yield "traced ÷ untraced GPT-2 step, 128 tokens", median(ratio() for _ in range(9)), "×", "at most 1.15"

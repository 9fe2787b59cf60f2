"""A GPT-2-small forward and backward pass, traced and untraced in turn."""

import time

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

    def traced():
        with tensorscope.trace():
            return step()

    # Page faults on the large gradients slow some steps by a third, traced or not.
    with_trace, without = zip(*((traced(), step()) for _ in range(15)), strict=True)
    yield "traced ÷ untraced GPT-2 step, 128 tokens", min(with_trace) / min(without), "×", "at most 1.15"


PARTS = (tracing,)

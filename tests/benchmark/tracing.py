"""What a trace costs, with memory, FLOPs and copies on."""

import gc
import time
import tracemalloc
from contextlib import nullcontext

import torch
from torch import nn

import tensorscope
from tensorscope.engine.observe.torch_private import DispatchMode
from tensorscope.protocol.trace import TraceReport
from tensorscope.protocol.trace_file import report_json


class EmptyMode(DispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return op(*args, **(kwargs or {}))


def seconds(tool, work):
    started = time.perf_counter()
    with tool():
        work()
    return time.perf_counter() - started


def small_steps(layers):
    layer = nn.TransformerEncoderLayer(64, 4, 256, 0.0, batch_first=True)
    model, x = nn.TransformerEncoder(layer, layers, enable_nested_tensor=False), torch.randn(2, 32, 64)
    optimizer = torch.optim.AdamW(model.parameters())

    def run(count=4):
        for _ in range(count):
            model(x).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    return run


def tracing():
    layer = nn.TransformerEncoderLayer(768, 12, 3072, 0.0, "gelu", batch_first=True, norm_first=True)
    blocks = nn.TransformerEncoder(layer, 12, enable_nested_tensor=False)
    embed, ids = nn.Embedding(50257, 768), torch.randint(50257, (1, 128))

    def step():
        nn.functional.cross_entropy((blocks(embed(ids)) @ embed.weight.T)[0], ids[0]).backward()
        blocks.zero_grad()
        embed.zero_grad()

    def ratio(work, baseline):
        # Page faults on the large gradients slow some steps by a third, traced or not.
        pairs = ((seconds(tensorscope.trace, work), seconds(baseline, work)) for _ in range(15))
        traced, other = zip(*pairs, strict=True)
        return min(traced) / min(other)

    yield "traced ÷ untraced GPT-2 step, 128 tokens", ratio(step, nullcontext), "×", "at most 1.15"
    yield "traced ÷ an empty dispatch mode, on small operations", ratio(small_steps(12), EmptyMode), "×", "at most 2"


def trace_growth():
    run = small_steps(1)

    def sizes(steps):
        tracemalloc.start()
        with tensorscope.trace() as report:
            run(steps)
            gc.collect()
            ours = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return ours, len(report_json(TraceReport(report._findings())))

    sizes(3)
    few, many = sizes(30), sizes(300)
    yield "a trace's own memory after 300 steps ÷ after 30", many[0] / few[0], "×", "about 1"
    yield "a report's size after 300 steps ÷ after 30", many[1] / few[1], "×", "about 1"


PARTS = (tracing, trace_growth)

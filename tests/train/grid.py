"""Random shapes and settings. `python -m tests.train.grid 1000` prints the worst errors over that many."""

import random
import sys
from dataclasses import replace

from tensorscope.core.budget.costs import step_flops, step_memory
from tensorscope.core.budget.models import Cruncher, Transformer
from tensorscope.core.budget.recipe import OPTIMIZER_STATES, PRECISIONS, Recipe
from tensorscope.core.train.job import read_job
from tensorscope.engine.router import Context, answer
from tensorscope.protocol.train import Train

FAMILIES = ("cruncher", "gpt2", "llama", "mixtral")


def random_job(seed):
    pick = random.Random(seed).choice
    family, precision = FAMILIES[seed % 4], list(PRECISIONS)[seed // 4 % 4]
    dim, heads, layers = pick([32, 64, 256, 1024]), pick([1, 2, 4, 8]), pick([1, 2, 3])
    batch, seq, vocabulary = pick([1, 2, 8]), pick([8, 64, 512, 2048]), pick([50, 1000, 32_000])
    model = Transformer("", layers, dim, heads, heads, dim // heads, int(dim * pick([1, 2.75, 4])), vocabulary, seq)
    if family == "cruncher":
        model, batch, seq = Cruncher(layers=pick([1, 2, 3, 5, 10]), dim=dim), pick([1, 8, 64, 4096]), 1
    elif family == "gpt2":
        model = replace(model, gpt2=True, tied=pick([True, False]), qkv_bias=True, out_bias=True, mlp_bias=True)
    else:
        model = replace(model, kv_heads=max(1, heads // pick([1, 2, 4])), head_dim=model.head_dim * pick([1, 2]))
        model = replace(model, tied=pick([True, False]), qkv_bias=pick([True, False]))
    if family == "mixtral":
        model = replace(model, experts=pick([2, 3, 4]), active_experts=pick([1, 2]))
    recipe = Recipe(pick(list(OPTIMIZER_STATES)), precision, batch, seq, pick(["fused", "plain"]), pick([True, False]))
    return replace(read_job({"fake": "on"}), model=model, recipe=recipe)


def errors(job):
    """Checks what must be exact, and returns how far off the predicted activations and peak are."""
    report, predicted = answer(Train(job), Context()), step_memory(job.model, job.recipe)
    measured = report.measured.memory
    assert report.parameters == job.model.parameters
    assert report.measured.flops == step_flops(job.model, job.recipe)
    for part in ("parameters", "gradients", "optimizer"):
        assert getattr(predicted, part) == getattr(measured, part), part
    return abs(predicted.activations / measured.activations - 1), abs(predicted.peak / measured.peak - 1)


if __name__ == "__main__":
    found = [errors(random_job(seed)) for seed in range(int(sys.argv[1]))]
    for name, column in zip(("activations", "peak"), zip(*found, strict=True), strict=True):
        print(f"{name}: at worst {max(column):.2%} off, with seed {column.index(max(column))}")

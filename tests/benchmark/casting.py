"""`cast`, held against a cast and an error norm in plain torch."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from operator import truediv
from pathlib import Path

import psutil
import torch
from safetensors.torch import save_file

from tensorscope.core.formats.targets import find_target
from tensorscope.engine.cast.measure import measure

PLAIN = {"bf16": torch.bfloat16, "fp16": torch.float16, "e4m3": torch.float8_e4m3fn}
# torch has no block formats, so those are held against its quickest cast.
BLOCKS = dict.fromkeys(("mxfp4", "nvfp4", "nf4", "int4"), torch.bfloat16)
# Plain torch is at its best on tensors that fit the CPU's cache.
CHECKPOINTS = {
    "large fp32": (12, (3072, 768), torch.float32),
    "small fp32": (80, (576, 576), torch.float32),
    "small bf16": (80, (576, 576), torch.bfloat16),
}


def weights(count, shape=(3072, 768), dtype=torch.float32):
    return {f"w{n}": (torch.randn(shape) * 0.02).to(dtype) for n in range(count)}


def in_plain_torch(tensors, dtype):
    return [((w.to(dtype).float() - w).norm() / w.norm()).item() for w in map(torch.Tensor.float, tensors.values())]


def best_seconds(works, rounds=5):
    """Rounds alternate, so that a busy moment does not fall on one side."""
    best = [float("inf")] * len(works)
    for _ in range(rounds):
        for place, work in enumerate(works):
            started = time.perf_counter()
            work()
            best[place] = min(best[place], time.perf_counter() - started)
    return best


def peak_memory(path):
    command = [sys.executable, "-m", "tensorscope", "cast", str(path), "--to", "mxfp4"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.005)
    assert process.returncode == 0
    return peak


def ratio(tensors, name, dtype):
    ours = partial(measure, tensors, [find_target(name)], lambda update: None)
    return truediv(*best_seconds([ours, partial(in_plain_torch, tensors, dtype)]))


def casting():
    for label, recipe in CHECKPOINTS.items():
        tensors = weights(*recipe)
        for kind, floors, most in (("plain", PLAIN, 2), ("block", BLOCKS, 4)):
            worst = max(ratio(tensors, name, dtype) for name, dtype in floors.items())
            yield f"slowest {kind} cast of {label} tensors ÷ plain torch", worst, "×", f"at most {most}"
    with tempfile.TemporaryDirectory() as folder:
        path, peaks = Path(folder, "w.safetensors"), []
        for layers in (12, 96):
            save_file(weights(layers), path)
            peaks.append(peak_memory(path))
    yield "cast's peak memory, a 900 MB file ÷ a 110 MB one", peaks[1] / peaks[0], "×", "at most 1.1"


PARTS = (casting,)

"""`cast`, held against a cast and an error norm in plain torch."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import torch
from safetensors.torch import save_file

from tensorscope.core.formats.targets import find_target
from tensorscope.engine.cast.measure import measure


def weights(layers):
    """The shapes of a small transformer's feed-forward layers."""
    return {f"w{n}": torch.randn(3072, 768) * 0.02 for n in range(layers)}


def in_plain_torch(tensors, dtype):
    return [((w.to(dtype).float() - w).norm() / w.norm()).item() for w in tensors.values()]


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


def casting():
    tensors = weights(12)
    # torch has no block formats, so those are held against its narrowest cast.
    floors = {"bf16": torch.bfloat16, "fp16": torch.float16, "e4m3": torch.float8_e4m3fn}
    for name in (*floors, "mxfp4", "nvfp4", "nf4", "int4"):
        floor = name if name in floors else "e4m3"
        ours, plain = best_seconds(
            [
                partial(measure, tensors, [find_target(name)], lambda update: None),
                partial(in_plain_torch, tensors, floors[floor]),
            ]
        )
        target = "at most 2" if name in floors else "at most 4"
        yield f"cast to {name} ÷ a cast to {floor} and its error in torch", ours / plain, "×", target
    with tempfile.TemporaryDirectory() as folder:
        path, peaks = Path(folder, "w.safetensors"), []
        for layers in (12, 96):
            save_file(weights(layers), path)
            peaks.append(peak_memory(path))
    yield "cast's peak memory, a 900 MB file ÷ a 110 MB one", peaks[1] / peaks[0], "×", "at most 1.1"


PARTS = (casting,)

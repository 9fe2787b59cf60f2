"""What the size of an open file costs, in opening it and in each step afterwards."""

import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from safetensors.torch import save_file

from tensorscope import load
from tensorscope.core.steps.script import opening
from tensorscope.engine.tensor.workspace import Workspace


def _seconds(work, *args):
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started


def steps():
    with tempfile.TemporaryDirectory() as folder:

        def step_among(count):
            path, workspace = Path(folder, f"{count}.safetensors"), Workspace()
            save_file({f"layers.{n}.w": torch.ones(4) for n in range(count)}, path)
            assert workspace.run(opening(str(path), None), 1).error is None
            return median(_seconds(workspace.run, f"print({number})", number) for number in range(2, 50))

        def opening_of(nbytes):
            path = Path(folder, f"{nbytes}.npy")
            np.lib.format.open_memmap(path, "w+", np.uint8, (nbytes,))
            return min(_seconds(load, path) for _ in range(9))

        crowded = step_among(20_000) / step_among(20)
        yield "a step without tensors, among 20,000 ÷ among 20", crowded, "×", "at most 5"
        yield "opening a 10 GB .npy ÷ a 16-byte one", opening_of(10**10) / opening_of(16), "×", "at most 5"


PARTS = (steps,)

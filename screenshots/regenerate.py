"""Redraw every picture in this folder from the real app: python screenshots/regenerate.py"""

import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHOTS = {
    "tensor": """--size 120x38 -c "x = torch.arange(48.).view(2, 2, 3, 4)" -c "t = x.transpose(1, 2)"
        -c "y = rearrange(x, 'b h s d -> b s (h d)')" --keys escape down right right right right""",
    "failed-view": "--keys y.view(12) enter escape down down right",
    "dtypes": "--pane dtypes --set value=1e-8",
    "bench": "--pane bench --set load=tests/bench/cpu-run.json",
    "budget": "--pane budget --set model=llama-3-8b --set gpus=8 --set tokens=1T --set price=2 --set zero=1",
    "train": "--pane train --set model=llama-3-8b --set fake=on --set precision=bf16 --set optimizer=momentum",
    "learn": "--pane learn --set lesson=einops:8 --theme light --keys b enter",
}

for name, arguments in SHOTS.items():
    command = [sys.executable, "-m", "tensorscope", "screenshot", str(HERE / f"{name}.svg"), *shlex.split(arguments)]
    subprocess.run(command, cwd=HERE.parent, check=True)
    print(f"{name}.svg")

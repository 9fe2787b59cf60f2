"""Redraw the pictures in this folder from the real app: python screenshots/regenerate.py [NAME…]"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SHOTS = {
    "tensor": """--size 120x33 -c "a = torch.arange(-3., 9).view(3, 4)" -c "b = torch.arange(-4., 8).view(4, 3)"
        -c "c = a @ b" --keys escape down right right""",
    "rearrange": """--size 100x30 -c "x = torch.arange(24.).view(2, 3, 4)" -c "y = rearrange(x, 'h s d -> s (h d)')"
        --set cursor=1,5 --keys escape""",
    "transpose": """--size 80x24 -c "x = torch.arange(12).view(3, 4)" -c "y = x.t()" --keys escape right""",
    "failed-view": """--size 80x24 -c "x = torch.arange(12).view(3, 4)" -c "y = x.t()" -c y.view(12)""",
    "scores": """--size 80x24 -c "q = torch.arange(6.).view(3, 2)" -c "k = 2 - q" -c "scores = q @ k.T"
        --keys escape down down right""",
    "gradient": """--size 80x24 -c "d = torch.tensor([4., -9], requires_grad=True)"
        -c "torch.where(d > 0, d.sqrt(), 0).sum().backward()" """,
    "dtypes": "--size 100x30 --pane dtypes --set value=0.1",
    "bench": "--size 100x30 --pane bench --set load=cpu-run.json --set view=roofline",
    "budget": "--size 100x30 --pane budget --set model=llama-3-8b --set gpus=8 --set tokens=1T --set zero=1",
    "trace": "--size 100x30 report.json",
    "learn": "--size 100x30 --pane learn --set lesson=einops:8 --theme light",
}


def tensorscope(folder: str, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "tensorscope", *arguments], cwd=folder, check=True)


with tempfile.TemporaryDirectory() as folder:
    shutil.copy(HERE.parent / "tests/bench/cpu-run.json", folder)
    manual = (HERE.parent / "docs/trace.md").read_text(encoding="utf-8")
    Path(folder, "train.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0], encoding="utf-8")
    tensorscope(folder, "trace", "--steps", "5", "--quiet", "--report", "report.json", "train.py")
    for name in sys.argv[1:] or SHOTS:
        tensorscope(folder, "screenshot", str(HERE / f"{name}.svg"), *shlex.split(SHOTS[name]))
        print(f"{name}.svg")

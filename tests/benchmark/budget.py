"""The budget command from start to exit: on a preset, and on a large model that has to be measured."""

import os
import statistics
import subprocess
import sys
import tempfile
import time


def _run(state, *args):
    """Seconds, and the most memory in GB."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "tensorscope", "budget", *args]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"XDG_STATE_HOME": state})
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def budget():
    with tempfile.TemporaryDirectory() as state:
        preset = statistics.median(_run(state, "--model", "llama-3-8b", "--gpus", "8")[0] for _ in range(9))
        yield "budget on a preset", preset, " s", "at most 0.3"
        seconds, memory = _run(state, "--model", "deepseek-v3")
        yield "budget on DeepSeek-V3, measured with its fixes", seconds, " s", "at most 30"
        yield "the memory that this takes", memory, " GB", "at most 1"
        yield "the same again ÷ a preset", _run(state, "--model", "deepseek-v3")[0] / preset, "×", "at most 2"


PARTS = (budget,)

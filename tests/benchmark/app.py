"""The app in a pseudo-terminal. A time ends when the last byte of the answer arrives."""

import compileall
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import tensorscope
from tests.app.terminal import Terminal

APP = [sys.executable, "-m", "tensorscope"]
SMALLEST_APP = [
    sys.executable,
    "-c",
    """
from textual.app import App
from textual.widgets import Static

class Counter(App):
    count = 0

    def compose(self):
        yield Static("Tensor")

    def on_key(self):
        self.count += 1
        self.query_one(Static).update(str(self.count))

Counter().run()
""",
]
DOWN, RIGHT, UP, LEFT = "\x1b[B", "\x1b[C", "\x1b[A", "\x1b[D"
ESCAPE, CTRL_T, CLEAR_LINE = "\x1b", "\x14", "\x15"
STARTS = 7
SLOW_LINK, KEYS_A_SECOND = 10_000, 30


@contextmanager
def opened(argv, ready):
    with Terminal(argv, (120, 40)) as terminal:
        terminal.expect(ready, timeout=120)
        terminal.drain(1)
        yield terminal


def answer(terminal, key):
    """Seconds and bytes."""
    size, pressed = len(terminal.output), time.perf_counter()
    terminal.send(key)
    assert terminal.read(5), f"no answer to {key!r}"
    terminal.drain(0.06)
    return terminal.last_output - pressed, len(terminal.output) - size


def compared(terminal, other, keys):
    """The ratio of the median times, and the first one's most bytes. They take turns, and so meet the same load."""
    ours, others = zip(*((answer(terminal, key), answer(other, key)) for key in keys), strict=True)
    return median(time for time, _ in ours) / median(time for time, _ in others), max(size for _, size in ours)


def around(side):
    """48 moves along the edges of a square, so that few are to an element that was just visited."""
    return [key for key in (DOWN, RIGHT, UP, LEFT) for _ in range(side)] * (12 // side)


def until(argv, *words):
    """The seconds from the start until each has been drawn."""
    with Terminal(argv, (120, 40)) as terminal:
        return [terminal.expect(each) for each in words]


def torch_import():
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - started


def starting():
    compileall.compile_dir(Path(tensorscope.__file__).parent, quiet=1)  # As an installation does.
    runs = [
        (*until(APP, "Tensor", ">>>", "y reads"), *until(SMALLEST_APP, "Tensor"), torch_import()) for _ in range(STARTS)
    ]
    frame, prompt, tensor, smallest, importing = map(median, zip(*runs, strict=True))
    yield "first paint ÷ the smallest Textual app's", frame / smallest, "×", "at most 1.4"
    yield "the prompt is there ÷ the smallest Textual app's first paint", prompt / smallest, "×", "none"
    yield "first tensor ÷ import torch", tensor / importing, "×", "at most 1.3"


@contextmanager
def in_picture(*code, ready, keys=""):
    with opened([*APP, *(word for line in code for word in ("-c", line))], ready) as terminal:
        for each in (ESCAPE, keys):
            terminal.send(each)
            terminal.drain(0.5)
        terminal.expect("mean")
        terminal.drain(0.5)
        yield terminal


def moving():
    def filled(side):
        code = f"x = torch.empty({side}, {side}, dtype=torch.uint8); x[:32, :32] = 7"
        return in_picture(code, ready="in-place", keys="f" + "+" * 12)

    with opened(SMALLEST_APP, "Tensor") as smallest, filled(32) as thousand, filled(32768) as billion:
        ratio, sent = compared(thousand, smallest, around(6))
        yield "cursor move ÷ a key in the smallest app", ratio, "×", "at most 2"
        yield "cursor move, most bytes sent", sent, " B", "at most 2048"
        ratio, _ = compared(billion, thousand, around(6))
        yield "cursor move, a billion elements ÷ a thousand", ratio, "×", "at most 1.2"
        for terminal in (thousand, billion):
            terminal.send("z")
            terminal.drain(1)
        billion.expect("sampled")
        yield "the same, zoomed out", compared(billion, thousand, around(6))[0], "×", "at most 1.2"


def lighting():
    for name, side, path in (("as numbers", 4, around(3)), ("as dots", 24, around(12))):
        code = f"a, b = torch.randn({side}, {side}), torch.randn({side}, {side})", "c = a @ b"
        with opened(SMALLEST_APP, "Tensor") as smallest, in_picture(*code, ready="c[0, 0] =") as terminal:
            ratio, sent = compared(terminal, smallest, path)
        yield f"move with sources lit, {name} ÷ a key in the smallest app", ratio, "×", "at most 2"
        yield f"move with sources lit, {name}, most bytes sent", sent, " B", "at most 4096"


def flipping():
    with opened(SMALLEST_APP, "Tensor") as smallest, opened([*APP, "--pane", "dtypes"], "agrees") as terminal:
        yield "bit flip ÷ a key in the smallest app", compared(terminal, smallest, " " * 24)[0], "×", "at most 2.4"


def following():
    from tensorscope.engine.router import Context, answer
    from tensorscope.protocol.tensor import FindSources, TensorRef

    context, times = Context(), []
    for number, code in enumerate(["a = torch.ones(512, 8192)", "b = torch.ones(8192, 512)", "c = a @ b"], 1):
        context.workspace.run(code, number)
    for i in range(15):
        started = time.perf_counter()
        (found,) = answer(FindSources(TensorRef("c"), ((i, i),)), context).values()
        times.append(time.perf_counter() - started)
        assert [len(part.slots) for part in found.parts] == [8192, 8192]
    yield "the sources of one element of a 512×8192×512 product", 1000 * median(times), " ms", "at most 30"


def holding():
    """The link takes all that it is given at once, as SSH does, and passes it on slowly."""
    code = "a, b = torch.randn(200, 200), torch.randn(200, 200)", "c = a @ b"
    with in_picture(*code, ready="mean", keys="z") as terminal:
        started = carried_at = time.perf_counter()

        def carry(seconds):
            nonlocal carried_at
            size = len(terminal.output)
            if terminal.read(seconds):
                carried_at = max(carried_at, terminal.last_output) + (len(terminal.output) - size) / SLOW_LINK
            return len(terminal.output) > size

        for press in range(1, 3 * KEYS_A_SECOND + 1):
            terminal.send(RIGHT)
            while (left := started + press / KEYS_A_SECOND - time.perf_counter()) > 0:
                carry(left)
        while carry(1):
            pass
    yield "output queued after holding an arrow key for 3 s at 10 kB/s", carried_at - started - 3, " s", "at most 1"


def previewing():
    with opened(APP, "y reads") as terminal:
        times = []
        for code in ["y.contiguous(", "rearrange(x, 'a b -> (b a)'", "(x @ y"] * 5:
            terminal.send(CLEAR_LINE + code)
            terminal.drain(0.3)
            assert "would" not in terminal.text
            pressed = time.perf_counter()
            terminal.send(")")
            terminal.drain(0.3)
            assert "would" in terminal.text
            times.append(terminal.last_output - pressed)
    yield "key to preview", 1000 * median(times), " ms", "at most 25"


def looping():
    """A step records its first operations in full, and only counts the later ones."""
    from torch.utils._python_dispatch import TorchDispatchMode

    from tensorscope.core.steps.script import PRELUDE
    from tensorscope.engine.tensor.workspace import Workspace
    from tests.benchmark.hints import LOOP, MODEL

    class Empty(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))

    workspace, names = Workspace(), {}
    setup = f"import time\n{MODEL}\ndef hundred():\n    started = time.process_time()\n    {LOOP.format(100)}"
    setup, laps = f"{setup}\n    return time.process_time() - started", "laps = [hundred() for _ in range(6)]"
    assert workspace.run(setup, 1).error is None and workspace.run(laps, 2).error is None
    exec(f"{PRELUDE}\n{setup}", names)
    with Empty():
        exec(laps, names)
    ours, floor = workspace.names["laps"], min(names["laps"])
    yield "a training loop at the prompt ÷ under an empty dispatch mode", min(ours) / floor, "×", "at most 2"
    yield "the same, for its first 100 steps, which are recorded in full", ours[0] / floor, "×", "none"


def scaling():
    import torch
    from safetensors.torch import save_file

    @contextmanager
    def browsing(path, ready):
        with opened([*APP, str(path)], ready) as terminal:
            terminal.send(CTRL_T + "\x1b[H")
            terminal.drain(0.5)
            yield terminal

    def script(count):
        path = Path(folder, f"steps{count}.py")
        path.write_text("".join(f"x{n} = torch.arange(12).view(3, 4) + {n}\n" for n in range(count)))
        return browsing(path, f"x{count - 1}[0, 0]")

    def checkpoint(count):
        save_file({f"w{n}": torch.randn(8, 8) for n in range(count)}, path := Path(folder, f"w{count}.safetensors"))
        return browsing(path, "w0[0, 0]")

    with tempfile.TemporaryDirectory() as folder:
        for among, count, opening in (("steps", 5000, script), ("tensors", 10_000, checkpoint)):
            with opening(count) as many, opening(10) as ten:
                ratio, _ = compared(many, ten, ([DOWN] * 8 + [UP] * 8) * 2)
            yield f"a key among {count:,} {among} ÷ among ten", ratio, "×", "at most 1.2"


PARTS = (starting, moving, lighting, flipping, following, holding, previewing, looping, scaling)

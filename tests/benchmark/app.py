"""The app in a pseudo-terminal. A time ends when the last byte of the answer arrives."""

import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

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
ARROWS = ["\x1b[B", "\x1b[C", "\x1b[A", "\x1b[D"] * 12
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
    terminal.drain(0.08)
    return terminal.last_output - pressed, len(terminal.output) - size


def typical(terminal, keys, first=""):
    """The median seconds, and the most bytes."""
    if first:
        terminal.send(first)
        terminal.drain(0.5)
    seconds, sizes = zip(*(answer(terminal, key) for key in keys), strict=True)
    return median(seconds), max(sizes)


def until(argv, words):
    with Terminal(argv, (120, 40)) as terminal:
        return terminal.expect(words)


def torch_import():
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
    return time.perf_counter() - started


def starting():
    pairs = [(until(APP, "Tensor"), until(SMALLEST_APP, "Tensor")) for _ in range(STARTS)]
    yield "first paint ÷ the smallest Textual app's", median(ours / floor for ours, floor in pairs), "×", "at most 1.5"
    pairs = [(until(APP, "y reads"), torch_import()) for _ in range(STARTS)]
    yield "first tensor ÷ import torch", median(ours / floor for ours, floor in pairs), "×", "at most 1.3"


def moving():
    with opened(SMALLEST_APP, "Tensor") as terminal:
        floor, _ = typical(terminal, ARROWS)

    def move(*code, ready, keys=""):
        with opened([*APP, *(word for line in code for word in ("-c", line))], ready) as terminal:
            terminal.send(ESCAPE)
            terminal.drain(0.5)
            terminal.send(keys)
            terminal.expect("mean")
            terminal.drain(1)
            return typical(terminal, ARROWS)

    def filled(side, zoom):
        code = f"x = torch.empty({side}, {side}, dtype=torch.uint8); x[:32, :32] = 7"
        return move(code, ready="in-place", keys="f" + zoom)

    (thousand, sent), (billion, _) = (filled(side, "+" * 12) for side in (32, 32768))
    yield "cursor move ÷ a key in the smallest app", thousand / floor, "×", "at most 2"
    yield "cursor move, most bytes sent", sent, " B", "at most 2048"
    yield "cursor move, a billion elements ÷ a thousand", billion / thousand, "×", "at most 1.2"
    (small, _), (large, _) = (filled(side, "-" * 12) for side in (32, 32768))
    yield "the same, zoomed out", large / small, "×", "at most 1.2"
    for name, side in (("as numbers", 4), ("as dots", 24)):
        lit, sent = move(
            f"a, b = torch.randn({side}, {side}), torch.randn({side}, {side})", "c = a @ b", ready="c[0, 0] ="
        )
        yield f"cursor move with its sources lit, {name} ÷ a key in the smallest app", lit / floor, "×", "at most 2"
        yield f"cursor move with its sources lit, {name}, most bytes sent", sent, " B", "at most 4096"
    with opened([*APP, "--pane", "dtypes"], "agrees") as terminal:
        yield "bit flip ÷ cursor move", typical(terminal, " " * 24)[0] / thousand, "×", "at most 1.2"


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
    with opened(
        [*APP, "-c", "a, b = torch.randn(200, 200), torch.randn(200, 200)", "-c", "c = a @ b"], "mean"
    ) as terminal:
        terminal.send(ESCAPE)
        terminal.drain(0.5)
        terminal.send("z")
        terminal.drain(1)
        started = carried_at = time.perf_counter()

        def carry(seconds):
            nonlocal carried_at
            size = len(terminal.output)
            if terminal.read(seconds):
                carried_at = max(carried_at, terminal.last_output) + (len(terminal.output) - size) / SLOW_LINK
            return len(terminal.output) > size

        for press in range(1, 3 * KEYS_A_SECOND + 1):
            terminal.send(ARROWS[1])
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
            times.append(answer(terminal, ")")[0])
            terminal.expect("would")
    yield "key to preview", 1000 * median(times), " ms", "at most 25"


def scaling():
    import torch
    from safetensors.torch import save_file

    def browsing(path, ready):
        with opened([*APP, str(path)], ready) as terminal:
            return typical(terminal, ["\x1b[B"] * 8 + ["\x1b[A"] * 8, first=CTRL_T + "\x1b[H")[0]

    with tempfile.TemporaryDirectory() as folder:
        script, tensors, steps, files = Path(folder, "steps.py"), Path(folder, "w.safetensors"), [], []
        for count in (10, 5000):
            script.write_text("".join(f"x{n} = torch.arange(12).view(3, 4) + {n}\n" for n in range(count)))
            steps.append(browsing(script, f"x{count - 1}[0, 0]"))
        for count in (10, 10_000):
            save_file({f"w{n}": torch.randn(8, 8) for n in range(count)}, tensors)
            files.append(browsing(tensors, "w0[0, 0]"))
    yield "a key among 5,000 steps ÷ among ten", steps[1] / steps[0], "×", "at most 1.2"
    yield "a key among 10,000 tensors ÷ among ten", files[1] / files[0], "×", "at most 1.2"


PARTS = (starting, moving, following, holding, previewing, scaling)

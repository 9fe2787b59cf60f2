"""What hints and autograd's history add to a training loop at the prompt."""

import time
from unittest import mock

from tensorscope.engine.tensor.autograd import watcher as autograd
from tensorscope.engine.tensor.hints import watcher as rules
from tensorscope.engine.tensor.workspace import Workspace

MODEL = """\
net = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.ReLU()) for _ in range(4)))
optimizer, x = torch.optim.SGD(net.parameters(), 0.01), torch.randn(32, 64)"""
LOOP = "for _ in range({}): net(x).square().mean().backward(); optimizer.step(); optimizer.zero_grad()"


def hints():
    workspace = Workspace()
    workspace.run(MODEL, 1)

    def seconds(count):
        started = time.process_time()
        assert workspace.run(LOOP.format(count), 2).error is None
        return time.process_time() - started

    for count, target in ((1, "at most 1.5"), (2000, "at most 1.2")):
        watched = min(seconds(count) for _ in range(3))
        with mock.patch.object(rules, "MOST_OPERATIONS", 0), mock.patch.object(autograd, "MOST_OPERATIONS", 0):
            unwatched = min(seconds(count) for _ in range(3))
        yield f"{count:,} training steps at the prompt, with hints ÷ without", watched / unwatched, "×", target


PARTS = (hints,)

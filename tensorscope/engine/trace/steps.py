"""Tell a training loop's steps apart by its optimizers, and time them."""

import statistics
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from tensorscope.engine.observe import sites, torch_private

_STEPS_TIMED = 50


class StepsDone(SystemExit):
    """Ends the script as `sys.exit()` would."""


class StepCounter:
    """With several optimizers, as in a GAN, a step ends each time the one that stepped first steps again."""

    def __init__(self) -> None:
        self.steps = 0
        self._leader: Callable[[], Optimizer | None] = lambda: None
        self._followers: set[int] = set()
        """The `id` of each other optimizer that has stepped since the leader did."""

    def ends_step(self, optimizer: Optimizer) -> bool:
        if self._leader() not in (None, optimizer) and id(optimizer) not in self._followers:
            self._followers.add(id(optimizer))
            return False
        self._leader, self._followers = weakref.ref(optimizer), set()
        self.steps += 1
        return True


class StepClock:
    """Times the last few steps, from the end of one to the end of the next."""

    def __init__(self) -> None:
        self._seconds: deque[float] = deque(maxlen=_STEPS_TIMED)
        self._started: float | None = None
        self._is_watching = self.watched = True
        """Whether the observer slowed the steps that were timed. Unwatched steps replace watched ones."""

    def stop(self, device: torch.device) -> None:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        if self._is_watching != self.watched:
            self.watched = self._is_watching
            self._seconds.clear()
        if self._started is not None:
            self._seconds.append(time.perf_counter() - self._started)

    def start(self, watched: bool) -> None:
        self._is_watching, self._started = watched, time.perf_counter()

    @property
    def samples(self) -> int:
        return len(self._seconds)

    @property
    def median(self) -> float:
        return statistics.median_low(self._seconds)


@contextmanager
def optimizer_hooks(before: Callable[[Optimizer], None], after: Callable[[Optimizer], None]) -> Iterator[None]:
    """For this thread's optimizers. Of one that wraps another, only the outer counts."""
    thread = threading.get_ident()

    def hook_for(action: Callable[[Optimizer], None]) -> Callable[..., None]:
        def hook(optimizer: Optimizer, args: object, kwargs: object) -> None:
            if torch.compiler.is_dynamo_compiling():
                return
            if threading.get_ident() == thread and sites.running_optimizer_steps() <= 1:
                action(optimizer)

        torch_private.never_compile(hook)
        return hook

    with register_optimizer_step_pre_hook(hook_for(before)), register_optimizer_step_post_hook(hook_for(after)):
        yield

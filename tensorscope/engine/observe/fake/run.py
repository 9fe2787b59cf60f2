"""What the parts of a fake run share, and the record of where it departed from a real one."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch

from tensorscope.engine.observe import sites
from tensorscope.engine.observe.fake.tensors import GPU, HOST
from tensorscope.engine.observe.sites import Blame, blamed
from tensorscope.protocol.trace import Departure, Departures

_MOST_A_LINE = 4


@dataclass
class FakeRun:
    undo: ExitStack
    """Puts torch back as it was when the run ends."""
    has_own_device: bool
    """Whether tensors on the GPU are kept apart from those on the host."""
    all_as_on_cuda: bool
    before_using_gpu: list[Callable[[], None]] = field(default_factory=list)
    has_skipped_work: bool = False
    """Set at the first matmul. From then on, whatever the code saves is worthless."""
    made_up: Counter[tuple[Blame, str]] = field(default_factory=Counter)
    """How often each line was given each made-up value."""
    skipped: Counter[tuple[Blame, str]] = field(default_factory=Counter)
    """How often each line asked for something that was not done, such as saving a checkpoint."""

    def is_on_cuda(self, tensor: torch.Tensor) -> bool:
        return self.all_as_on_cuda or tensor.device == GPU

    def device_for(self, asked: Any) -> Any:
        """The stand-in if `asked` names a CUDA device, and otherwise `asked` itself."""
        if type(asked) is not int and not (isinstance(asked, str | torch.device) and str(asked).startswith("cuda")):
            return asked
        while self.before_using_gpu:
            self.before_using_gpu.pop()()
        return GPU if self.has_own_device else HOST

    def note_made_up(self, what: str) -> None:
        self.made_up[sites.running_blame(), what] += 1

    def note_skipped(self, what: str) -> None:
        line = sites.running_blame()
        # A line that numbers its checkpoints would otherwise get a row for each.
        earlier = [told for place, told in self.skipped if place == line]
        self.skipped[line, what if what in earlier or len(earlier) < _MOST_A_LINE else "more of the same"] += 1

    def departures(self) -> Departures:
        made_up, skipped = (
            [Departure(*blamed(line), what, count) for (line, what), count in counts.items()]
            for counts in (self.made_up, self.skipped)
        )
        return Departures(made_up, skipped)

    def replace(self, owner: object, name: str, stand_in: object) -> None:
        """Until the run ends."""
        self.undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, stand_in)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Have `wrapper(original, *args, **kwargs)` called in a function's place.

        A module that is imported during the run may keep the function, which then acts as the original again.
        """
        original, ended = getattr(owner, name), list[None]()

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return original(*args, **kwargs) if ended else wrapper(original, *args, **kwargs)

        self.replace(owner, name, stand_in)
        self.undo.callback(ended.append, None)

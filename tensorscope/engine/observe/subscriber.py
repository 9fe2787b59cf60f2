"""What a feature implements in order to watch torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorscope.engine.observe.events import OpEvent, OpInfo
from tensorscope.engine.observe.storages import StorageListener


@dataclass(frozen=True)
class Call:
    """A torch function, method or operation by its bare name, with the arguments that it was given."""

    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]


class Subscriber(StorageListener):
    """Override what you need: the observer calls only the methods that are overridden.

    An exception from one of them is a bug of ours. It is logged, and the watched code goes on.
    """

    needs_forward_lines = False
    """Whether the `site` of work in backward should be the forward line that caused it. Each operation pays for it."""

    call_names: frozenset[str] | None = None
    """The only functions that `calling` is to see, so that the others cost nothing. None stands for all."""

    def watches(self, info: OpInfo) -> bool:
        """Whether `before` and `after` are called for an operation. Asked once for each, so the others cost nothing."""
        return True

    ask_again: Callable[[], None]
    """Set by the observer. Call it when the answers of `watches` have changed."""

    def before(self, event: OpEvent) -> None:
        pass

    def after(self, event: OpEvent) -> None:
        pass

    def failed(self, event: OpEvent, error: Exception) -> None:
        pass

    def calling(self, call: Call) -> None:
        """Sees a torch function as Python code calls it, before it turns into operations."""

    def call_failed(self, call: Call, error: Exception) -> None:
        """Only here are the shapes the user's own: a matmul folds them before any operation runs."""


class Guard(Subscriber):
    """May refuse by raising from `before` or `calling`, and may change a call's `kwargs`.

    It is asked before the other subscribers. It cannot see inside the kernels that `torch.compile` makes.
    """

"""Hand a request to the function that answers it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, cast

from tensorscope.engine.tensor.workspace import Workspace
from tensorscope.protocol.base import OnProgress, Reply, Request


@dataclass
class Context:
    """What a handler gets besides its request."""

    progress: OnProgress = lambda update: None
    workspace: Workspace = field(default_factory=Workspace)
    is_cancelled: Callable[[], bool] = lambda: False
    """Whether the app has stopped waiting for this reply."""
    disposable: bool = False
    """The app starts another process when this one raises EngineLost."""


Handlers = dict[type, Callable[[Any, Context], object]]


def answer(request: Request[Reply], context: Context) -> Reply:
    # Topics load on first use, so that a new pane does not slow the first tensor.
    topic = type(request).__module__.rpartition(".")[2]
    handlers: Handlers = import_module(f"tensorscope.engine.{topic}.handlers").HANDLERS
    return cast(Reply, handlers[type(request)](request, context))

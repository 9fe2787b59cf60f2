"""What every request has in common, and what an engine offers to those who ask."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

Reply = TypeVar("Reply")
OnProgress = Callable[[Any], None]


class Request(Generic[Reply]):
    """A question to the engine. One in `protocol/<topic>.py` is answered in `engine/<topic>/handlers.py`."""


@dataclass(frozen=True)
class Progress:
    """An update sent before the reply."""

    update: object


@dataclass(frozen=True)
class Notice:
    """A sentence for the user that belongs to no request. It is sent before some reply."""

    sentence: str


class Cancel:
    """Sent after a request whose reply is no longer wanted. The engine may then end it early, and still replies."""


class Engine(Protocol):
    """Answers one request at a time, in the order asked."""

    losses: int
    """How many times its process has been lost, with all its variables."""

    @property
    def busy(self) -> bool: ...

    async def ask(self, request: Request[Reply], on_progress: OnProgress | None = None) -> Reply:
        """Raises a TensorscopeError on failure. A cancelled request is never sent, or is asked to end early."""

    def interrupt(self) -> None:
        """Make the running request end soon, with Interrupted."""

    def close(self) -> None: ...

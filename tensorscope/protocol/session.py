"""Requests that run code in the workspace, or take it back."""

from dataclasses import dataclass

from tensorscope.protocol.base import Request
from tensorscope.protocol.tensor import Step


@dataclass(frozen=True)
class Reset(Request[str]):
    """Start afresh. `script` is the file that the statements come from. The reply names the best device."""

    script: str | None = None


@dataclass(frozen=True)
class RunStep(Request[Step]):
    code: str
    number: int
    in_full: bool = False
    """Also fill in `listing` and `origin`."""


@dataclass(frozen=True)
class TakeBack(Request[bool]):
    """Undo the last step without a replay. False when only a replay can."""

    number: int


@dataclass(frozen=True)
class Preview(Request[Step | None]):
    """None unless the code is sure to be quick and to have no side effect."""

    code: str


@dataclass(frozen=True)
class AllowWrites(Request[None]):
    """Let steps change the tensors of the program that called `explore()`."""

    allowed: bool

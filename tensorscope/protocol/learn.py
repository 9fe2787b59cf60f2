"""A lesson's questions about the workspace."""

from dataclasses import dataclass
from pathlib import Path

from tensorscope.protocol.base import Request


@dataclass(frozen=True, slots=True)
class Expression:
    code: str
    spec: str = ""
    """How to write the value: one of Python's format specs, or a word from `NAMED_SPECS`."""


NAMED_SPECS = ("bytes", "binary", "count", "figures", "flops", "percent", "yes")


@dataclass(frozen=True, slots=True)
class Value:
    text: str = "?"
    truth: bool | None = None
    """None unless the value is one boolean."""
    error: str = ""
    missing_name: str | None = None
    """The variable, when the error is that there is none of that name."""


@dataclass(frozen=True)
class Evaluate(Request[tuple[Value, ...]]):
    """Leaves the variables, their tensors and the random generators as they were."""

    expressions: tuple[Expression, ...]


@dataclass(frozen=True)
class Prepare(Request[None]):
    """Follows each reset during a lesson: seed the generators, and work in `folder` until the next reset."""

    folder: str
    lesson_file: str

    @property
    def working_folder(self) -> Path:
        return Path(self.folder, "work")

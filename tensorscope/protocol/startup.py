"""What the app is asked to open with."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Startup:
    file: str | None = None
    raw_dtype: str | None = None
    code: tuple[str, ...] = ()
    pane: str = "tensor"
    settings: Mapping[str, str] = field(default_factory=dict)
    theme: str = "dark"
    ascii_only: bool = False
    live: bool = False
    """The engine is the caller of `explore()`, and brings its own variables."""

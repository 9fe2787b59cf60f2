"""Make ctrl+c wait while the engine is in the middle of something that it must finish."""

from collections.abc import Iterator
from contextlib import contextmanager

_held = False
_waiting = False


def interrupt() -> None:
    """Raise KeyboardInterrupt now, or at the next `raise_if_waiting`."""
    global _waiting
    if not _held:
        raise KeyboardInterrupt
    _waiting = True


def raise_if_waiting() -> None:
    global _waiting
    if _waiting and not _held:
        _waiting = False
        raise KeyboardInterrupt


def reset() -> None:
    """Before each request. An interrupt that came too late for the last one is not meant for this one."""
    global _held, _waiting
    _held = _waiting = False


@contextmanager
def held(hold: bool = True) -> Iterator[None]:
    global _held
    before, _held = _held, hold
    try:
        yield
    finally:
        _held = before

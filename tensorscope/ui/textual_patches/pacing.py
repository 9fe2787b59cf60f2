"""While a key is held down, draw no faster than the terminal can take it.

A slow link queues whatever it is given, so the picture would go on moving for seconds after the key is released.
Output counts as queued until the terminal answers a question that was sent after it, or until a slow link would have
carried it.
"""

from collections.abc import Callable
from time import monotonic
from typing import Any

from textual import events
from textual.app import App

_SLOW_LINK = 8000
"""Bytes a second."""
_MOST_QUEUED = 1000
_REPEAT_SECONDS = 0.12
_WHERE_IS_THE_CURSOR = "\x1b[6n"


class Backlog:
    """The bytes that may still be on their way. Times are in seconds."""

    def __init__(self) -> None:
        self._last_key, self._pressed_at, self._handled_at = "", 0.0, 0.0
        self._is_held = False
        self._clear_at = 0.0
        self._sent_since_asking: int | None = None

    def pressed(self, key: str, now: float, waited: float = 0) -> None:
        """On a busy machine a key has `waited` before it is handled, and its output counts all the same."""
        self._is_held = key == self._last_key and now - self._pressed_at < _REPEAT_SECONDS
        self._last_key, self._pressed_at, self._handled_at = key, now, now + waited

    def sent(self, count: int, now: float) -> bool:
        """The answer says whether to ask the terminal now."""
        if not self._is_held or (now - self._handled_at > _REPEAT_SECONDS and now > self._clear_at):
            return False
        self._clear_at = max(self._clear_at, now) + count / _SLOW_LINK
        is_first = self._sent_since_asking is None
        self._sent_since_asking = 0 if self._sent_since_asking is None else self._sent_since_asking + count
        return is_first

    def answered(self, now: float) -> None:
        self._clear_at = min(self._clear_at, now + (self._sent_since_asking or 0) / _SLOW_LINK)
        self._sent_since_asking = None

    def wait(self, now: float) -> float:
        """How long to hold the next frame back."""
        return max(self._clear_at - now - _MOST_QUEUED / _SLOW_LINK, 0) if self._is_held else 0


class PacedApp(App[None]):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._backlog = Backlog()
        self._put_off: dict[Callable[[], None], None] = {}

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key) and not event.is_forwarded:
            self._backlog.pressed(event.key, event.time, monotonic() - event.time)
        await super().on_event(event)

    def on_cursor_position(self) -> None:
        self._backlog.answered(monotonic())
        self._catch_up()

    def note_output(self, count: int) -> None:
        if self._backlog.sent(count, monotonic()) and self._driver:
            self._driver.write(_WHERE_IS_THE_CURSOR)

    def puts_off(self, draw: Callable[[], None]) -> bool:
        """If the terminal is behind, `draw` is called once it has caught up."""
        if not (wait := self._backlog.wait(monotonic())):
            return False
        if not self._put_off:
            self.set_timer(wait + 0.005, self._catch_up)
        self._put_off[draw] = None
        return True

    def _catch_up(self) -> None:
        waiting, self._put_off = self._put_off, {}
        for draw in waiting:
            draw()

"""Keys that arrive in one burst, as over SSH, must act as if they had been typed one by one.

Textual sends each key to whatever has the focus on arrival, and runs its binding later. So in a burst,
letters overtake the backspace before them, and follow a focus that has already been told to move.
"""

import asyncio
from collections import deque
from contextlib import suppress
from time import monotonic
from typing import Any

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

_BURST_SECONDS = 0.04
_PATIENCE_SECONDS = 1


class KeyOrderApp(App[None]):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.held_keys: deque[events.Event] = deque()
        self.takes_keys = asyncio.Event()
        """Keys are held until it is set, so that none is lost while the app starts."""
        self._released: events.Event | None = None
        self._releasing: asyncio.Task[None] | None = None
        self._last_dispatch = 0.0
        self._last_was_typing = False

    async def on_event(self, event: events.Event) -> None:
        if not isinstance(event, events.Key | events.Paste) or event.is_forwarded:
            await super().on_event(event)
        elif event is self._released or (self.takes_keys.is_set() and not (self.held_keys or self._must_wait(event))):
            self._last_was_typing = self._is_typing(event)
            await super().on_event(event)
            self._last_dispatch = monotonic()
        else:
            self.held_keys.append(event)
            if len(self.held_keys) == 1:
                self._releasing = asyncio.create_task(self._release())

    def _is_typing(self, event: events.Event) -> bool:
        focused = self.focused
        return isinstance(event, events.Key) and bool(focused and focused.check_consume_key(event.key, event.character))

    def _must_wait(self, event: events.Event) -> bool:
        """Letters into one field keep their order by themselves."""
        return event.time - self._last_dispatch < _BURST_SECONDS and not (
            self._last_was_typing and self._is_typing(event)
        )

    async def _release(self) -> None:
        await self.takes_keys.wait()
        while self.held_keys:
            if self._must_wait(self.held_keys[0]):
                # Once for the key, once for the message that it causes, and once for a dialog that opens.
                for _ in range(3):
                    for node in (self.focused or self.screen).ancestors_with_self:
                        await _catch_up(node)
            self._released = self.held_keys[0]
            self.post_message(self._released)
            await _catch_up(self)
            self.held_keys.popleft()


async def _catch_up(node: MessagePump) -> None:
    reached = asyncio.Event()
    if node.call_later(reached.set):
        with suppress(TimeoutError):  # A widget that is being removed never gets there.
            await asyncio.wait_for(reached.wait(), _PATIENCE_SECONDS)

"""Ask an engine in another process, without ever blocking the event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, cast

from tensorscope.core.errors import EngineKilled, EngineLost, TensorscopeError
from tensorscope.launch.process import EngineProcess, Peer
from tensorscope.protocol import wire
from tensorscope.protocol.base import Cancel, Notice, OnProgress, Progress, Reply, Request


class EngineClient:
    """Starts a process on first use, and a new one after each loss.

    `patience` is how many seconds an interrupt may take before the process is killed; None never kills.
    """

    def __init__(
        self, peer: Peer | None = None, patience: float | None = 1.5, start: Callable[[], Peer] = EngineProcess
    ) -> None:
        self._peer = peer
        self._patience = patience
        self._start = start
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._turn = asyncio.Lock()
        self._running: asyncio.Future[Any] | None = None
        self._killed = False
        self.losses = 0
        self.on_notice: Callable[[str], None] = lambda sentence: None
        """For a sentence that cannot wait for the next step, which carries it too."""

    @property
    def busy(self) -> bool:
        return self._turn.locked()

    async def ask(self, request: Request[Reply], on_progress: OnProgress | None = None) -> Reply:
        await self._turn.acquire()
        # Shielded: a caller may stop waiting, but the reply must still be taken off the socket.
        self._running = running = asyncio.ensure_future(self._exchange(request, on_progress))
        running.add_done_callback(self._end_turn)
        try:
            return cast(Reply, await asyncio.shield(running))
        except asyncio.CancelledError:
            # A message, because a signal would also hit the user's child processes, or the request after this one.
            if self._streams and not running.done():
                self._streams[1].write(wire.pack(Cancel()))
            raise

    def interrupt(self) -> None:
        if self._running and self._peer:
            self._peer.interrupt()
            if self._patience is not None:
                asyncio.get_running_loop().call_later(self._patience, self._kill_if_still, self._running)

    def close(self) -> None:
        if self._peer:
            if self._running:
                self._peer.interrupt()
            self._peer.kill()
            if self._streams is None:
                self._peer.connection.close()
        if self._streams:
            self._streams[1].close()
        self._peer = self._streams = None

    def _end_turn(self, running: asyncio.Future[Any]) -> None:
        if not running.cancelled():
            running.exception()  # Marks it as seen, for when the caller has stopped waiting.
        self._running = None
        self._turn.release()

    def _kill_if_still(self, running: asyncio.Future[Any]) -> None:
        if running is self._running and self._peer:
            self._killed = True
            self._peer.kill()

    async def _exchange(self, request: Request[Any], on_progress: OnProgress | None) -> object:
        self._peer = peer = self._peer or self._start()
        self._streams = self._streams or await asyncio.open_unix_connection(sock=peer.connection)
        reader, writer = self._streams
        try:
            writer.write(wire.pack(request))
            while True:
                (length,) = wire.HEADER.unpack(await reader.readexactly(wire.HEADER.size))
                message = wire.unpack(await reader.readexactly(length))
                if isinstance(message, EngineLost):
                    self._lose()
                if isinstance(message, TensorscopeError):
                    raise message
                if isinstance(message, Notice):
                    self.on_notice(message.sentence)
                elif not isinstance(message, Progress):
                    return message
                elif on_progress:
                    on_progress(message.update)
        except (asyncio.IncompleteReadError, ConnectionError):
            killed, self._killed = self._killed, False
            loss = EngineKilled("Interrupted by stopping the engine.") if killed else EngineLost(peer.obituary())
            self._lose()
            raise loss from None

    def _lose(self) -> None:
        self.losses += 1
        self.close()

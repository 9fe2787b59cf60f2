"""Answer requests from a socket, on the thread that owns the tensors."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from tensorscope.core.bugs import log_bug
from tensorscope.core.errors import EngineLost, Interrupted, TensorscopeError
from tensorscope.engine.devices import lasting_fault
from tensorscope.engine.router import Context, answer
from tensorscope.protocol import wire
from tensorscope.protocol.base import Progress, Request


class Server:
    def __init__(self, connection: socket.socket, context: Context, disposable: bool = False) -> None:
        """A `disposable` process asks to be replaced once its GPU has failed for good."""
        self._disposable = disposable
        self._connection = connection
        self._context = context
        self._working = False
        self._sending = False
        self._interrupt_waits = False
        context.progress = self._send_progress

    def serve(self) -> None:
        """Return when the other side hangs up."""
        with self._interruptible(), self._connection.makefile("rb") as stream, suppress(EOFError, ConnectionError):
            while True:
                request = wire.receive(stream)
                assert isinstance(request, Request)
                reply = self._reply(request)
                if self._disposable and (fault := lasting_fault()):
                    reply = wire.pack(EngineLost(f"The GPU failed ({fault}), so the engine starts again."))
                self._connection.sendall(reply)

    def _reply(self, request: Request[object]) -> bytes:
        try:
            try:
                self._working = True
                return wire.pack(answer(request, self._context))
            finally:
                self._working = False
        except KeyboardInterrupt:
            return wire.pack(Interrupted("Interrupted."))
        except TensorscopeError as error:
            return wire.pack(error)
        except Exception as error:
            return wire.pack(TensorscopeError(log_bug(error, f"answering {type(request).__name__}")))

    def _send_progress(self, update: object) -> None:
        # An interrupt in the middle of a message would leave half of it on the socket.
        self._sending, self._interrupt_waits = True, False
        try:
            self._connection.sendall(wire.pack(Progress(update)))
        finally:
            self._sending = False
        if self._interrupt_waits:
            raise KeyboardInterrupt

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._sending:
            self._interrupt_waits = True
        elif self._working:
            raise KeyboardInterrupt

    @contextmanager
    def _interruptible(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.SIG_DFL if before is None else before)

"""Answer requests from a socket, on the thread that owns the tensors."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from tensorscope.core.bugs import log_bug
from tensorscope.core.errors import EngineLost, Interrupted, TensorscopeError
from tensorscope.engine import interrupts
from tensorscope.engine.devices import lasting_fault
from tensorscope.engine.router import Context, answer
from tensorscope.protocol import wire
from tensorscope.protocol.base import Cancel, Notice, Progress, Request


class Server:
    def __init__(self, connection: socket.socket, context: Context) -> None:
        connection.setblocking(True)
        self._connection = connection
        self._context = context
        self._working = False
        context.progress, context.is_cancelled = self._send_progress, self._has_message

    def serve(self) -> None:
        """Return when the other side hangs up."""
        with self._interruptible(), suppress(EOFError, ConnectionError):
            while True:
                request = wire.receive(self._connection)
                if isinstance(request, Cancel):
                    continue
                assert isinstance(request, Request)
                for sentence in self._context.workspace.check_files():
                    self._connection.sendall(wire.pack(Notice(sentence)))
                reply = self._reply(request)
                if self._context.disposable and (fault := lasting_fault()):
                    reply = wire.pack(EngineLost(f"The GPU failed ({fault}), so the engine starts again."))
                self._connection.sendall(reply)

    def _reply(self, request: Request[object]) -> bytes:
        try:
            try:
                interrupts.reset()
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
        with interrupts.held():
            self._connection.sendall(wire.pack(Progress(update)))
        interrupts.raise_if_waiting()

    def _has_message(self) -> bool:
        """While a request is being answered, the app sends nothing but Cancel."""
        try:
            self._connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        return True

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._working:
            interrupts.interrupt()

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

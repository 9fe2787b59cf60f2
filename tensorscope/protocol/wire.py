"""Messages on the private socket between the app and its own engine: a length, then a pickle."""

import pickle
import socket
import struct

HEADER = struct.Struct("!Q")


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body


def unpack(body: bytes) -> object:
    return pickle.loads(body)


def receive(connection: socket.socket) -> object:
    """Reads no further than the message's end. Raises EOFError when the other side has gone."""
    (length,) = HEADER.unpack(_exactly(connection, HEADER.size))
    return unpack(_exactly(connection, length))


def _exactly(connection: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (more := connection.recv(length - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data

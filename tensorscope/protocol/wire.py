"""Messages on the private socket between the app and its own engine: a length, then a pickle."""

import pickle
import struct
from typing import BinaryIO

HEADER = struct.Struct("!Q")


def pack(message: object) -> bytes:
    body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return HEADER.pack(len(body)) + body


def unpack(body: bytes) -> object:
    return pickle.loads(body)


def receive(stream: BinaryIO) -> object:
    """Raises EOFError when the other side has gone."""
    header = stream.read(HEADER.size)
    if len(header) < HEADER.size:
        raise EOFError
    return unpack(stream.read(HEADER.unpack(header)[0]))

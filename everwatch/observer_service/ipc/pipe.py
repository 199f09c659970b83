"""The socket between a supervisor and a runner: one frame for all of a turn's messages."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import Any, cast

import msgspec

# Users' text may be of a subclass of str, as from NumPy or an HTML parser.
_encode = msgspec.msgpack.Encoder(enc_hook=str.__str__).encode
# Keeps each turn of the receiver's loop short.
MESSAGES_A_FRAME = 1000


class Pipe(asyncio.Protocol):
    """Messages sent before the socket is attached wait for it."""

    def __init__(
        self, incoming: Any, received: Callable[[Any], None], closed: Callable[[], None]
    ) -> None:
        self._decode = msgspec.msgpack.Decoder(list[incoming]).decode
        self._received, self._closed = received, closed
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._outgoing: list[object] = []
        self._ended = False

    def send(self, message: object) -> None:
        if not self._outgoing:
            self._loop.call_soon(self.flush, context=self._context)
        self._outgoing.append(message)

    def buffered(self) -> int:
        """Bytes that the other end has yet to make room for."""
        return self._transport.get_write_buffer_size() if self._transport else 0

    def flush(self) -> None:
        if self._transport is None:
            return
        outgoing, self._outgoing = self._outgoing, []
        for at in range(0, len(outgoing), MESSAGES_A_FRAME):
            if not self._transport.is_closing():
                try:
                    body = _encode(outgoing[at : at + MESSAGES_A_FRAME])
                except Exception:
                    # A runner that restarts is better than one whose messages go missing.
                    self.close()
                    raise
                self._transport.write(len(body).to_bytes(4) + body)

    def close(self) -> None:
        """Nothing is received after this."""
        self._ended = True
        if self._transport is not None:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self._ended:
            self._transport.abort()
        self.flush()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            messages = self._decode(buffer[4:end])
            del buffer[:end]
            for message in messages:
                if not self._ended:
                    self._received(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed()

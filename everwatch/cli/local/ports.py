"""Loopback ports that stay ours while their server is down."""

import asyncio
import socket
import weakref
from contextlib import suppress
from pathlib import Path

LOOPBACK = "127.0.0.1"


class Port:
    """Reserves a port for as long as this object lives; with no number, any free one.

    The socket is bound and never listens. The kernel then hands the port to nobody else, yet a
    server that sets SO_REUSEADDR, as all of ours do, can listen on it.
    """

    def __init__(self, number: int = 0) -> None:
        holder = socket.socket()
        weakref.finalize(self, holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, number))
        self.number: int = holder.getsockname()[1]

    def __str__(self) -> str:
        return str(self.number)

    async def is_open(self) -> bool:
        try:
            _, writer = await asyncio.open_connection(LOOPBACK, self.number)
        except OSError:
            return False
        writer.close()
        return True


def kept_port(record: Path) -> Port:
    """The port that the file names; or, at first and if that is taken, a free one, noted there."""
    with suppress(OSError, ValueError, OverflowError):
        return Port(int(record.read_text(encoding="utf-8")))
    record.write_text(str(port := Port()), encoding="utf-8")
    return port

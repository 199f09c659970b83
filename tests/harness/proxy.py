"""A TCP proxy that breaks one link. It has its own thread, so a busy test does not stall it."""

import asyncio
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from yarl import URL

from everwatch.cli.local.ports import LOOPBACK, Port


@cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="proxies", daemon=True).start()
    return loop


def _run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, _loop()).result(30)


@dataclass
class Trap:
    needle: bytes
    skip: int
    sprung: threading.Event = field(default_factory=threading.Event)


class Connection:
    def __init__(self, client):
        self.writers = [client]
        self.trap = None
        self.recent = b""

    def close(self, *, reset=False):
        for writer in self.writers:
            if reset and not writer.is_closing():
                linger = struct.pack("ii", 1, 0)
                with suppress(OSError):
                    sock = writer.get_extra_info("socket")
                    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                writer.transport.abort()
            writer.close()


class Proxy:
    """Stands before the server at a URL. Connect to `url`; `accepted` counts the connections."""

    def __init__(self, target):
        self._target = URL(target)
        self._port = Port()
        self.url = str(self._target.with_port(self._port.number))
        self.accepted = 0
        self._connections = {}
        self._flowing = asyncio.Event()
        self._listener = None
        self._trap = None
        self.heal()

    def cut(self):
        """Close every connection and refuse new ones, until `heal`."""
        _run(self._cut())

    def reset(self):
        """Reset every connection once. New ones work."""
        _run(self._drop(reset=True))

    def silence(self):
        """Pass nothing on, not even a close, until `heal` delivers what was held up."""
        _run(self._silence())

    def heal(self):
        _run(self._heal())

    def point_at(self, target):
        """Send new connections to another server, as a load balancer would."""
        self._target = URL(target)

    def swallow_reply(self, needle, *, skip=0):
        """Let the next request that holds `needle` through, then reset in place of its reply.

        `skip` lets that many further requests of the connection through first: asyncpg sends a
        new statement's text one request ahead of its values. Returns an event, set once done.
        """
        self._trap = Trap(needle, skip)
        return self._trap.sprung

    async def _cut(self):
        if self._listener:
            self._listener.close()
            self._listener = None
        await self._drop(reset=False)

    async def _drop(self, *, reset):
        for connection, task in list(self._connections.items()):
            connection.close(reset=reset)
            task.cancel()

    async def _silence(self):
        self._flowing.clear()

    async def _heal(self):
        self._flowing.set()
        if not self._listener:
            self._listener = await asyncio.start_server(self._accept, LOOPBACK, self._port.number)

    def _accept(self, reader, writer):
        if not self._listener:
            writer.close()
            return
        self.accepted += 1
        connection = Connection(writer)
        self._connections[connection] = asyncio.create_task(self._serve(connection, reader, writer))

    async def _serve(self, connection, requests, client):
        try:
            await self._flowing.wait()
            with suppress(OSError):
                target = self._target
                replies, server = await asyncio.open_connection(target.host, target.port)
                connection.writers.append(server)
                await asyncio.gather(
                    self._pump(connection, requests, server, self._see_request),
                    self._pump(connection, replies, client, self._see_reply),
                )
        finally:
            connection.close()
            del self._connections[connection]

    async def _pump(self, connection, reader, writer, see):
        with suppress(OSError):
            while data := await reader.read(2**16):
                await self._flowing.wait()
                see(connection, data)
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        connection.close()

    def _see_request(self, connection, data):
        if connection.trap:
            connection.trap.skip -= 1
        elif trap := self._trap:
            seen = connection.recent + data
            connection.recent = seen[-len(trap.needle) :]
            if trap.needle in seen:
                connection.trap, self._trap = trap, None

    def _see_reply(self, connection, _data):
        if connection.trap and connection.trap.skip <= 0:
            connection.close(reset=True)
            connection.trap.sprung.set()

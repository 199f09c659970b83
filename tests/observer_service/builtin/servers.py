"""A loopback web server that a test scripts, and that records what reaches it."""

import asyncio
import struct
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from socket import IPPROTO_TCP, TCP_INFO
from typing import Any

from aiohttp import web


@dataclass
class Seen:
    path: str
    headers: Any
    body: bytes
    at: float


class Site:
    """Answers with `reply`: the options of a response, or an async function of the request."""

    def __init__(self):
        self.requests = []
        self.reply = {"text": "one"}
        self.port = 0

    def url(self, path="/", scheme="http", user=""):
        return f"{scheme}://{user}127.0.0.1:{self.port}{path}"

    async def start(self, tls=None):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        site = web.TCPSite(self._runner, "127.0.0.1", self.port, ssl_context=tls, backlog=8192)
        await site.start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        at = _arrival(request)
        self.requests.append(
            Seen(request.raw_path, request.headers, await request.content.read(), at)
        )
        return await self.reply(request) if callable(self.reply) else web.Response(**self.reply)


def _arrival(request):
    """When the kernel got it. After a pause of this process, many would seem to come at once."""
    if request.transport is None:
        return time.monotonic()
    info = request.transport.get_extra_info("socket").getsockopt(IPPROTO_TCP, TCP_INFO, 56)
    [milliseconds_ago] = struct.unpack_from("I", info, 52)
    return time.monotonic() - milliseconds_ago / 1000


@asynccontextmanager
async def serving(tls=None):
    site = Site()
    await site.start(tls)
    try:
        yield site
    finally:
        await site.stop()


class Proxy:
    """Tunnels to loopback, and does nothing else. It wants the password if one is set."""

    def __init__(self):
        self.heads, self.port, self.authorization = [], 0, b""

    def url(self, user=""):
        return f"http://{user}127.0.0.1:{self.port}"

    async def serve(self, reader, writer):
        self.heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        method, target, _ = head.split(maxsplit=2)
        if method != b"CONNECT" or self.authorization not in head:
            writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
            writer.close()
            return
        far = await asyncio.open_connection("127.0.0.1", int(target.rpartition(b":")[2]))
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(_copy(reader, far[1]), _copy(far[0], writer))


async def _copy(reader, writer):
    with suppress(ConnectionError):
        while data := await reader.read(2**16):
            writer.write(data)
    writer.close()


@asynccontextmanager
async def proxying():
    proxy = Proxy()
    server = await asyncio.start_server(proxy.serve, "127.0.0.1", 0)
    proxy.port = server.sockets[0].getsockname()[1]
    try:
        yield proxy
    finally:
        server.close()


def socket(*messages, close=False, heard=None, **options):
    """A reply that opens a WebSocket, sends the messages, and then listens or closes."""

    async def reply(request):
        connection = web.WebSocketResponse(**options)
        await connection.prepare(request)
        for message in messages:
            await (connection.send_str if isinstance(message, str) else connection.send_bytes)(
                message
            )
        if close:
            await connection.close()
        async for message in connection:
            if heard is not None:
                heard.append(message.data)
        return connection

    return reply

"""A WebSocket price feed on loopback, which also records who listens.

`ws://.../SYMBOL` sends made-up prices. `GET /` reports the connections as JSON.
"""

import asyncio
import random
import resource
import select
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, Self

from aiohttp import web

from everwatch.cli.local.ports import LOOPBACK, Port

Listener = tuple[web.WebSocketResponse, asyncio.Transport]


def _still_there(listener: Listener) -> bool:
    """Asks the kernel, since a busy loop may come to a newcomer before an earlier hang-up."""
    socket, transport = listener
    if transport.is_closing() or socket.closed:
        return False
    poll = select.poll()
    poll.register(transport.get_extra_info("socket"), select.POLLRDHUP)
    return not poll.poll(0)


class Feed:
    """Sends each listener a price on connecting, then one every `interval` seconds."""

    def __init__(self, port: int = 0, interval: float = 1.0) -> None:
        self.port = Port(port)
        self.interval = interval
        self.times: dict[str, list[float]] = defaultdict(list)
        """When each connection to a symbol was made, on the monotonic clock."""
        self.doubled: set[str] = set()
        """The symbols that ever had two connections at once."""
        self._listeners: dict[str, set[Listener]] = defaultdict(set)

    def url(self, symbol: str) -> str:
        return f"ws://{LOOPBACK}:{self.port}/{symbol}"

    @property
    def connected(self) -> set[str]:
        return {symbol for symbol, listeners in self._listeners.items() if listeners}

    def report(self) -> dict[str, Any]:
        connected, doubled = sorted(self.connected), sorted(self.doubled)
        return {"connected": connected, "doubled": doubled, "times": self.times}

    async def __aenter__(self) -> Self:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._runner = web.ServerRunner(
            web.Server(self._answer, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self.port.number, backlog=65535).start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.path == "/" or (transport := request.transport) is None:
            return web.json_response(self.report())
        socket = web.WebSocketResponse(compress=False)
        with suppress(ConnectionError):
            await socket.prepare(request)
            await self._stream(request.path.lstrip("/"), (socket, transport))
        return socket

    async def _stream(self, symbol: str, listener: Listener) -> None:
        listeners, (socket, _) = self._listeners[symbol], listener
        if any(map(_still_there, listeners)) and _still_there(listener):
            self.doubled.add(symbol)
        self.times[symbol].append(time.monotonic())
        listeners.add(listener)
        sender = asyncio.create_task(self._send_prices(socket, symbol))
        try:
            async for _message in socket:
                pass
        finally:
            listeners.discard(listener)
            sender.cancel()

    async def _send_prices(self, socket: web.WebSocketResponse, symbol: str) -> None:
        price = random.Random(symbol).uniform(10, 1000)
        with suppress(ConnectionError):
            while True:
                price *= random.gauss(1, 0.001)
                await socket.send_json({"symbol": symbol, "price": round(price, 2)})
                await asyncio.sleep(self.interval)

"""A made-up exchange on loopback, with the protocol and the limits of Binance's trade streams.

Each symbol's trades are numbered from 1, and are the same on every socket. A socket that passes a
limit is closed, and the breach is recorded. `GET /` gives its `report` as JSON.
"""

import asyncio
import json
import random
import re
import ssl
import time
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from aiohttp import WSMsgType, web

from everwatch.cli.local.ports import LOOPBACK

STREAMS_A_SOCKET = 1024
# Pings and pongs count too.
FRAMES_A_SECOND = 5
CONNECTIONS, CONNECTIONS_WITHIN = 300, 300.0
# A listener that falls this far behind is cut off.
BACKLOG_BYTES = 8 * 2**20
TICK = 0.01

STREAM = re.compile(r"([a-z0-9]+)@trade")
TRADE = b'{"e":"trade","E":%d,"s":"%b","t":%d,"p":"%.8f","q":"%.8f","T":%d,"m":true,"M":true}'


def symbols(count: int, start: int = 0) -> list[str]:
    return [f"C{number}USDT" for number in range(start, start + count)]


def stream(symbol: str) -> str:
    """The name to subscribe to, and so the item."""
    return f"{symbol.lower()}@trade"


def _symbol_of(name: str) -> str:
    if not (match := STREAM.fullmatch(name)):
        raise ValueError(f"{name!r} is not a stream")
    return match[1].upper()


class Listener:
    def __init__(self, socket: web.WebSocketResponse, transport: asyncio.Transport) -> None:
        self.socket, self.transport = socket, transport
        self.symbols: set[str] = set()
        self.frames: deque[float] = deque(maxlen=FRAMES_A_SECOND)
        self.pong_due = False


class Exchange:
    """Makes `rate` trades a second in all, for its symbols in turn, while it is entered."""

    def __init__(
        self,
        listed: Iterable[str],
        rate: float = 1000,
        *,
        port: int = 0,
        ping_every: float = 20,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.rate = rate
        #: By symbol: the number of its latest trade, and of the first that anyone was sent.
        self.last: dict[str, int] = defaultdict(int)
        self.first: dict[str, int] = {}
        #: How many sockets have ever been opened, and each limit that one passed.
        self.connections = 0
        self.breaches: list[str] = []
        self.listeners: set[Listener] = set()
        self._listed = deque(listed)
        self._audience: dict[str, set[Listener]] = defaultdict(set)
        self._opened: deque[float] = deque(maxlen=CONNECTIONS)
        self._ticks = deque([time.monotonic()], maxlen=3)
        self._port, self._tls = port, tls
        self._ping_every = ping_every
        self._random = random.Random(0)

    def list(self, *added: str) -> None:
        self._listed = deque(dict.fromkeys([*self._listed, *added]))

    def delist(self, *removed: str) -> None:
        """Its trades stop. Subscriptions to it stay, and count, until they are dropped."""
        self._listed = deque(symbol for symbol in self._listed if symbol not in removed)

    def cut(self, symbol: str | None = None, most: int | None = None) -> None:
        """Drop sockets without a goodbye: all or those with this symbol, `most` at most."""
        for listener in [*(self.listeners if symbol is None else self._audience[symbol])][:most]:
            listener.transport.abort()

    def audience(self, symbol: str) -> int:
        """How many sockets have subscribed to it."""
        return len(self._audience.get(symbol, ()))

    def report(self) -> dict[str, Any]:
        return {
            "connections": self.connections,
            "open": len(self.listeners),
            "breaches": self.breaches,
            "audience": {symbol: len(them) for symbol, them in self._audience.items() if them},
            "first": self.first,
            "last": self.last,
        }

    async def __aenter__(self) -> Self:
        app = web.Application()
        app.router.add_get("/ws", self._serve)
        app.router.add_get("/", self._report)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, LOOPBACK, self._port, ssl_context=self._tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'wss' if self._tls else 'ws'}://{LOOPBACK}:{self.port}/ws"
        self._market = asyncio.create_task(self._run_market())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._market.cancel()
        self.cut()
        await self._runner.cleanup()

    async def _report(self, request: web.Request) -> web.Response:
        return web.json_response(self.report())

    async def _run_market(self) -> None:
        owed = 0.0
        while True:
            await asyncio.sleep(TICK)
            self._ticks.append(time.monotonic())
            owed += self.rate * (self._ticks[-1] - self._ticks[-2])
            count, owed = divmod(owed, 1)
            self._make_trades(int(count) if self._listed else 0)

    def _make_trades(self, count: int) -> None:
        outgoing: dict[Listener, bytearray] = defaultdict(bytearray)
        now, draw = int(time.time() * 1000), self._random.random
        for _ in range(count):
            self._listed.rotate(-1)
            symbol = self._listed[-1]
            self.last[symbol] = number = self.last[symbol] + 1
            body = TRADE % (now, symbol.encode(), number, 100 + draw(), draw(), now)
            # Framed by hand, so that a socket costs one write a tick.
            size = bytes([len(body)]) if len(body) < 126 else b"\x7e" + len(body).to_bytes(2)
            for listener in self._audience.get(symbol, ()):
                outgoing[listener] += b"\x81" + size + body
                self.first.setdefault(symbol, number)
        for listener, frames in outgoing.items():
            if listener.transport.get_write_buffer_size() > BACKLOG_BYTES:
                listener.transport.abort()
            elif not (listener.transport.is_closing() or listener.socket.closed):
                listener.transport.write(frames)

    async def _serve(self, request: web.Request) -> web.StreamResponse:
        now, transport = time.monotonic(), request.transport
        assert transport
        if len(self._opened) == CONNECTIONS and now - self._opened[0] < CONNECTIONS_WITHIN:
            self.breaches.append("too many connections")
            return web.Response(status=429, headers={"Retry-After": "60"})
        self._opened.append(now)
        self.connections += 1
        socket = web.WebSocketResponse(autoping=False, compress=False)
        with suppress(ConnectionError):
            await socket.prepare(request)
            self.listeners.add(listener := Listener(socket, transport))
            pinging = asyncio.create_task(self._ping(listener))
            try:
                if breach := await self._converse(listener):
                    self.breaches.append(breach)
                    await socket.close(code=1008, message=breach.encode())
            finally:
                pinging.cancel()
                self.listeners.discard(listener)
                self._drop(listener, set(listener.symbols))
        return socket

    async def _ping(self, listener: Listener) -> None:
        """Cuts a socket when three pings go unanswered."""
        missed = 0
        with suppress(ConnectionError):
            while missed < 3:
                await asyncio.sleep(self._ping_every)
                missed = missed + 1 if listener.pong_due else 0
                listener.pong_due = True
                await listener.socket.ping(b"there?")
        listener.transport.abort()

    async def _converse(self, listener: Listener) -> str | None:
        """Until the socket closes, or passes the limit that is returned."""
        async for message in listener.socket:
            frames = listener.frames
            if len(frames) == FRAMES_A_SECOND and time.monotonic() - frames[0] < 1:
                return "too many requests"
            # The earliest that it can have come, so that our own pauses make no burst.
            frames.append(self._ticks[0])
            if message.type is WSMsgType.PING:
                await listener.socket.pong(message.data)
            elif message.type is WSMsgType.PONG:
                listener.pong_due &= message.data != b"there?"
            elif message.type is WSMsgType.TEXT:
                await listener.socket.send_json(self._answer(listener, message.data))
            if len(listener.symbols) > STREAMS_A_SOCKET:
                return "too many streams"
        return None

    def _answer(self, listener: Listener, text: str) -> dict[str, Any]:
        try:
            request = json.loads(text)
            act = {"SUBSCRIBE": self._add, "UNSUBSCRIBE": self._drop}[request["method"]]
            named = set(map(_symbol_of, request["params"]))
            answer = {"result": None, "id": request["id"]}
        except (ValueError, KeyError, TypeError):
            return {"error": {"code": 2, "msg": "Invalid request"}, "id": None}
        act(listener, named)
        return answer

    def _add(self, listener: Listener, named: set[str]) -> None:
        listener.symbols |= named
        for symbol in named:
            self._audience[symbol].add(listener)

    def _drop(self, listener: Listener, named: set[str]) -> None:
        listener.symbols -= named
        for symbol in named:
            self._audience[symbol].discard(listener)

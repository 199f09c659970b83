"""Loopback servers to watch: `python -m benchmarks.workers.servers pages|shops|quotes PORT`.

A path is an observer's number. Each reports a start when it first hears from it.
"""

import asyncio
import itertools
import json
import sys

import uvloop
from aiohttp import web
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from benchmarks.workers.body import COUNT, QUOTE, START, report
from everwatch.cli.local.ports import LOOPBACK

BACKLOG = 65535
SLOTS = 100
ITEM = (
    '<div class="item"><a href="/p/{0}"><img src="/i.png" alt="item"></a><h3>Café table {0}</h3>'
    '<p class="about">Some words about <b>this</b> thing, and then some more.</p></div>\n'
)
FRAME = Frame(Opcode.TEXT, json.dumps(QUOTE).encode()).serialize(mask=False)


async def pages(port):
    """A page that never changes. Counts each request."""

    async def answer(request):
        number, headers = int(request.path[1:]), {"ETag": '"same"'}
        report(number, COUNT)
        if "If-None-Match" in request.headers:
            return web.Response(status=304, headers=headers)
        report(number, START)
        return web.Response(body=b"x" * 2000, headers=headers)

    await _serve(answer, port)


async def shops(port):
    """A page of 100 KB with a steady price and a fresh token. Counts each request."""
    items = "".join(ITEM.format(number) for number in range(575))
    page = f'<!doctype html><title>Shop</title><body>{items}<p id="price">19.99</p>'.encode()
    tokens, seen = itertools.count(), set()

    async def answer(request):
        report(number := int(request.path[1:]), COUNT)
        if number not in seen:
            seen.add(number)
            report(number, START)
        body = b'%b<input name="token" value="%d">' % (page, next(tokens))
        return web.Response(body=body, content_type="text/html", charset="utf-8")

    await _serve(answer, port)


async def _serve(answer, port):
    server = web.Server(answer, access_log=None)
    await asyncio.get_running_loop().create_server(server, LOOPBACK, port, backlog=BACKLOG)
    await asyncio.Event().wait()


class _Listener(asyncio.Protocol):
    def __init__(self, slots):
        self._slots, self._slot, self._protocol = slots, set(), ServerProtocol()

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Request):
                self._protocol.send_response(self._protocol.accept(event))
                report(number := int(event.path[1:]), START)
                self._slot = self._slots[number % SLOTS]
                self._slot.add(self._transport)
        for part in self._protocol.data_to_send():
            self._transport.write(part) if part else self._transport.close()

    def connection_lost(self, _):
        self._slot.discard(self._transport)


async def quotes(port):
    """A message a second to each, evenly spread. A ready-made frame spares the processor."""
    loop, slots = asyncio.get_running_loop(), [set() for _ in range(SLOTS)]
    await loop.create_server(lambda: _Listener(slots), LOOPBACK, port, backlog=BACKLOG)
    due = loop.time()
    for slot in itertools.cycle(slots):
        for transport in slot:
            if not transport.is_closing():
                transport.write(FRAME)
        due = max(due + 1 / SLOTS, loop.time() - 0.1)
        await asyncio.sleep(due - loop.time())


if __name__ == "__main__":
    uvloop.run({"pages": pages, "shops": shops, "quotes": quotes}[sys.argv[1]](int(sys.argv[2])))

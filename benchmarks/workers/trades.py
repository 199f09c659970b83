"""A busy feed, and a script that follows it: `python -m benchmarks.workers.trades JOB ARGUMENTS`.

A path holds a stream's number. All who follow a stream get the same trades, at the slowest's pace.
A trade's `t` is when it was sent, in microseconds of the monotonic clock, and three more digits.
"""

import asyncio
import os
import re
import sys
from time import monotonic

import aio_pika
import uvloop
from websockets.asyncio.client import connect
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from everwatch.cli.local.ports import LOOPBACK

SOCKETS, MOST = 10, 500
STAMP = b"X" * 14
TRADE = (
    '{{"e":"trade","E":1798905600000,"s":"SYMBOL{stream}USDT","t":1{stamp}{at:03},'
    '"p":"61234.50000000","q":"0.01200000","T":1798905600000,"m":true,"M":true}}'
)


def sent_at(t):
    return t // 1000 % 10 ** len(STAMP) / 1e6


class _Follower(asyncio.Protocol):
    def __init__(self, streams):
        self._streams, self._stream, self._protocol = streams, set(), ServerProtocol()
        self.ready = asyncio.Event()
        self.ready.set()
        self.pause_writing, self.resume_writing = self.ready.clear, self.ready.set

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self._protocol.receive_data(data)
        for event in self._protocol.events_received():
            if isinstance(event, Request):
                self._protocol.send_response(self._protocol.accept(event))
                self._stream = self._streams[int(re.search(r"\d+", event.path)[0])]
                self._stream.add(self)
        for part in self._protocol.data_to_send():
            self.transport.write(part) if part else self.transport.close()

    def connection_lost(self, _):
        self._stream.discard(self)
        self.ready.set()


async def _stream(number, followers, rate):
    size = max(1, rate // 500) if rate else MOST
    trades = (TRADE.format(stream=number, stamp=STAMP.decode(), at=at) for at in range(size))
    block = b"".join(Frame(Opcode.TEXT, each.encode()).serialize(mask=False) for each in trades)
    due = monotonic() + (number * size / rate / SOCKETS if rate else 0)
    while True:
        due = max(due + size / rate, monotonic() - 0.1) if rate else 0
        await asyncio.sleep(max(0, due - monotonic()) if followers else 0.01)
        for follower in [*followers]:
            await follower.ready.wait()
        stamped = block.replace(STAMP, b"%014d" % (monotonic() * 1e6))
        for follower in followers:
            if not follower.transport.is_closing():
                follower.transport.write(stamped)


async def serve(port, rate):
    """`rate` is in trades a second, over all the streams. 0 is as fast as they are read."""
    streams = [set() for _ in range(SOCKETS)]
    await asyncio.get_running_loop().create_server(lambda: _Follower(streams), LOOPBACK, int(port))
    each = int(rate) // SOCKETS
    await asyncio.gather(*(_stream(*stream, each) for stream in enumerate(streams)))


async def events_exchange():
    connection = await aio_pika.connect(os.environ["BENCH_BROKER"])
    channel = await connection.channel(publisher_confirms=True)
    return await channel.get_exchange(f"{os.environ['BENCH_PREFIX']}.events")


async def publish(exchange, waiting, arrived, taken):
    """Batches by load, with confirms."""
    while await arrived.wait():
        arrived.clear()
        body = b"[%b]" % b",".join(waiting)
        waiting.clear()
        taken.set()
        message = aio_pika.Message(body, delivery_mode=aio_pika.DeliveryMode.PERSISTENT)
        await exchange.publish(message, "bench.trades")


async def _follow(url, exchange):
    waiting, arrived, taken = [], asyncio.Event(), asyncio.Event()
    async with connect(url, compression=None, proxy=None) as socket, asyncio.TaskGroup() as tasks:
        tasks.create_task(publish(exchange, waiting, arrived, taken))
        while True:
            waiting.append(await socket.recv(decode=False))
            arrived.set()
            if len(waiting) >= MOST:
                taken.clear()
                await taken.wait()


async def follow(url):
    exchange = await events_exchange()
    await asyncio.gather(*(_follow(f"{url}/{number}", exchange) for number in range(SOCKETS)))


if __name__ == "__main__":
    uvloop.run({"serve": serve, "follow": follow}[sys.argv[1]](*sys.argv[2:]))

"""Processor time a message through aio-pika, and through the paths of `rabbitmq/driver.py`.

Run it as `python -m benchmarks.driver`.
"""

import asyncio
import logging
import tempfile
import time
from pathlib import Path

import uvloop
from aio_pika import Message
from pamqp.commands import Basic
from pamqp.frame import marshal

from everwatch.common.rabbitmq import driver
from everwatch.common.rabbitmq.connection import Connection
from everwatch.common.rabbitmq.framing import About
from everwatch.common.settings import Settings
from tests.harness.broker import Broker

COUNT, BODY = 5000, b"[123456,987654321]"
EVENT = {"content_type": "application/json", "message_id": "m", "headers": {"source": "s"}}


async def measure(connection, ours):
    channel = await connection.channel()
    queue = await channel.declare_queue(exclusive=True)
    held, full = [], asyncio.Event()

    async def publish(key, mode=None, **about):
        if ours:
            described = About(**about) if about else None
            frames = (driver.frames(channel, "", key, BODY, described) for _ in range(COUNT))
            await connection.driver.write(b"".join(frames), wait=True)
            return
        for _ in range(COUNT):
            message = Message(BODY, delivery_mode=mode, **about)
            await channel.default_exchange.publish(message, key, mandatory=False)

    def arrived(message, *_):
        held.append(message)
        if len(held) == COUNT:
            full.set()

    async def awaited(message):
        arrived(message)

    async def receive():
        subscribe = connection.driver.subscribe
        await (subscribe(channel, queue.name, arrived) if ours else queue.consume(awaited))
        await full.wait()

    async def acknowledge():
        if ours:
            frames = (marshal(Basic.Ack(tag), channel.number) for tag in held)
            await connection.driver.write(b"".join(frames), wait=True)
            return
        for each in held:
            await each.ack()

    for name, step in {
        "publish an event": publish("nowhere", 2, **EVENT),
        "publish a start": publish(queue.name),
        "receive a start": receive(),
        "acknowledge": acknowledge(),
    }.items():
        began = time.process_time()
        await step
        cost = (time.process_time() - began) / COUNT * 1e6
        print(f"| {name} | {'driver' if ours else 'aio-pika'} | {cost:.1f} µs |")


async def main(folder):
    async with Broker(folder) as broker:
        connection = Connection()
        await connection.open(Settings(database_url="postgres://", broker_url=broker.url), "bench")
        for ours in (False, True):
            await measure(connection, ours)
        connection.abort()


if __name__ == "__main__":
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(main(Path(folder)))

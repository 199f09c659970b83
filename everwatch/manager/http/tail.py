"""A reply that streams events, each from a broker connection of its own."""

import asyncio
import uuid
from contextlib import suppress
from typing import Any, ClassVar

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from everwatch.common.fleet.inbox_router import envelope_of, is_foreign
from everwatch.common.model import batches
from everwatch.common.model.events import Envelope
from everwatch.common.model.messages import MALFORMED
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import (
    CONNECT_TIMEOUT,
    Connection,
    Incoming,
    consume_batches,
)
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import chunks_by
from everwatch.common.util.masking import mask_json
from everwatch.manager.core.manager import Manager
from everwatch.manager.planning.dealing import group_of
from everwatch.manager.util.problems import Rejection

MEDIA_TYPE = "application/x-ndjson"
MOST_TAILS = 100
KEEP_ALIVE = 10.0
# A reader that falls further behind than this loses the oldest events.
_CAPPED: dict[str, Any] = {
    "x-max-length": 100_000,
    "x-max-length-bytes": 64 * 2**20,
    "x-overflow": "drop-head",
}


def lines_of(message: Incoming, source: str | None) -> bytes:
    try:
        whole = envelope_of(message)
        if source and source not in (whole.source, whole.source and group_of(whole.source)):
            return b""
        return b"".join(map(line_of, batches.unpack(whole)))
    except (*MALFORMED, ValueError):
        return b""


def line_of(event: Envelope) -> bytes:
    # In valid JSON a line break can only be white space.
    data = msgspec.Raw(mask_json(event.body.decode()).replace("\n", " ").replace("\r", " "))
    return msgspec.json.encode(event.open(lambda _: data)) + b"\n"


class Tail(Response):
    _open: ClassVar[set[Connection]] = set()

    def __init__(self, manager: Manager, pattern: str, source: str | None) -> None:
        super().__init__()
        self._manager, self._pattern, self._source = manager, pattern, source

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self._open) >= MOST_TAILS:
            raise Rejection(429, f"{MOST_TAILS} tails are open; close one, or read from RabbitMQ")
        self._open.add(connection := Connection())
        try:
            queue = await self._subscribe(connection)
            headers = [(b"content-type", MEDIA_TYPE.encode()), (b"cache-control", b"no-store")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            with suppress(Unavailable):
                await self._stream(connection, queue, receive, send)
            await send({"type": "http.response.body"})
        finally:
            self._open.discard(connection)
            connection.close()

    async def _subscribe(self, connection: Connection) -> str:
        names = self._manager.publisher.names
        await self._manager.installation.dial(connection, "tail")
        async with connection.guard(CONNECT_TIMEOUT):
            await topology.declare_common(connection, names)
            channel = await connection.channel()
            name = f"{names.prefix}.tail.{uuid.uuid4().hex}"
            queue = await channel.declare_queue(name, exclusive=True, arguments=_CAPPED)
            await queue.bind(names.events, self._pattern)
        return name

    async def _stream(
        self, connection: Connection, queue: str, receive: Receive, send: Send
    ) -> None:
        async def write(data: bytes) -> None:
            await send({"type": "http.response.body", "body": data, "more_body": True})

        async def write_ours(batch: list[Incoming]) -> None:
            names = self._manager.publisher.names
            ours = (each for each in batch if not is_foreign(each, names))
            for some in chunks_by(ours, lambda each: len(each.body), batches.MOST_BYTES):
                await write(b"".join(lines_of(each, self._source) for each in some))
                await asyncio.sleep(0)

        async def relay() -> None:
            async with connection.guard():
                await consume_batches(connection, queue, write_ours, 100)

        async def keep_alive() -> None:
            while True:
                await write(b"\n")
                await asyncio.sleep(KEEP_ALIVE)

        async def disconnected() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        parts = keep_alive(), relay(), disconnected(), self._manager.closing.wait()
        tasks = [asyncio.create_task(part) for part in parts]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        for task in done:
            task.result()

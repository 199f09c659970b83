"""Brings each copy of a standby pair the notes of its partner."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from everwatch.common.fleet.installation import Installation
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import Connection, Incoming, Link, consume_batches
from everwatch.common.util.loops import Bell, chunks_by

MESSAGE_BYTES = 2**16
PREFETCH = 500


def gathered(notes: Iterable[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """The lines for each row, in order, in few messages."""
    by_row: dict[int, list[bytes]] = {}
    for row, line in notes:
        by_row.setdefault(row, []).append(line)
    return [
        (row, b"\n".join(some))
        for row, lines in by_row.items()
        for some in chunks_by(lines, len, MESSAGE_BYTES)
    ]


class PartnerNotes:
    """It connects when the first such copy comes, and each connection has a queue of its own."""

    def __init__(
        self, installation: Installation, me: int, arrived: Callable[[int, bytes], None]
    ) -> None:
        self._installation, self._me, self._arrived = installation, me, arrived
        self._wanted: dict[str, int] = {}
        self._waiting: dict[str, Callable[[], None]] = {}
        self._changed = Bell()

    def listen(self, row: int, then: Callable[[], None]) -> None:
        key = topology.notes_key(row)
        self._wanted[key], self._waiting[key] = row, then
        self._changed.ring()

    def forget(self, row: int) -> None:
        if self._wanted and (key := topology.notes_key(row)) in self._wanted:
            del self._wanted[key]
            self._waiting.pop(key, None)
            self._changed.ring()

    async def run(self) -> NoReturn:
        await self._changed.wait()
        await Link(self._installation.dial, "notes", self._use).run()

    async def _use(self, connection: Connection) -> None:
        names, term = self._installation.names, self._installation.settings.term
        async with connection.guard(2 * term):
            channel = await connection.channel(vital=True)
            queue = await topology.declare_own(channel, names, "notes", self._me)
        reading = asyncio.create_task(self._read(connection, queue.name))
        bound: set[str] = set()
        try:
            while True:
                wanted = set(self._wanted)
                for key in wanted ^ bound:
                    async with connection.guard(2 * term):
                        await (queue.bind if key in wanted else queue.unbind)(names.stop, key)
                bound = wanted
                for key in bound & self._waiting.keys():
                    self._waiting.pop(key)()
                await self._changed.wait()
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)

    async def _read(self, connection: Connection, queue: str) -> None:
        try:
            await consume_batches(connection, queue, self._pass_on, PREFETCH)
        finally:
            connection.abort("its consumer has ended")

    async def _pass_on(self, batch: list[Incoming]) -> None:
        for message in batch:
            if (row := self._wanted.get(message.routing_key or "")) is not None:
                self._arrived(row, message.body)

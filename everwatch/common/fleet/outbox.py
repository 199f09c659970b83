"""Committed events: stored with their transaction, then relayed to the events exchange."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from everwatch.common.model.batches import count
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.events import Envelope
from everwatch.common.model.topics import LIFECYCLE
from everwatch.common.postgres import inboxes
from everwatch.common.postgres.database import (
    LOCK_ANNOUNCE,
    LOCK_OUTBOX,
    LOCKS,
    PATIENCE,
    Connection,
    Database,
    columns,
    statements,
)
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.errors import RowLocked
from everwatch.common.util.loops import Bell, repeat
from everwatch.common.util.masking import mask_json

SQL = statements(__file__)

BATCH, BATCH_BYTES = 1000, 8 * 2**20
# Events of one busy moment share a relay's transaction; inboxes already have them.
GATHER = 0.002
# After it has met a locked row, a relay looks out for those for so long.
WARY_FOR = 5.0


async def add(
    connection: Connection, events: Sequence[Envelope], most: int | None = None
) -> Dispatch:
    """Store events for the exchange and put them into their inboxes, in the caller's transaction.

    After the commit, dispatch the result and ring a relay.
    """
    await connection.execute(SQL["add"], *_columns(events))
    return await inboxes.deliver(connection, events, most)


def _columns(events: Sequence[Envelope]) -> list[Any]:
    rows = ((e.id, e.topic, e.body, e.source, e.time, e.ids, count(e) - 1) for e in events)
    return columns(rows, 7)


async def depth(source: Connection | Database, *, exact: bool = True) -> int:
    """How many events wait. If not `exact`, a bound from above that reads only the batches."""
    return int((await source.fetch(SQL["depth" if exact else "span"]))[0][0])


class Relay:
    """Publishes the outbox and the history, oldest first. Any process may; one does at a time."""

    def __init__(self, database: Database, publisher: Publisher) -> None:
        self._database, self._publisher = database, publisher
        self.outbox, self._history = Bell(), Bell()
        self._history_age = self._wary_until = 0.0

    def announce(self, older_than: float) -> None:
        self._history_age = older_than
        self._history.ring()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(repeat("relaying events", self._events, None, self.outbox))
            tasks.create_task(repeat("announcing history", self._lifecycle, None, self._history))

    async def _events(self) -> None:
        await asyncio.sleep(GATHER)
        wary = time.monotonic() < self._wary_until
        try:
            sent = await self._send(LOCK_OUTBOX, "take", BATCH, BATCH_BYTES, wary)
        except RowLocked:
            self._wary_until, sent = time.monotonic() + WARY_FOR, None
        if sent is None:
            # The other relay may have read the outbox before our commit.
            await asyncio.sleep(10 * GATHER)
        if sent is None or sent > 1:
            self.outbox.ring()

    async def _lifecycle(self) -> None:
        while await self._send(LOCK_ANNOUNCE, "take_history", self._history_age, BATCH, LIFECYCLE):
            pass

    async def _send(self, lock: int, statement: str, *arguments: object) -> int | None:
        """How many events went out, or None if it is another process's turn."""
        if not self._publisher.healthy:
            return 0
        async with self._database.transaction(patience=PATIENCE) as connection:
            if not await connection.fetchval(SQL["turn"], LOCKS, lock):
                return None
            events = [Envelope(*row) for row in await connection.fetch(SQL[statement], *arguments)]
            routed = lock == LOCK_OUTBOX
            for event in () if routed else events:
                # A lifecycle event has the observer's labels.
                event.body = mask_json(event.body.decode()).encode()
            if events and (large := await self._publisher.events(events, routed=routed)):
                await connection.execute(SQL["set_aside"], *_columns(large)[:5])
        return len(events)

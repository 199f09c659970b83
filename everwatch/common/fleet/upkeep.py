"""Makes the broker match the tables again, whatever was lost. One process at a time does it.

Each repair waits until two rounds in a row have seen the same fault, so that it does not race
with messages that are merely on their way. A repair that was not needed is still harmless.
"""

import time
import uuid
from typing import NoReturn

from everwatch.common.fleet import arranging, burial
from everwatch.common.fleet.inbox_router import InboxRouter
from everwatch.common.fleet.installation import Installation
from everwatch.common.fleet.outbox import Relay
from everwatch.common.fleet.start_queues import StartQueues
from everwatch.common.fleet.watcher import Watcher
from everwatch.common.model import placement
from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.postgres import observers, offers, replan, succession
from everwatch.common.postgres.database import columns, statements
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.loops import chunks, repeat

SQL = statements(__file__)

# While services start or stop many observers, history waits up to so many ticks to be announced.
BUSY_TICKS = 30


class Upkeep:
    def __init__(
        self,
        installation: Installation,
        publisher: Publisher,
        relay: Relay,
        router: InboxRouter,
        watcher: Watcher,
        queues: StartQueues,
    ) -> None:
        settings, database = installation.settings, installation.database
        self._tick, self._database, self._publisher = settings.tick, database, publisher
        self._relay, self._router, self._term = relay, router, settings.term
        self._watcher, self._queues = watcher, queues
        self._me = uuid.uuid4().hex
        # What the last round saw.
        self._unqueued: dict[str, set[tuple[int, int]]] = {}
        self._stale: set[str] = set()
        # By pool: until when nothing is placed.
        self._resting: dict[str, float] = {}

    async def run(self) -> NoReturn:
        try:
            await repeat("upkeep", self._round, self._tick)
        finally:
            self._queues.probe.close()

    async def _round(self) -> None:
        unqueued, stale = self._unqueued, self._stale
        self._unqueued, self._stale = {}, set()
        if not self._publisher.healthy:
            self._watcher.proofs.doubt.ring()
            return
        for todo in await self._database.fetch(SQL["turn"], self._me, 2.5 * self._tick):
            self._watcher.watch()
            async with self._database.connection() as connection:
                await replan.replan(connection)
            if todo["outbox"]:
                self._relay.outbox.ring()
            if todo["history"]:
                self._relay.announce(self._tick * (BUSY_TICKS if todo["busy"] else 0.5))
            if todo["orders"]:
                unread = await self._database.fetch(SQL["orders"], 2 * self._tick)
                self._publisher.dispatch(Dispatch(ends=[(id, epoch) for id, epoch in unread]))
            if todo["followers"]:
                async with self._database.transaction() as connection:
                    tickets = await succession.hand_over(connection)
                self._publisher.dispatch(Dispatch(tickets))
            for service in await burial.unfinished(self._database):
                freed = await burial.free_rows(self._database, self._term, service)
                self._publisher.dispatch(freed)
            for pool in todo["unsettled"]:
                self._publisher.dispatch(await arranging.arrange(self._database, pool, self._term))
            for pool in {*todo["pools"]} - {*todo["busy"]}:
                await self._check(pool, pool in todo["waiting"], unqueued.get(pool), pool in stale)
            if todo["rebind"]:
                await self._router.bind()

    async def _check(
        self, pool: str, waits: bool, unqueued: set[tuple[int, int]] | None, was_stale: bool
    ) -> None:
        depth = await self._queues.depth(pool)
        counts = await self._database.fetch(SQL["count_waiting"], pool) if waits else [(0, 0)]
        waiting, ticketless = counts[0]
        if depth > waiting and was_stale:
            # A full fleet consumes nothing, so stale messages would delay the next failover.
            await self._queues.purge(pool)
            self._publish(pool, await self._tickets(pool))
        elif depth > waiting:
            self._stale.add(pool)
        elif waiting and not depth:
            tickets = await self._tickets(pool)
            lost = tickets & (unqueued or set())
            self._unqueued[pool] = tickets - lost
            self._publish(pool, lost)
        if ticketless:
            await self._place(pool)

    async def _tickets(self, pool: str) -> set[tuple[int, int]]:
        return {(id, ticket) for id, ticket in await self._database.fetch(SQL["tickets"], pool)}

    def _publish(self, pool: str, tickets: set[tuple[int, int]]) -> None:
        self._publisher.dispatch(Dispatch([Ticket(*each, pool) for each in sorted(tickets)]))

    async def _place(self, pool: str) -> None:
        """Direct the observers that a service had to turn down to one that can run them."""
        if (began := time.monotonic()) < self._resting.get(pool, 0):
            return
        able = await burial.members(self._database, pool)
        found = await self._database.fetch(SQL["ticketless"], pool, placement.kinds_with_room(able))
        directed = []
        for id, need in (await offers.needs(self._database, [id for (id,) in found], able)).items():
            if target := placement.assign(able, need):
                directed.append((id, new_ticket(), target))
        if len(found) - len(directed) > CHUNK // 10:
            # Judging many that wait for other code must not take much of our time.
            self._resting[pool] = began + 10 * (time.monotonic() - began)
        for chunk in chunks(sorted(directed), CHUNK):
            issued = await self._database.fetch(observers.SQL["issue"], *columns(chunk, 3))
            self._publisher.dispatch(Dispatch([Ticket(*row) for row in issued]))

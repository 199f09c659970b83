"""What the API's calls and the background work share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from everwatch.common.api import Overview, Service
from everwatch.common.fleet import arranging
from everwatch.common.fleet.duties import Duties
from everwatch.common.fleet.installation import Installation
from everwatch.common.postgres.database import LOCK_ORDERS, LONG, Database
from everwatch.common.postgres.observers import ORDER_PATIENCE
from everwatch.common.settings import ManagerSettings
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Bell
from everwatch.manager.core.call_router import CallRouter
from everwatch.manager.core.health import PostgresWatch
from everwatch.manager.core.troubles import BrokerWatch
from everwatch.manager.store import fleet
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.store.changes import Checked
from everwatch.manager.store.cover import Cover
from everwatch.manager.store.groups import EntryChanges
from everwatch.manager.store.statuses import Statuses


class Manager:
    def __init__(self, settings: ManagerSettings) -> None:
        self.settings = settings
        self.writes = Database(settings, "manager", size=6)
        self.reads = Database(settings, "manager reads", size=4, scans=True)
        self.installation = Installation(settings, self.writes)
        self.duties = Duties(self.installation, [self.writes, self.reads])
        self.publisher = self.duties.publisher
        self.catalog = Catalog(self.writes)
        self.statuses = Statuses(self.writes)
        self.health = PostgresWatch(self.writes, settings.term)
        self.call_router = CallRouter(self.installation, self.writes)
        self.broker = BrokerWatch(self.publisher, settings.tick)
        self._cover = Cover(self.reads, self.writes)
        self.rollouts = Bell()
        self.ready = False
        self.closing = asyncio.Event()
        # Callers queue here, not at the advisory lock, where they would use up the pool.
        self._turn = asyncio.Lock()

    @asynccontextmanager
    async def ordering(self, checked: Checked | None = None) -> AsyncIterator[EntryChanges]:
        """One transaction in which no other manager gives orders. It does not need the broker."""
        transaction = self.writes.transaction(LONG, lock=LOCK_ORDERS, patience=ORDER_PATIENCE)
        async with self._turn, transaction as connection:
            changes = EntryChanges(connection, self.catalog, checked or {})
            yield changes
        self.call_router.forget_places()
        self.publisher.dispatch(changes.dispatch)
        await self.publisher.head_start()
        for pool in changes.unsettled:
            # Upkeep would do it too, a tick later.
            with suppress(Unavailable):
                term = self.settings.term
                self.publisher.dispatch(await arranging.arrange(self.writes, pool, term))
        if changes.subscribed:
            # So that an event published after our reply arrives. Upkeep makes good a failure.
            with suppress(Unavailable):
                await self.duties.router.bind()

    async def services(self, *, all: bool = False) -> list[Service]:
        return await self._services(await fleet.census(self.reads), all=all)

    async def overview(self) -> tuple[Overview, list[Service]]:
        """With the services that it sums up."""
        census = await fleet.census(self.reads)
        services = await self._services(census, all=False)
        seen = self.broker.troubles(), self.broker.incidents()
        return await fleet.overview(self.reads, census, services, *seen), services

    async def _services(self, census: list[fleet.Count], *, all: bool) -> list[Service]:
        found = await fleet.services(self.reads, census, all=all)
        await self._cover.complete(found, census, broker=not self.broker.troubles())
        return found

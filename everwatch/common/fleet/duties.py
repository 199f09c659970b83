"""The connections and shared duties that every manager and service has."""

from collections.abc import Sequence
from functools import partial

from everwatch.common.fleet.inbox_router import InboxRouter
from everwatch.common.fleet.installation import Installation
from everwatch.common.fleet.outbox import Relay
from everwatch.common.fleet.start_queues import StartQueues
from everwatch.common.fleet.upkeep import Upkeep
from everwatch.common.fleet.watcher import Looked, Watcher
from everwatch.common.postgres import backlogs
from everwatch.common.postgres.database import Database, columns, statements
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.loops import repeat, together

SQL = statements(__file__)


class Duties:
    """Start it once the schema is in place."""

    def __init__(
        self,
        installation: Installation,
        databases: Sequence[Database],
        me: int | None = None,
        looked: Looked = lambda live, dying: None,
    ) -> None:
        self.installation, settings = installation, installation.settings
        self.database = database = databases[0]
        self.publisher = Publisher(installation)
        self.relay = Relay(database, self.publisher)
        self.router = InboxRouter(installation, self.publisher)
        self.watcher = Watcher(installation, databases, self.publisher, me, looked)
        self.start_queues = StartQueues(installation, self.watcher.proofs)
        self._measure, self._tick = partial(backlogs.measure, settings, database), settings.tick
        self._upkeep = Upkeep(
            installation, self.publisher, self.relay, self.router, self.watcher, self.start_queues
        )

    async def run(self) -> None:
        parts = self.publisher, self.relay, self.router.link, self.watcher, self._upkeep
        count = repeat("counting refusals", self._store_refusals, self._tick)
        measure = repeat("measuring inboxes", self._measure, self._tick)
        await together(*(part.run() for part in parts), count, measure)

    async def _store_refusals(self) -> None:
        if counts := self.publisher.refusals.unstored.copy():
            await self.database.fetch(SQL["count_refusals"], *columns(sorted(counts.items()), 2))
            self.publisher.refusals.unstored -= counts

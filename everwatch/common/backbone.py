"""The connections and shared duties that every manager and service has."""

import asyncio
from collections.abc import Sequence
from functools import partial

from everwatch.common.backlogs import Backlogs
from everwatch.common.broker import Link
from everwatch.common.burial import Sexton
from everwatch.common.database import Database
from everwatch.common.installation import Installation
from everwatch.common.loops import repeat
from everwatch.common.outbox import Relay
from everwatch.common.publisher import Publisher
from everwatch.common.router import Router
from everwatch.common.upkeep import Upkeep


class Backbone:
    """Start it once the schema is in place. `probe` is the link over which burial looks."""

    def __init__(
        self, installation: Installation, databases: Sequence[Database], probe: Link
    ) -> None:
        self.installation, settings = installation, installation.settings
        self.database = database = databases[0]
        self.publisher = Publisher(installation)
        self.relay = Relay(database, self.publisher)
        self.router = Router(installation, database, self.publisher)
        self.sexton = Sexton(settings, databases, self.publisher, probe)
        self._backlogs, self._tick = Backlogs(settings, database), settings.tick
        self._upkeep = Upkeep(settings, database, self.publisher, self.relay, self.router)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for part in (self.publisher, self.relay, self.router.link, self.sexton, self._upkeep):
                tasks.create_task(part.run())
            count = partial(self.publisher.refusals.store, self.database)
            tasks.create_task(repeat("counting refusals", count, self._tick))
            tasks.create_task(repeat("measuring inboxes", self._backlogs.measure, self._tick))

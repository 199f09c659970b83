"""Measures inboxes against their limit, and tells of the events that full ones have missed.

A running count would make every sender and reader of an inbox queue for one row. So one process
at a time measures instead, and an inbox may pass its limit by what arrives meanwhile.
"""

import logging
import time

from everwatch.common.postgres.database import LONG, Connection, Database, statements
from everwatch.common.settings import Settings

SQL = statements(__file__)

# The pause after a measurement, as a multiple of the time that it took.
REST = 20
MOST_NAMED = 10


class Backlogs:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    async def measure(self) -> None:
        """Does nothing unless it is due."""
        settings = self._settings
        if not await self._database.fetch(SQL["turn"], 4 * settings.term):
            return
        began = time.monotonic()
        async with self._database.connection(LONG) as connection:
            locked = await connection.fetchval(SQL["locked"])
            limits = settings.inbox_max_events, int(settings.inbox_max_size)
            await connection.execute(SQL["measure"], *limits, locked)
            await _count_misses(connection, locked)
            await connection.execute(SQL["free_bodies"])
            rest = max(settings.tick, REST * (time.monotonic() - began))
            await connection.execute(SQL["rest"], rest)


async def _count_misses(connection: Connection, locked: list[int]) -> None:
    for name, missed in (await connection.fetch(SQL["count_misses"], locked))[:MOST_NAMED]:
        logging.getLogger("everwatch").warning(
            "the inbox of %s is full and takes no events; it has missed %d", name, missed
        )

"""Measures inboxes against their limit, and tells of the events that full ones have missed.

A running count would make every sender and reader of an inbox queue for one row. So one process
at a time measures instead, and an inbox may pass its limit by what arrives meanwhile.
"""

import logging
import time

from everwatch.common.postgres.database import LONG, Database, statements
from everwatch.common.settings import Settings

SQL = statements(__file__)

# The pause after a measurement, as a multiple of the time that it took.
REST = 20
MOST_NAMED = 10


async def measure(settings: Settings, database: Database) -> None:
    """Does nothing unless it is due."""
    if not await database.fetch(SQL["turn"], 4 * settings.term):
        return
    began, limits = time.monotonic(), (settings.inbox_max_events, int(settings.inbox_max_size))
    async with database.connection(LONG) as connection:
        locked = await connection.fetchval(SQL["locked"])
        await connection.execute(SQL["measure"], *limits, locked)
        for name, missed in (await connection.fetch(SQL["count_misses"], locked))[:MOST_NAMED]:
            logging.getLogger("everwatch").warning(
                "the inbox of %s is full and takes no events; it has missed %d", name, missed
            )
        await connection.execute(SQL["free_bodies"])
        await connection.execute(SQL["rest"], max(settings.tick, REST * (time.monotonic() - began)))

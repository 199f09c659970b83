"""Deletes what has outlived its retention, in batches that hold no lock for long."""

import asyncio
from functools import partial
from typing import NoReturn

from everwatch.common.postgres import observers
from everwatch.common.postgres.database import Database, statements
from everwatch.common.settings import Settings
from everwatch.common.util.loops import Bell, repeat
from everwatch.manager.core.manager import Manager

SQL = statements(__file__)

BATCH = 5000
OBSERVERS = 500
_OF_AN_OBSERVER = ("items", "state", "inbox", "backlogs", "logs", "beats", "history")
# Each has its own condition on $1 seconds, or else `old`. Steps go before their rollouts.
_AGED = ("history", "oversized", "services", "idempotency", "activity", "rollout_steps", "rollouts")


async def run(manager: Manager) -> NoReturn:
    settings, bell = manager.settings, Bell()
    every = max(settings.tick, min(settings.retention / 10, settings.inbox_retention / 10, 3600))
    # Once soon after the start too, or a manager that is restarted often would never get to it.
    asyncio.get_running_loop().call_later(60, bell.ring)
    await repeat("retention", partial(sweep, manager.reads, settings), every, bell)


async def sweep(database: Database, settings: Settings) -> None:
    """Several managers may do this at once."""
    while (await database.fetch(SQL["unsubscribe"], BATCH))[0][0] == BATCH:
        pass
    while found := await database.fetch(SQL["expired"], settings.retention, OBSERVERS):
        ids = [id for (id,) in found]
        for table in _OF_AN_OBSERVER:
            await _delete(database, table, "observer = ANY($1::bigint[])", ids)
        await database.fetch(observers.SQL["purge"], ids)
    for table in _AGED:
        await _delete(database, table, SQL.get(table, SQL["old"]), settings.retention)
    await _delete(database, "inbox", SQL["inbox"], settings.inbox_retention)
    await database.fetch(SQL["kinds"])


async def _delete(database: Database, table: str, where: str, argument: object) -> None:
    statement = SQL["delete"].format(table=table, where=where)
    while (await database.fetch(statement, argument, BATCH))[0][0] == BATCH:
        pass

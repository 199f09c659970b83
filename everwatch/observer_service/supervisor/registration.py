"""Enters a service into the fleet under a fresh id."""

import asyncio
import json
import logging
import os
import socket
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from everwatch.common.fleet.duties import Duties
from everwatch.common.fleet.installation import Installation
from everwatch.common.model.spec import KindInfo
from everwatch.common.postgres import inboxes, offers
from everwatch.common.postgres.database import Database, statements
from everwatch.common.settings import ServiceSettings
from everwatch.common.util.errors import EverwatchError, Unavailable
from everwatch.common.util.keyring import Keyring
from everwatch.common.util.loops import persist

SQL = statements(__file__)
log = logging.getLogger("everwatch")


class ThisService(NamedTuple):
    """What each part of a session needs to act as this service."""

    settings: ServiceSettings
    me: int
    duties: Duties


async def register(
    settings: ServiceSettings,
    installation: Installation,
    kinds: Mapping[str, KindInfo],
    capacity: int,
    previous: int | None,
) -> int:
    """Waits for the burial of a dead holder of the name, and refuses to displace a live one."""
    database = installation.database
    enter = partial(_enter, settings, database, kinds, capacity, previous)
    if (me := await persist("registering", enter, only=Unavailable)) is not None:
        return me
    # No manager or other service need be up to do the burying.
    watcher = Duties(installation, [database]).watcher
    watching = asyncio.create_task(watcher.run())
    log.info("waiting to see whether the service that is called %s is dead", settings.name)
    try:
        renewals = set()
        holder = partial(database.fetch, SQL["holder"], settings.name)
        while (me := await persist("registering", enter, only=Unavailable)) is None:
            for count, host, pid in await persist("registering", holder, only=Unavailable):
                renewals.add(count)
                if len(renewals) > 2:
                    raise EverwatchError(
                        f"a live service is already called {settings.name} (process {pid} on "
                        f"{host}); stop it, or choose another --name"
                    )
            watcher.watch()
            await asyncio.sleep(settings.tick / 5)
        return me
    finally:
        watching.cancel()
        await asyncio.wait([watching])
        database.mark(None)


async def _enter(
    settings: ServiceSettings,
    database: Database,
    kinds: Mapping[str, KindInfo],
    capacity: int,
    previous: int | None,
) -> int | None:
    who = (settings.name, settings.pool, settings.version, socket.gethostname(), os.getpid())
    infos = [info.model_dump_json() for info in kinds.values()]
    abilities = Keyring(settings.encryption_keys).ids, *offers.record(infos)
    async with database.transaction() as connection:
        me: int | None = await connection.fetchval(
            SQL["register"], *who, capacity, list(kinds), settings.term, previous, *abilities
        )
        if me is not None:
            changed = await connection.fetch(SQL["kinds"], settings.pool, me, list(kinds), infos)
            secret = [
                (name, settings.pool, json.dumps(schema, sort_keys=True))
                for name, info in kinds.items()
                for schema in info.secret_schemas
            ]
            await connection.executemany(SQL["secret_schema"], secret)
            if changed:
                await inboxes.subscribe(connection, [id for (id,) in changed])
    return me

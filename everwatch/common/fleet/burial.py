"""Ends a service's row, and frees its observers. The `watcher` says when."""

import logging
import random

from everwatch.common.model import lifecycle, placement
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.placement import Member
from everwatch.common.postgres import observers, offers
from everwatch.common.postgres.database import LONG, Connection, Database, statements
from everwatch.common.util.loops import chunks

SQL = statements(__file__)
log = logging.getLogger("everwatch")


async def bury(
    database: Database, term: float, service: int, renewals: int, *, late: bool
) -> Dispatch | None:
    """In one transaction. None if it was buried already, or has renewed its lease after all.

    A locked row keeps its dead owner, so that nobody can claim it, until `free_rows` gets it.
    """
    async with database.transaction(LONG) as connection:
        if not (ended := await connection.fetchrow(SQL["end"], service, renewals, None, "dead")):
            return None
        heirs = await members(connection, ended["pool"]) if late else None
        count, dispatch = await _free(connection, term, service, heirs)
    log.warning("buried service %s; %d observers move", ended["name"], count)
    return dispatch


async def resign(
    database: Database, term: float, service: int, name: str, status: str = "dead"
) -> Dispatch:
    """A service ends itself, once its runners are gone."""
    async with database.transaction(LONG) as connection:
        if not await connection.fetchrow(SQL["end"], service, None, name, status):
            return Dispatch()
        return (await _free(connection, term, service))[1]


async def members(source: Connection | Database, pool: str) -> list[Member]:
    return [
        Member(id, name, pool, await offers.of(source, id, code), *rest)
        for id, name, _, code, *rest in await source.fetch(SQL["members"], pool)
    ]


async def oldest(database: Database) -> int | None:
    """The live service that registered first."""
    return (await database.fetch(SQL["oldest"]))[0][0]  # type: ignore[no-any-return]


async def unfinished(database: Database) -> list[int]:
    """The ended services that still own rows."""
    return [id for (id,) in await database.fetch(SQL["unfinished"])]


async def free_rows(database: Database, term: float, service: int) -> Dispatch:
    """Free what a service that has already ended still owns."""
    async with database.transaction(LONG) as connection:
        return (await _free(connection, term, service))[1]


async def _free(
    connection: Connection, term: float, service: int, heirs: list[Member] | None = None
) -> tuple[int, Dispatch]:
    """`heirs` if it may only be silent: the broker then leaves it its messages, and sends more."""
    dispatch, rng = Dispatch(), random.Random()
    died_at, now = (await connection.fetch(SQL["times"], service))[0]
    owned = await observers.lock(connection, "owner = $1", service)
    needs = await offers.needs(connection, [row.id for row in owned], heirs) if heirs else {}
    for chunk in chunks(owned, observers.CHUNK):
        changes = [(row, lifecycle.bury(row, died_at, now, term, rng)) for row in chunk]
        for row in () if heirs is None else chunk:
            row.ticket = None
            if heirs and row.status == "created" and row.pool == heirs[0].pool and not row.directed:
                row.target = placement.assign(heirs, needs[row.id])
        dispatch.tickets += (await observers.store(connection, changes)).tickets
    return len(owned), dispatch

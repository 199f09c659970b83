"""Directs the observers of groups and the copies of pairs, and gives each pair's copy its turn.

Only this sets their `target`, one process at a time, and a claim takes them only by it. So no
race can put more on a service than `max_per_service`. Whoever has just made work for it runs it,
and upkeep does for what is left.
"""

from everwatch.common.fleet import burial
from everwatch.common.model import lifecycle, spreading, turns
from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.postgres import observers, offers
from everwatch.common.postgres.database import (
    LOCK_ARRANGING,
    Connection,
    Database,
    columns,
    statements,
)

SQL = statements(__file__)


async def arrange(
    database: Database, pool: str, term: float, leaving: int | None = None
) -> Dispatch:
    """`leaving` is a service whose row may not say so yet."""
    async with database.transaction(lock=LOCK_ARRANGING) as connection:
        dispatch, _ = await _direct(connection, pool, leaving)
        await _take_turns(connection, pool, term, dispatch)
    return dispatch


async def rebalance(
    database: Database, pool: str, *, dry_run: bool
) -> tuple[Dispatch, list[tuple[int, int, int]]]:
    """Also returns the (observer, from, to) of each move."""
    async with database.transaction(lock=LOCK_ARRANGING) as connection:
        return await _direct(connection, pool, None, even=True, dry_run=dry_run)


async def _direct(
    connection: Connection,
    pool: str,
    leaving: int | None,
    *,
    even: bool = False,
    dry_run: bool = False,
) -> tuple[Dispatch, list[tuple[int, int, int]]]:
    draining = {id for (id,) in await connection.fetch(SQL["draining"], pool, leaving)}
    rows = await connection.fetch(SQL["seats"], pool, draining, even)
    if not rows:
        return Dispatch(), []
    members = [m for m in await burial.members(connection, pool) if m.id not in draining]
    needs = await offers.needs(connection, [row["id"] for row in rows], members)
    seats = {id: spreading.Seat(id, needs[id], *rest) for _, id, *rest in rows}
    found = spreading.arrange(list(seats.values()), members, draining, even)
    moves = [(id, at, to) for id, to in found.targets.items() if to and (at := seats[id].owner)]
    if dry_run:
        return Dispatch(), moves
    changed = [
        (
            id,
            seats[id].owner,
            seats[id].most,
            found.targets.get(id),
            new_ticket(),
            id in found.crowded,
        )
        for row in rows
        if (id := row["id"]) in found.targets or row["crowded"] != (id in found.crowded)
    ]
    stored = (
        await connection.fetch(observers.SQL["direct"], *columns(changed, 6)) if changed else []
    )
    tickets = [Ticket(id, number, pool, to) for id, number, to, issued in stored if issued]
    return Dispatch(tickets, renew=bool(moves)), moves


async def _take_turns(connection: Connection, pool: str, term: float, dispatch: Dispatch) -> None:
    """Let go the copies whose turn has come."""
    copies = [turns.Copy(*row) for row in await connection.fetch(SQL["turns"], pool)]
    if not (due := turns.due(copies, term)):
        return
    rows, _ = await observers.lock_free(connection, due)
    released = await connection.fetch(observers.SQL["take_turn"], [row.id for row in rows])
    owed = {id for id, owed in released if owed}
    changes = [(row, event) for row in rows if row.id in owed and (event := lifecycle.pay(row))]
    stored = await observers.store(connection, changes)
    dispatch.tickets += stored.tickets
    dispatch.ends += stored.ends
    dispatch.renew |= any(row.target is not None for row in rows)

"""Every write to `observers`: lock rows, let the lifecycle decide, store what changed.

The writes that decide in SQL alone, such as the claim and the fence, are taken from `SQL` here.
"""

import re
from collections.abc import Iterable, Sequence
from operator import attrgetter

import asyncpg

from everwatch.common.model import lifecycle
from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.model.lifecycle import Row
from everwatch.common.postgres import succession
from everwatch.common.postgres.database import Connection, columns, patient, statements
from everwatch.common.util.errors import RowLocked
from everwatch.common.util.loops import chunks

_SQL = statements(__file__)
# The pieces that several share. `free` is row `u.id`, locked, unless someone else holds it.
SQL = {n: re.sub(r"\{(claimed|free)\}", lambda m: _SQL[m[1]], text) for n, text in _SQL.items()}

# Rows a statement: few enough that encoding them does not hold up the loop.
CHUNK = 2500
HISTORY_LIMIT = 200
ORDER_PATIENCE = 2.0

_stored = attrgetter(
    "status", "reason", "wanted", "generation", "ordered", "owner", "service", "target", "seq",
    "attempt", "due_at", "burials", "isolated", "rerun", "ending", "ending_reason", "failing",
)  # fmt: skip


async def lock(connection: Connection, where: str, *arguments: object) -> list[Row]:
    """The rows that a condition of ours selects, but for those that someone else holds."""
    statement = f"{SQL['columns']} WHERE {where} ORDER BY id FOR UPDATE SKIP LOCKED"
    return [Row(*record) for record in await connection.fetch(statement, *arguments)]


async def lock_free(
    connection: Connection, ids: Iterable[int], patience: float = 0.0
) -> tuple[list[Row], set[int]]:
    """The rows that can be had, in id order, and the ids of those that someone else holds."""
    found, rest = [], set(ids)
    for chunk in chunks(sorted(rest), CHUNK):
        found += await lock(connection, "id = ANY($1::bigint[])", chunk)
    if len(found) == len(rest):
        return found, set()
    rest -= {row.id for row in found}
    if not patience:
        return found, {id for id, _ in await connection.fetch(SQL["names"], rest)}
    await _wait_for(connection, rest, patience)
    late, rest = await lock_free(connection, rest)
    return sorted(found + late, key=attrgetter("id")), rest


async def _wait_for(connection: Connection, ids: set[int], patience: float) -> None:
    """Queue for the locks, which polling might never get from an observer that always commits."""
    before = await connection.fetchval("SHOW lock_timeout")
    await connection.execute(f"SAVEPOINT wait; {patient(patience)}")
    try:
        await connection.execute(SQL["wait"], ids)
    except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
        await connection.execute("ROLLBACK TO wait; RELEASE wait")
    else:
        await connection.execute(f"RELEASE wait; SET LOCAL lock_timeout = '{before}'")


async def lock_ids(connection: Connection, ids: Iterable[int]) -> list[Row]:
    """All the rows or none, for an order. Other orders wait behind it, so it does not wait long."""
    found, locked = await lock_free(connection, ids, ORDER_PATIENCE)
    if locked:
        name = (await connection.fetch(SQL["names"], [min(locked)]))[0]["name"]
        who = f"{name!r}" + (f" and {len(locked) - 1:,} more" if len(locked) > 1 else "")
        raise RowLocked(f"another database client has locked the row of {who}; try again")
    return found


async def store(connection: Connection, changes: Sequence[tuple[Row, str]]) -> Dispatch:
    """Write rows with their events, one change a row. Send the result after the commit."""
    dispatch = Dispatch()
    for chunk in chunks(changes, CHUNK):
        for row, _ in chunk:
            if lifecycle.needs_ticket(row):
                row.ticket = new_ticket()
                dispatch.tickets.append(Ticket(row.id, row.ticket, row.pool, row.target))
            elif row.ordered:
                dispatch.ends.append((row.id, row.epoch))
        if long := await connection.fetch(SQL["store"], *_arrays(chunk), HISTORY_LIMIT):
            await connection.execute(SQL["trim"], *columns(long, 2), HISTORY_LIMIT)
        if gone := [row.id for row, _ in chunk if row.replaced and row.status == "deleted"]:
            dispatch.tickets += await succession.hand_over(connection, gone)
    return dispatch


def _arrays(changes: Sequence[tuple[Row, str]]) -> list[Sequence[object]]:
    """Most rows of a batch end up alike, so their values are sent once, with a range of ids."""
    alike: dict[tuple[object, ...], list[Row]] = {}
    for row, event in changes:
        alike.setdefault((event, *_stored(row)), []).append(row)
    rows: list[Row] = []
    ranges = []
    for values, some in alike.items():
        ranges.append((len(rows) + 1, len(rows) + len(some), *values))
        rows += some
    return [[row.id for row in rows], [row.ticket for row in rows], *columns(ranges, 20)]

"""Lock observers' rows, let the lifecycle decide, store what changed."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from everwatch.common import lifecycle, succession
from everwatch.common.database import Connection, columns, statements
from everwatch.common.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.lifecycle import Row
from everwatch.common.loops import chunks

SQL = statements(__file__)

# Rows a statement: few enough that encoding them does not hold up the loop.
CHUNK = 2500
HISTORY_LIMIT = 200

_stored = attrgetter(
    "status", "reason", "wanted", "generation", "ordered", "owner", "service", "target", "seq",
    "ticket", "attempt", "due_at", "burials", "isolated", "rerun", "ending", "ending_reason",
)  # fmt: skip


async def lock(connection: Connection, where: str, *arguments: object) -> list[Row]:
    """The rows that a condition of ours selects. Everyone locks in id order, against deadlock."""
    statement = f"{SQL['columns']} WHERE {where} ORDER BY id FOR UPDATE"
    return [Row(*record) for record in await connection.fetch(statement, *arguments)]


async def lock_ids(connection: Connection, ids: Iterable[int]) -> list[Row]:
    found = []
    for chunk in chunks(sorted(ids), CHUNK):
        found += await lock(connection, "id = ANY($1::bigint[])", chunk)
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
        values = columns(((row.id, event, *_stored(row)) for row, event in chunk), 19)
        if long := await connection.fetch(SQL["store"], *values, HISTORY_LIMIT):
            await connection.execute(SQL["trim"], *columns(long, 2), HISTORY_LIMIT)
        if gone := [row.id for row, _ in chunk if row.replaced and row.status == "deleted"]:
            dispatch.tickets += await succession.hand_over(connection, gone)
    return dispatch

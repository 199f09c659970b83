"""Passes a name from an observer that is still stopping to a new one.

The old row gives up the name at once (its `grave` is -1 until it is deleted). The new row `follows`
it: it takes orders like any other, but gets no ticket until the old copy has gone.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from everwatch.common.model import lifecycle
from everwatch.common.model.dispatch import Ticket, new_ticket
from everwatch.common.model.events import FAILED_DEADLINE
from everwatch.common.postgres.database import Connection, columns, statements

# They write to `observers`, so they are with its other writes. That module imports this one.
SQL = statements(str(Path(__file__).with_name("observers.py")))


async def replace(connection: Connection, ids: Sequence[int]) -> dict[str, int]:
    """Free the names of these stopped, locked rows. Returns by name those that have yet to end."""
    return dict(map(tuple, await connection.fetch(SQL["replace"], ids))) if ids else {}


async def restore(connection: Connection, heirs: Mapping[int, int]) -> None:
    """Give each new observer the state of a stopped one, as soon as that can commit no more.

    Parked deadlines are tried afresh, since the inbox that shows them may stay behind.
    """
    if heirs:
        await connection.execute(SQL["restore"], *columns(heirs.items(), 2), FAILED_DEADLINE)


async def hand_over(connection: Connection, gone: Sequence[int] | None = None) -> list[Ticket]:
    """Let go those that follow these deleted rows, or any deleted row.

    The caller's locks are already out of id order, so a row in use is skipped and left to upkeep.
    """
    free = await connection.fetch(SQL["followers"], gone)
    ids, numbers = [id for id, _, _ in free], [new_ticket() for _ in free]
    started = await connection.fetch(SQL["let_go"], ids, numbers, lifecycle.WAITING)
    await restore(connection, {id: follows for id, follows, inherits in free if inherits})
    return [Ticket(id, number, pool) for id, number, pool in started if number is not None]

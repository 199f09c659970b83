"""Flows' deadlines whose handlers raise.

The observer counts the failures in a state key. A parked deadline also has an inbox row, which is
never delivered: it is there to be listed, counted and replayed like any parked event.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from everwatch.common.model.events import DEADLINE_ERROR_LENGTH, FAILED_DEADLINE, PARK_AFTER
from everwatch.common.postgres.database import Connection, columns, statements
from everwatch.common.util.masking import storable

SQL = statements(__file__)


class _Failures(Struct):
    failures: int
    error: str


def _parked_for(value: bytes | None) -> str | None:
    """The error that parked it, if one has. Users can write any value to any key."""
    with suppress(msgspec.DecodeError, RecursionError):
        told = msgspec.json.decode(value or b"", type=_Failures)
        if told.failures >= PARK_AFTER:
            return storable(told.error, DEADLINE_ERROR_LENGTH)
    return None


async def show(connection: Connection, changes: Mapping[tuple[int, str], bytes | None]) -> None:
    """Make the inboxes match these changes of state, given by observer and key."""
    found = [
        (id, key, value, _parked_for(value))
        for (id, key), value in changes.items()
        if key.startswith(FAILED_DEADLINE)
    ]
    if found:
        await connection.execute(SQL["show"], *columns(found, 4), PARK_AFTER)


async def replay(connection: Connection, observer: int, ids: Sequence[str] | None) -> int:
    """Forget the failures of parked deadlines, so that the next copy fires them."""
    count: int = await connection.fetchval(SQL["replay"], observer, ids, FAILED_DEADLINE)
    return count

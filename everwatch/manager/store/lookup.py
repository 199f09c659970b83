"""Finds observers by name, id or selector, in chunks."""

from collections.abc import Sequence

from everwatch.common.postgres.database import Connection
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.util.loops import chunks
from everwatch.manager.planning.plan import Stored
from everwatch.manager.problems import Refusal, some
from everwatch.manager.store import selectors
from everwatch.manager.store.selectors import Selector

SQL = selectors.statements(__file__)


def unknown(names: Sequence[str]) -> Refusal:
    return Refusal(404, f"no observer is named {some(names)}; see `everwatch list --all`")


async def stored(connection: Connection, names: Sequence[str]) -> dict[str, Stored]:
    """The holder of each name, or else an earlier one that is still stopping."""
    found: dict[str, Stored] = {}
    for chunk in chunks(names, CHUNK):
        found |= {row[0]: Stored(*row) for row in await connection.fetch(SQL["stored"], chunk)}
    return found


async def holders(connection: Connection, names: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """The id of each name's last holder, and whether that is deleted."""
    found = {}
    for chunk in chunks(names, CHUNK):
        for name, id, deleted in await connection.fetch(SQL["holders"], chunk):
            found[name] = id, deleted
    return found


async def one(connection: Connection, name: str) -> int:
    if found := await holders(connection, [name]):
        return found[name][0]
    raise unknown([name])


async def selected(connection: Connection, selector: Selector) -> list[tuple[str, int, bool]]:
    """Name and id of each that is not deleted, and whether it is being stopped."""
    return await connection.fetch(SQL["selected"], *selector)  # type: ignore[return-value]

"""Finds observers by name, id or selector, in chunks."""

import re
from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from sqlalchemy import case, func, select

from everwatch.common.model import lifecycle
from everwatch.common.model.items import STANDBY
from everwatch.common.postgres.database import Connection
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.postgres.tables import items, observers
from everwatch.common.util.loops import chunks
from everwatch.manager.planning.dealing import group_of
from everwatch.manager.planning.plan import Stored
from everwatch.manager.store import kin, selectors
from everwatch.manager.store.queries import Query, among
from everwatch.manager.store.selectors import Selector
from everwatch.manager.util.problems import Rejection, some

o = observers.c
ACTIVE = (o.wanted == "run") & o.status.in_(lifecycle.ACTIVE)
SELECTED = selectors.matching(o.labels)
# The row of an entry, and not one of its others.
OWN = o.head.is_(None) & ~o.standby
_items = select(items.c.item).where(items.c.head == o.id).order_by(items.c.item).scalar_subquery()
ITEMS = case((o.per_observer.is_not(None), func.array(_items)))

_named, _ended = among(o.name, "names"), o.status.in_(["failed", "completed"])
_derived = {
    "stopping": o.wanted == "stop",
    "items": ITEMS,
    "active": ACTIVE | ((o.status == "group") & (o.wanted == "run")),
    "paused": o.wanted == "pause",
    "ending": case((_ended, o.status), else_=o.ending),
    "ending_reason": case((_ended, o.reason), else_=o.ending_reason),
}
_stored = select(*(_derived[n] if n in _derived else o[n] for n in Stored.__struct_fields__))
# One that has been replaced comes before its follower, and the last holder of a name comes last.
_STORED = Query(_stored.where(_named, o.grave < 1).order_by(o.grave))
_HOLDERS = Query(select(o.name, o.id, o.grave > 0).where(_named).order_by(o.grave == 0, o.grave))
_chosen = select(o.name, o.id, _derived["stopping"]).where(o.grave == 0, OWN, SELECTED)
_at_rest = _derived["stopping"], _derived["paused"], o.ending.is_not(None) | _ended
_BY_IDS = Query(select(o.id, o.name, *_at_rest).where(among(o.id, "ids")).order_by(o.name))
# No name begins so.
_ID = re.compile("@([0-9]{1,18})")
_SELECTED = Query(_chosen.order_by(o.name))


def unknown(names: Sequence[str]) -> Rejection:
    return Rejection(404, f"no observer is named {some(names)}; see `everwatch list --all`")


async def stored(connection: Connection, names: Sequence[str]) -> dict[str, Stored]:
    """The holder of each name, or else an earlier one that is still stopping."""
    found: dict[str, Stored] = {}
    for chunk in chunks(names, CHUNK):
        found |= {row["name"]: Stored(*row) for row in await _STORED.fetch(connection, names=chunk)}
    return found


async def holders(connection: Connection, names: Sequence[str]) -> dict[str, tuple[int, bool]]:
    """The id of each name's last holder, and whether that is deleted."""
    found = {}
    for chunk in chunks(names, CHUNK):
        for name, id, deleted in await _HOLDERS.fetch(connection, names=chunk):
            found[name] = id, deleted
    return found


class Brief(NamedTuple):
    id: int
    name: str
    stopping: bool
    paused: bool
    ended: bool


async def by_ids(connection: Connection, ids: Sequence[int]) -> list[Brief]:
    """Deleted ones too."""
    found: list[Brief] = []
    for chunk in chunks(ids, CHUNK):
        found += starmap(Brief, await _BY_IDS.fetch(connection, ids=chunk))
    if lacking := set(ids).difference(each.id for each in found):
        raise Rejection(404, f"no observer has the id {min(lacking)}; see `everwatch list --all`")
    return found


def id_in(name: str) -> int | None:
    return int(match[1]) if (match := _ID.fullmatch(name)) else None


async def one(connection: Connection, name: str) -> int:
    """The last holder of a name, or the very observer that `@ID` stands for."""
    if (id := id_in(name)) is not None:
        return (await by_ids(connection, [id]))[0].id
    if found := await holders(connection, [name]):
        return found[name][0]
    raise unknown([name])


async def no_group(connection: Connection, name: str) -> int:
    """For what only an observer that runs has."""
    id = await one(connection, name)
    if any(row["per_observer"] for row in await kin.ROW.fetch(connection, id=id)):
        listed = f"`everwatch list --group {name}`"
        raise Rejection(409, f"{name!r} is a group; ask for one of its observers, from {listed}")
    return id


async def check_whole(
    connection: Connection, found: Mapping[str, int], verb: str, fix: str
) -> None:
    """Refuse the parts of an entry, which go only with their items or with that entry."""
    if ids := [id for name, id in found.items() if group_of(name) or name.endswith(STANDBY)]:
        parts = [name for (name,) in await kin.PARTS.fetch(connection, ids=ids)]
        if parts:
            raise Rejection(
                409, f"cannot {verb} {some(parts)} alone: it is part of an entry; {fix}"
            )


async def selected(connection: Connection, selector: Selector) -> list[tuple[str, int, bool]]:
    """Name and id of each that is not deleted, and whether it is being stopped."""
    return await _SELECTED.fetch(connection, **selector._asdict())  # type: ignore[return-value]

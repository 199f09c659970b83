"""Whether new observers fit. Counting a pool is slow, so `pools.demand` bounds it from above."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from sqlalchemy import func, select

from everwatch.common.postgres import tables as t
from everwatch.common.postgres.database import Connection, statements
from everwatch.common.util.errors import nearest
from everwatch.manager.planning.drafts import Draft
from everwatch.manager.planning.plan import PlanStep
from everwatch.manager.store import fleet, lookup
from everwatch.manager.store.queries import Query, count, given
from everwatch.manager.util.problems import Rejection

SQL = statements(__file__)
_OR_WAIT = "or pass --allow-pending to let it wait"

s = t.services.c
_demand = select(t.pools.c.demand).where(t.pools.c.name == s.pool).scalar_subquery()
_offer = select(s.capacity, s.kinds, func.coalesce(_demand, 0).label("demand"))
_OFFER = Query(_offer.where(fleet.IS_LIVE, given(s.pool), ~s.draining))
_TAKEN = Query(select(count).where(given(t.observers.c.pool), lookup.ACTIVE))


@dataclass
class Need:
    added: int = 0
    freed: int = 0
    kinds: set[str] = field(default_factory=set)


def slots(entry: Draft, before: Draft | None = None) -> int:
    """The fewest that it can run in."""
    items = before.items if before and entry.items is None else entry.items
    observers = math.ceil(len(items or ()) / entry.per_observer) if entry.per_observer else 1
    return observers * (2 if entry.standby else 1)


def needs(steps: Iterable[PlanStep]) -> dict[str, Need]:
    """By pool, the slots that these steps take and give up. A move to another pool does both."""
    found: dict[str, Need] = {}

    def need(pool: str) -> Need:
        return found.get(pool) or found.setdefault(pool, Need())

    for step in steps:
        before, entry = step.before, step.entry
        moves = before is not None and before.active and before.pool != entry.pool
        if before is not None and before.active and not moves and step.action == "update":
            need(entry.pool).added += max(0, slots(entry, before) - slots(before))
        if before is None or moves:
            need(entry.pool).added += slots(entry, before)
            need(entry.pool).kinds.add(entry.kind)
        if before is not None and before.active and (moves or step.action == "prune"):
            need(before.pool).freed += slots(before)
    return {pool: each for pool, each in found.items() if each.added}


async def check(connection: Connection, steps: Iterable[PlanStep], *, locked: bool = True) -> None:
    """Refuse steps that do not fit. Only a holder of the orders' lock may lower the bound."""
    for pool, need in needs(steps).items():
        services = await _OFFER.fetch(connection, pool=pool)
        if not services:
            hint = nearest(pool, [p for (p,) in await fleet.POOLS.fetch(connection, open=True)])
            others = f" ({hint.removeprefix('; ')})" if hint else ""
            said = f"no room: no service takes work in pool {pool!r}{others}"
            raise Rejection(409, f"{said}; start one, {_OR_WAIT}")
        for kind in need.kinds.difference(*(service["kinds"] for service in services)):
            said = f"no room: no live service of pool {pool!r} has kind {kind!r}"
            raise Rejection(409, f"{said}; start one that imports it, {_OR_WAIT}")
        capacity = sum(service["capacity"] for service in services)
        if services[0]["demand"] + need.added - need.freed <= capacity:
            continue
        [(taken,)] = await _TAKEN.fetch(connection, pool=pool)
        if need.added > need.freed and taken + need.added - need.freed > capacity:
            raise Rejection(
                409,
                f"no room: pool {pool!r} has {capacity:,} slots, {taken - need.freed:,} are taken "
                f"and this needs {need.added:,}; add a service, {_OR_WAIT}",
            )
        if locked:
            await connection.execute(SQL["reset"], pool, taken)

"""The services and pools, as users see them."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, get_args

import msgspec
from sqlalchemy import any_, func, select

from everwatch.common.api import Activity, Kind, Overview, PoolSummary, Service
from everwatch.common.fleet import outbox
from everwatch.common.model.lifecycle import Status
from everwatch.common.postgres import tables as t
from everwatch.common.postgres.database import Database, statements
from everwatch.manager.store.queries import Query, among, count

SQL = statements(__file__)

LIVE = ("alive", "draining", "drained")
_REASONS = {
    "alive": "",
    "draining": "its observers are moving to other services",
    "drained": "it runs nothing, and can be stopped",
    "dead": "it stopped answering, and its observers were freed",
    "stopped": "it shut down",
}

s, o, k = t.services.c, t.observers.c, t.kinds.c
IS_LIVE = s.live_name.is_not(None)
_an_hour_ago = func.now() - timedelta(hours=1)
_later = t.services.alias().c
_newest = s.id.in_(select(func.max(_later.id)).group_by(_later.name))
_SERVICES = Query(
    select(
        *(column for column in s if column.name in Service.model_fields),
        *s["draining", "note"],
        s.witness.is_not(None).label("on_broker"),
        (s.lease_until > func.now()).label("leased"),
        select(count).where(o.owner == s.id).label("running"),
    ).order_by(s.name, s.id),
    recent=IS_LIVE | (_newest & (s.ended_at > _an_hour_ago)),
)
_copies = select(o.pool, count.label("copies"), func.min(o.max_per_service).label("most"))
_limited = _copies.where(o.head.is_not(None), o.owner.is_not(None), o.max_per_service.is_not(None))
# Of each group with a `max_per_service`: how many of its copies run, and that limit.
_LIMITED = Query(_limited.group_by(o.head, o.pool))
_offered = select(count).where(IS_LIVE, s.pool == k.pool, k.name == any_(s.kinds))
_KINDS = Query(select(k.info, k.pool, _offered.scalar_subquery()).order_by(k.name, k.pool))
_unowned = count - func.count(o.owner)
_STATUSES = Query(
    select(o.pool, o.status, count, _unowned)
    .where(o.per_observer.is_(None))
    .group_by(o.pool, o.status)
)
_activity = select(t.activity).where(t.activity.c.minute > _an_hour_ago)
_ACTIVITY = Query(_activity.order_by(*t.activity.primary_key))
POOLS = Query(select(s.pool).distinct().where(IS_LIVE).order_by(s.pool), open=~s.draining)
_placed = select(o.id, o.owner).where(among(o.owner, "owners"))
PLACED = Query(
    _placed.where(o.target.is_(None), ~o.ordered, func.coalesce(o.head, o.twin).is_(None))
)


def _service(row: Any) -> Service:
    status, witnesses, reason = row["status"], [], ""
    if status == "alive":
        if row["draining"]:
            status = "draining" if row["running"] else "drained"
        witnesses = ["postgres"] * row["leased"] + ["broker"] * row["on_broker"]
        reason = row["note"] if row["leased"] else "its lease has lapsed; it may be cut off or dead"
        if not reason and not row["on_broker"]:
            reason = "it has lost RabbitMQ, and takes no work until that is back"
    derived = {"status": status, "reason": reason or _REASONS[status], "witnesses": witnesses}
    return Service.model_validate(dict(row) | derived | {"covered": True})


def _free(service: Service) -> int:
    return max(0, service.capacity - service.running) if service.status == "alive" else 0


async def services(database: Database, *, all: bool = False) -> list[Service]:
    found = [_service(row) for row in await _SERVICES.fetch(database, recent=not all)]
    free: Counter[str] = Counter()
    for service in found:
        free[service.pool] += _free(service)
    # By pool: how many services take work, and how many its groups need.
    alive = Counter(service.pool for service in found if service.status == "alive")
    needed: Counter[str] = Counter()
    for pool, copies, most in await _LIMITED.fetch(database):
        needed[pool] = max(needed[pool], math.ceil(copies / most))
    for service in found:
        others = alive[service.pool] - (service.status == "alive")
        too_few = service.running > 0 and others < needed[service.pool]
        service.covered = service.running <= free[service.pool] - _free(service) and not too_few
        if service.status == "draining" and too_few:
            service.reason = (
                "max_per_service leaves some of its observers nowhere to go; add a service"
            )
        if service.status == "draining" and not free[service.pool]:
            service.reason = "its observers have nowhere to go; add a service to its pool"
    return found


def why_waiting(services: Sequence[Service], pool: str, kind: str, *, broker: bool) -> str | None:
    """What keeps an observer from starting, or None if it should only be a moment."""
    members = [s for s in services if s.pool == pool and s.status in LIVE]
    able = [s for s in members if s.status == "alive" and kind in s.kinds]
    roomy = [s for s in able if _free(s)]
    if not members:
        return f"pool {pool} has no live service; start one"
    if not any(kind in s.kinds for s in members):
        return f"no live service of pool {pool} has kind {kind}; start one that imports it"
    if not able:
        return f"every service of pool {pool} with kind {kind} is draining; start another"
    if not roomy:
        slots = sum(s.capacity for s in able)
        return f"pool {pool} is full, with no room in {slots:,} slots; add a service"
    if not broker:
        return "RabbitMQ is unreachable; it starts once that is back"
    if all(s.reason for s in roomy):
        return f"service {roomy[0].name} has room, but: {roomy[0].reason}"
    return None


async def kinds(database: Database) -> list[Kind]:
    return [
        Kind.model_validate(msgspec.json.decode(info) | {"pool": pool, "services": offered})
        for info, pool, offered in await _KINDS.fetch(database)
    ]


async def overview(database: Database) -> Overview:
    live = [service for service in await services(database) if service.status in LIVE]
    statuses = dict.fromkeys(get_args(Status), 0)
    waiting: Counter[str] = Counter()
    for pool, status, number, unowned in await _STATUSES.fetch(database):
        statuses[status] += number
        if status != "deleted":
            waiting[pool] += unowned if status == "created" else 0
    minutes: dict[datetime, dict[str, int]] = {}
    for minute, event, number in await _ACTIVITY.fetch(database):
        minutes.setdefault(minute, {})[event] = number
    return Overview(
        statuses=statuses,
        pools=[
            _pool(name, [service for service in live if service.pool == name], waiting[name])
            for name in sorted({*waiting, *(service.pool for service in live)})
        ],
        activity=[Activity(minute=minute, counts=counts) for minute, counts in minutes.items()],
        outbox=await outbox.depth(database),
    )


def _pool(name: str, members: Sequence[Service], waiting: int) -> PoolSummary:
    return PoolSummary(
        name=name,
        services=len(members),
        capacity=sum(service.capacity for service in members if service.status == "alive"),
        running=sum(service.running for service in members),
        waiting=waiting,
        survives_loss=bool(members) and all(service.covered for service in members),
    )

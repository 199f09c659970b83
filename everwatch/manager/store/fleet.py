"""The services and pools, as users see them."""

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, get_args

import msgspec
from sqlalchemy import (
    BigInteger,
    Boolean,
    all_,
    any_,
    bindparam,
    case,
    cast,
    column,
    func,
    literal_column,
    select,
    table,
)

from everwatch.common.api import Activity, Incident, Kind, Overview, PoolSummary, Service, Trouble
from everwatch.common.fleet import outbox
from everwatch.common.model.lifecycle import Status
from everwatch.common.postgres import tables as t
from everwatch.common.postgres.database import LEASES, Database, statements
from everwatch.manager.store.queries import Condition, Query, among, count

SQL = statements(__file__)

LIVE = ("alive", "draining", "drained", "in_doubt")
INCIDENTS, INCIDENTS_WITHIN = 20, timedelta(days=1)
_REASONS = {
    "alive": "",
    "draining": "its observers are moving to other services",
    "drained": "it runs nothing, and can be stopped",
    "in_doubt": "it may be dead or cut off; its observers move once that is certain",
    "dead": "it stopped answering, and its observers were freed",
    "stopped": "it shut down",
}

s, o, k = t.services.c, t.observers.c, t.kinds.c
IS_LIVE = s.live_name.is_not(None)
_locks = table("pg_locks", *map(column, ("objid", "classid", "locktype", "database"))).c
_ours = literal_column(
    "(SELECT oid FROM pg_database WHERE datname = current_database())", BigInteger
)
_holders = select(cast(_locks.objid, BigInteger)).where(
    _locks.locktype == "advisory", _locks.classid == LEASES, _locks.database == _ours
)
# Behind a pooler it holds no lock. Otherwise a killed service's goes long before its lease.
_leased = (s.lease_until > func.now()) & (s.locked_in.is_(None) | s.id.in_(_holders))
_proved = (s.proved_at + (s.lease_until - s.renewed_at) > func.now()).is_(True)
_vouched = select(s.id).where(IS_LIVE, _leased | _proved).scalar_subquery()


def in_doubt(owner: Any) -> Condition:
    """Neither server has lately vouched for this service of an observer."""
    return owner.is_not(None) & (owner != all_(func.array(_vouched)))  # type: ignore[no-any-return]


def of_any_row(condition: Callable[[Any], Condition]) -> Condition:
    """It holds of this row, of its twin, or of a row of this group."""
    rows = t.observers.alias().c
    others = select(rows.id).where(condition(rows), rows.grave < 1)
    # In this form `observers_failing` serves it, and Postgres may look up each or read all once.
    in_group = others.where(rows.head == o.id, rows.head.is_not(None)).exists()
    in_twin = others.where(rows.id == o.twin, rows.twin.is_not(None)).exists()
    return condition(o) | (o.per_observer.is_not(None) & in_group) | (o.twin.is_not(None) & in_twin)


FAILING = of_any_row(lambda row: row.failing)
_doubted = select(s.id).where(IS_LIVE, ~(_leased | _proved))
IN_DOUBT = _doubted.exists() & of_any_row(lambda row: in_doubt(row.owner))
_entries = select(o.pool, count).where(o.head.is_(None), ~o.standby, o.grave < 1).group_by(o.pool)
_ENTRIES = Query(_entries, failing=FAILING, in_doubt=IN_DOUBT)
_an_hour_ago = func.now() - timedelta(hours=1)
_later = t.services.alias().c
_newest = s.id.in_(select(func.max(_later.id)).group_by(_later.name))
_running = select(count).where(o.owner == s.id).scalar_subquery()
_SERVICES = Query(
    select(
        *(column for column in s if column.name in Service.model_fields),
        *s["draining", "note"],
        s.witness.is_not(None).label("on_broker"),
        _leased.label("leased"),
        _proved.label("proved"),
        case((bindparam("count", type_=Boolean), _running)).label("running"),
    ).order_by(s.name, s.id),
    recent=IS_LIVE | (_newest & (s.ended_at > _an_hour_ago)),
)
_back = select(func.min(_later.started_at)).where(_later.name == s.name, _later.id > s.id)
_DEATHS = Query(
    select(s.name, s.host, s.ended_at, _back.scalar_subquery())
    .where(s.status == "dead", s.ended_at > func.now() - INCIDENTS_WITHIN)
    .order_by(s.ended_at.desc())
    .limit(INCIDENTS)
)
_offered = select(count).where(IS_LIVE, s.pool == k.pool, k.name == any_(s.kinds))
_KINDS = Query(select(k.info, k.pool, _offered.scalar_subquery()).order_by(k.name, k.pool))
# The one pass over all rows. A column from the row's far end, such as `failing`, would add a third.
_counted = o["pool", "status", "owner", "kind"]
_CENSUS = Query(select(*_counted, count).group_by(*_counted))
_DELETED_GROUPS = Query(select(count).where(o.status == "deleted", o.per_observer.is_not(None)))
_activity = select(t.activity).where(t.activity.c.minute > _an_hour_ago)
_ACTIVITY = Query(_activity.order_by(*t.activity.primary_key))
POOLS = Query(select(s.pool).distinct().where(IS_LIVE).order_by(s.pool), open=~s.draining)
CODES = Query(select(s.id, s.pool, s.code).where(IS_LIVE).order_by(s.id.desc()))
_placed = select(o.id, o.owner).where(among(o.owner, "owners"))
PLACED = Query(
    _placed.where(o.target.is_(None), ~o.ordered, func.coalesce(o.head, o.twin).is_(None))
)


class Count(NamedTuple):
    pool: str
    status: str
    owner: int | None
    kind: str
    number: int


async def census(database: Database) -> list[Count]:
    return [Count(*row) for row in await _CENSUS.fetch(database)]


def _service(row: Any, running: int) -> Service:
    status, witnesses, reason = row["status"], [], ""
    if status == "alive":
        if row["draining"]:
            status = "draining" if running else "drained"
        on_broker = row["on_broker"] if row["leased"] else row["proved"]
        witnesses = ["postgres"] * row["leased"] + ["broker"] * on_broker
        reason = row["note"]
        if not witnesses:
            status, reason = "in_doubt", ""
        elif not row["leased"]:
            reason = "its lease has lapsed: it has lost Postgres, but lives"
        elif not reason and not on_broker:
            reason = "it has lost RabbitMQ, and takes no work until that is back"
    derived = {"status": status, "reason": reason or _REASONS[status], "witnesses": witnesses}
    return Service.model_validate(dict(row) | derived | {"covered": True, "running": running})


def _free(service: Service) -> int:
    return max(0, service.capacity - service.running) if service.status == "alive" else 0


async def services(
    database: Database, census: Sequence[Count] | None = None, *, all: bool = False
) -> list[Service]:
    """Without their cover: see `Manager.services`. A census spares it counting their observers."""
    running: Counter[int | None] = Counter()
    for each in census or ():
        running[each.owner] += each.number
    rows = await _SERVICES.fetch(database, recent=not all, count=census is None)
    return [_service(row, row["running"] or running[row["id"]]) for row in rows]


def why_waiting(services: Sequence[Service], pool: str, kind: str, *, broker: bool) -> str | None:
    """What keeps an observer from starting, or None if it should only be a moment."""
    members = [s for s in services if s.pool == pool and s.status in LIVE]
    able = [s for s in members if s.status == "alive" and kind in s.kinds]
    roomy = [s for s in able if _free(s)]
    if not members:
        return f"pool {pool} has no live service; start one"
    if not any(kind in s.kinds for s in members):
        return f"no live service of pool {pool} has kind {kind}; start one that imports it"
    if not able and any(s.status == "in_doubt" and kind in s.kinds for s in members):
        return f"the services of pool {pool} with kind {kind} may be dead; start another"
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


async def _incidents(database: Database, others: Sequence[Incident]) -> list[Incident]:
    found = [each for each in others if each.at > datetime.now(UTC) - INCIDENTS_WITHIN]
    for name, host, at, back in await _DEATHS.fetch(database):
        detail = f"service {name} on {host} died"
        found.append(
            Incident(what="service_died", detail=detail, service=name, at=at, ended_at=back)
        )
    return sorted(found, key=lambda each: each.at, reverse=True)[:INCIDENTS]


async def overview(
    database: Database,
    census: Sequence[Count],
    known: Sequence[Service],
    troubles: list[Trouble],
    incidents: Sequence[Incident],
) -> Overview:
    live = [service for service in known if service.status in LIVE]
    failing = Counter(dict(map(tuple, await _ENTRIES.fetch(database, failing=True))))
    doubted: Counter[str] = Counter()
    if any(service.status == "in_doubt" for service in live):
        doubted.update(dict(map(tuple, await _ENTRIES.fetch(database, in_doubt=True))))
    statuses: dict[Any, int] = dict.fromkeys(get_args(Status), 0)
    waiting: Counter[str] = Counter()
    for pool, status, owner, _, number in census:
        if status != "group":
            statuses[status] += number
        if status not in ("group", "deleted"):
            waiting[pool] += number if status == "created" and owner is None else 0
    if statuses["deleted"]:
        [(groups,)] = await _DELETED_GROUPS.fetch(database)
        statuses["deleted"] = max(0, statuses["deleted"] - groups)
    minutes: dict[datetime, dict[str, int]] = {}
    for minute, event, number in await _ACTIVITY.fetch(database):
        minutes.setdefault(minute, {})[event] = number
    return Overview(
        now=datetime.now(UTC),
        troubles=troubles,
        incidents=await _incidents(database, incidents),
        statuses=statuses,
        failing=failing.total(),
        in_doubt=doubted.total(),
        pools=[
            _pool(name, live, waiting=waiting[name], failing=failing[name], in_doubt=doubted[name])
            for name in sorted({*waiting, *(service.pool for service in live)})
        ],
        activity=[Activity(minute=minute, counts=counts) for minute, counts in minutes.items()],
        outbox=await outbox.depth(database),
    )


def _uncovered(members: Sequence[Service]) -> str | None:
    for service in sorted(members, key=lambda each: (each.status != "in_doubt", -each.stranded)):
        if service.status == "in_doubt":
            return f"service {service.name} may be dead already"
        if service.uncovered:
            return f"if it lost service {service.name}: {service.uncovered}"
    return None if members else "it has no live service"


def _pool(name: str, live: Sequence[Service], **counts: int) -> PoolSummary:
    members = [service for service in live if service.pool == name]
    uncovered = _uncovered(members)
    return PoolSummary(
        name=name,
        services=sum(service.status != "in_doubt" for service in members),
        capacity=sum(service.capacity for service in members if service.status == "alive"),
        running=sum(service.running for service in members),
        survives_loss=uncovered is None,
        uncovered=uncovered,
        **counts,
    )

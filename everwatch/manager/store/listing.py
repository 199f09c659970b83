"""Observers as users list them, and how far they are with their orders."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Select,
    Text,
    bindparam,
    case,
    func,
    literal,
    or_,
    select,
)
from sqlalchemy.dialects.postgresql import distinct_on

from everwatch.common.postgres.tables import backlogs, beats, inbox, items, observers
from everwatch.manager.store.catalog import VERSION
from everwatch.manager.store.fleet import FAILING, IN_DOUBT, in_doubt, of_any_row
from everwatch.manager.store.kin import OF_ENTRY
from everwatch.manager.store.lookup import ITEMS, OWN, SELECTED
from everwatch.manager.store.queries import Condition, Pages, Query, among, count, given, likely

o = observers.c
# The other rows of an entry that is a group or a pair, and of the pair that a row of a group is.
_kin = observers.alias("kin")
k = _kin.c
_several = o.per_observer.is_not(None) | o.twin.is_not(None)
_akin = (
    ((k.head == o.id) | (k.id == o.twin) | (k.id == o.id)) & (k.grave < 1) & (k.status != "group")
)


def _has(name: Any, argument: str) -> Condition:
    return func.strpos(func.lower(name), func.lower(bindparam(argument, type_=Text))) > 0


# Each becomes a field of `api.Observer` as it is.
SHOWN = (
    *o["id", "name", "kind", "pool", "status", "reason", "service", "epoch", "attempt"],
    *o["created_at", "changed_at", "due_at", "per_observer", "max_per_service"],
    o.failing,
    in_doubt(o.owner).label("in_doubt"),
    select(beats.c.at).where(beats.c.observer == o.id).label("last_data_at"),
)
_more = (
    o.standby.label("second"),
    (o.ticket.is_(None) & o.target.is_(None) & o.follows.is_(None)).label("unplaced"),
    *o["grave", "head", "twin", "size", "wanted"],
)
_rows = select(*SHOWN, o.labels, o.spec, *_more, VERSION.label("catalog"))
_bare = literal("{}").label("labels"), literal('{"params":{}}').label("spec")
TWINS = Query(select(*SHOWN, *_bare, *_more).where(among(o.id, "ids")))


def _members() -> Query:
    """Of the rows of groups that `summary` cannot tell apart, one that stands for them all."""
    m, twin = observers.alias("member").c, _kin.c
    alike = [m.head, m.standby, m.size > 0, m.wanted == "stop"]
    for row in (m, twin):
        alike += [row.status, row.failing, row.owner, row.reason == "running"]
    lots = (
        select(
            func.min(m.id).label("first"),
            count.label("stands_for"),
            func.sum(m.size).label("size"),
            func.max(beats.c.at).label("last_data_at"),
            *(func.max(m[name]).label(name) for name in ("epoch", "attempt", "changed_at")),
        )
        .outerjoin_from(m.id.table, _kin, twin.id == m.twin)
        .outerjoin(beats, beats.c.observer == m.id)
        .where(among(m.head, "heads"), m.grave < 1)
        .group_by(*alike)
        .subquery()
    ).c
    columns = (lots.get(str(column.name), column) for column in (*SHOWN, *_bare, *_more))
    return Query(select(*columns, lots.stands_for).where(o.id == lots.first).order_by(o.number))


MEMBERS = _members()
BY_IDS = Query(_rows.where(among(o.id, "ids")).order_by(o.name))
_filters = dict(  # noqa: C408
    selector=SELECTED,
    failing=FAILING,
    in_doubt=IN_DOUBT,
    undeleted=o.grave < 1,
    entries=o.head.is_(None),
    head=given(o.head),
    item=select(items)
    .where(items.c.head == o.head, items.c.observer == o.id, among(items.c.item, "item"))
    .exists(),
    status=of_any_row(lambda row: given(row.status)),
    kind=given(o.kind),
    service=of_any_row(lambda row: given(row.service)),
    q=_has(o.name.collate("default"), "q"),
    # The column's own collation folds only ASCII, and is quicker.
    ascii_q=_has(o.name, "ascii_q"),
)
# Before the first ANALYZE, Postgres would guess that few rows meet these, and sort the table.
_usual = {name: likely(_filters[name]) for name in ("undeleted", "entries")}
LIST = Pages(_rows.where(likely(~o.standby)), o.name, o.grave, **_filters | _usual)  # type: ignore[arg-type]
TOTAL = Query(select(count).where(~o.standby), **_filters)
MATCHING = Query(select(o.id, o.name).where(~o.standby).order_by(o.name), **_filters)


def _detail(ours: Callable[[Any], Condition]) -> tuple[Any, ...]:
    """A row's error, and the sums of the inboxes of the observers that are `ours`."""
    events = select(count).where(ours(inbox.c.observer))
    missed = select(func.sum(backlogs.c.missed)).where(ours(backlogs.c.observer))
    return (
        *o["error", "error_at", "state_version", "back_to"],
        events.where(inbox.c.state == "pending").label("backlog"),
        events.where(inbox.c.state == "parked").label("parked"),
        func.coalesce(missed.scalar_subquery(), 0).cast(BigInteger).label("missed"),
    )


_own = _detail(lambda observer: observer == o.id)
DETAIL = [str(column.name) for column in _own]
# By id, or the last holder of a name.
ONE = Query(
    _rows.add_columns(*_own).order_by((o.grave == 0).desc(), o.grave.desc()).limit(1),
    id=given(o.id),
    name=given(o.name),
)
_of_entry = select(o.id).where(OF_ENTRY).correlate(None)
DETAIL_OF_ENTRY = Query(
    select(*_detail(lambda observer: observer.in_(_of_entry)))
    .where(OF_ENTRY)
    .order_by((o.status == "failed").desc(), o.attempt.desc(), o.error.is_(None))
    .limit(1)
)

_drafts = select(
    *o["name", "kind", "pool", "spec", "labels", "per_observer"], ITEMS, o.max_per_service
)
EXPORT = Query(_drafts.where(o.grave == 0, o.wanted != "stop", OWN, SELECTED).order_by(o.name))


def _progress(chosen: Select[int, str, bool, bool]) -> Query:
    id, *key = chosen.subquery().c
    ids = func.array_agg(id, type_=ARRAY(BigInteger))[1:3].label("ids")
    return Query(select(*key, count.label("count"), ids).group_by(*key))


def _pending(row: Any) -> Condition:
    unheard = row.owner.is_not(None) & (row.dealt != row.heard)
    waits = row.status.in_(["created", "on_deleting"])
    return or_(row.ordered, row.target.is_not(None), row.owed, unheard, waits, in_doubt(row.owner))


# Of several copies, the one that is furthest from running well counts.
_badness = case({"failed": 0, "retrying": 1, "processing": 2}, value=k.status, else_=3)
_worst = select(k.status).where(_akin).order_by(_badness).limit(1).scalar_subquery()
_empty = case((o.status != "group", o.status), (o.wanted == "pause", "paused"), else_="created")
_orders = select(
    o.id,
    case((_several, func.coalesce(_worst, _empty)), else_=o.status).label("status"),
    case((_several, select(k.id).where(_akin, _pending(k)).exists()), else_=_pending(o)).label(
        "pending"
    ),
    case((_several, select(k.id).where(_akin, k.failing).exists()), else_=o.failing).label(
        "failing"
    ),
)
# The last holder of each name, once no earlier one is still stopping.
_last = _orders.ext(distinct_on(o.name)).order_by(o.name, (o.grave < 0).desc(), o.id.desc())
PROGRESS_OF_NAMED = _progress(_last.where(among(o.name, "names")))
PROGRESS_OF_IDS = _progress(_orders.where(among(o.id, "ids")))
PROGRESS_OF_SELECTED = _progress(_orders.where(o.grave < 1, OWN, SELECTED))

"""Observers as users list them, and how far they are with their orders."""

from sqlalchemy import ARRAY, BigInteger, Select, Text, all_, bindparam, func, select
from sqlalchemy.dialects.postgresql import distinct_on

from everwatch.common.postgres.tables import backlogs, beats, inbox, observers, services
from everwatch.manager.store.fleet import IS_LIVE
from everwatch.manager.store.lookup import SELECTED
from everwatch.manager.store.queries import Pages, Query, among, count, given

o = observers.c

# Each becomes a field of `api.Observer` as it is.
SHOWN = (
    *o["id", "name", "kind", "pool", "status", "reason", "service", "epoch", "attempt"],
    *o["created_at", "changed_at", "due_at"],
    select(beats.c.at).where(beats.c.observer == o.id).label("last_data_at"),
)
_leased = select(services.c.id).where(IS_LIVE, services.c.lease_until >= func.now())
_lapsed = o.owner.is_not(None) & (o.owner != all_(func.array(_leased.scalar_subquery())))
_rows = select(*SHOWN, o.labels, o.spec, _lapsed.label("lapsed"), o.grave)

BY_IDS = Query(_rows.where(among(o.id, "ids")).order_by(o.name))
LIST = Pages(
    _rows.where(SELECTED),
    o.name,
    o.grave,
    # Before the first ANALYZE, Postgres would guess that `grave = 0` is rare, and sort the table.
    undeleted=o.grave < 1,
    status=given(o.status),
    kind=given(o.kind),
    service=given(o.service),
    q=func.strpos(func.lower(o.name.collate("default")), func.lower(bindparam("q", type_=Text)))
    > 0,
)

_events = select(count).where(inbox.c.observer == o.id)
_missed = select(backlogs.c.missed).where(backlogs.c.observer == o.id).scalar_subquery()
DETAIL = Query(
    select(
        *o["error", "state_version", "back_to"],
        _events.where(inbox.c.state == "pending").label("backlog"),
        _events.where(inbox.c.state == "parked").label("parked"),
        func.coalesce(_missed, 0).label("missed"),
    ).where(given(o.id))
)

_drafts = select(*o["name", "kind", "pool", "spec", "labels"])
EXPORT = Query(_drafts.where(o.grave == 0, o.wanted != "stop", SELECTED).order_by(o.name))


def _progress(chosen: Select[int, str, bool]) -> Query:
    id, status, pending = chosen.subquery().c
    ids = func.array_agg(id, type_=ARRAY(BigInteger))[1:3].label("ids")
    return Query(select(status, pending, count.label("count"), ids).group_by(status, pending))


_pending = o.ordered | o.target.is_not(None) | o.status.in_(["created", "on_deleting"])
_orders = select(o.id, o.status, _pending.label("pending"))
# The last holder of each name, once no earlier one is still stopping.
_last = _orders.ext(distinct_on(o.name)).order_by(o.name, (o.grave < 0).desc(), o.id.desc())
PROGRESS_OF_NAMED = _progress(_last.where(among(o.name, "names")))
PROGRESS_OF_SELECTED = _progress(_orders.where(o.grave < 1, SELECTED))

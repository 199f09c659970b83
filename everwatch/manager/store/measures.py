"""The reads behind the metrics."""

from datetime import timedelta

from sqlalchemy import func, select

from everwatch.common.model.lifecycle import FREE_BURIALS
from everwatch.common.postgres import tables as t
from everwatch.manager.store.queries import Query, count

LOOPING_FAILURES = 5
o, r = t.observers.c, t.rollouts.c

_since = func.min(o.changed_at).filter(o.status == "created", o.owner.is_(None))
_buried = (o.burials > FREE_BURIALS) & (o.due_at > func.now() - timedelta(minutes=5))
# One pass. `attempt` goes back to 0 only after a healthy run, so the last two counts hold still
# while an observer alternates between running and retrying.
_observers = select(
    *(o.pool, o.status, count.label("count")),
    func.date_part("epoch", func.now() - _since).label("waited"),
    count.filter(o.attempt > 0, o.stalled).label("stalled"),
    count.filter((o.attempt >= LOOPING_FAILURES) | _buried).label("looping"),
)
_event = select(t.outbox.c.time).order_by(t.outbox.c.id).limit(1).scalar_subquery()
_line = select(t.announcements.c.at).order_by(t.announcements.c.id).limit(1).scalar_subquery()
_ages = func.date_part("epoch", func.now()) - _event, func.date_part("epoch", func.now() - _line)
_queues = select(
    func.greatest(0, *_ages).label("unsent_for"),
    select(func.coalesce(func.max(t.backlogs.c.fill), 0)).label("fill"),
    select(count).select_from(t.oversized).label("oversized"),
    *(count.filter(t.inbox.c.state == state).label(state) for state in ("pending", "parked")),
)
_rollouts = select(
    *(count.filter(r.status == status).label(status) for status in ("running", "compensating")),
    count.filter(r.status == "compensating", r.error.is_not(None)).label("failing"),
)
_totals = select(t.activity.c.event, t.activity.c.count)

QUERIES = {
    "observers": Query(
        _observers.where(o.grave < 1, o.status != "group").group_by(o.pool, o.status)
    ),
    "totals": Query(_totals.where(t.activity.c.minute == func.to_timestamp(0))),
    "queues": Query(_queues.where(t.inbox.c.state != "done")),
    "rollouts": Query(_rollouts),
    "refusals": Query(select(t.refusals)),
}

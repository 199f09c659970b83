"""Rollouts as they are stored: begun by an apply, and read by users. `rollout_runner` runs them."""

import math
from collections.abc import Sequence, Set
from datetime import timedelta

import msgspec
from asyncpg import Record
from msgspec import Struct
from sqlalchemy import any_, bindparam, case, cast, func, select, true
from sqlalchemy.dialects.postgresql import JSONB

from everwatch.common.api import Rollout, RolloutOptions
from everwatch.common.postgres import replan
from everwatch.common.postgres import tables as t
from everwatch.common.postgres.database import Connection, columns, statements
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.util.loops import chunks
from everwatch.manager.planning.drafts import Draft, dump
from everwatch.manager.planning.plan import PlanStep
from everwatch.manager.store import selectors
from everwatch.manager.store.queries import Pages, Query, among, count, given
from everwatch.manager.util.problems import Rejection, some

SQL = statements(__file__)
LARGEST_BATCH = 10_000
# More names than this are matched here, since Postgres would try each against every step.
FEW = 20

r, s = t.rollouts.c, t.rollout_steps.c
_counts = select(
    count.label("total"),
    count.filter(s.state.in_(["applied", "healthy", "compensated"])).label("applied"),
    *(count.filter(s.state == state).label(state) for state in ("compensated", "skipped")),
)
_counted = _counts.where(s.rollout == r.id).lateral()
_ended_at = case((r.status.in_(["done", "rolled_back"]), r.looked_at)).label("ended_at")
_shown = select(
    *r["id", "status", "reason", "error", "created_at", "at_fault"], _ended_at, _counted
).join_from(t.rollouts, _counted, true())
LIST = Pages(_shown, r.id, backwards=True, id=given(r.id))
_lately = select(r.id).where(func.coalesce(_ended_at, func.now()) > func.now() - timedelta(days=1))
_latest = _ended_at.desc(), r.id.desc()
# The open ones, and then those of the last day by their end.
RECENT = Query(
    _shown.where(
        r.id.in_(_lately.order_by(*_latest).limit(bindparam("limit")).correlate(None))
    ).order_by(*_latest)
)

_unended = select(r.id).where(r.status.in_(["running", "compensating"]))
UNENDED = Query(_unended.order_by(r.id))
_batch = select(t.rollout_steps).where(given(s.rollout)).limit(bindparam("batch"))
PLANNED = Query(_batch.where(s.state == "planned").order_by(s.n))
TO_UNDO = Query(_batch.where(s.state.in_(["applied", "healthy"])).order_by(s.n.desc()))

_open = func.array(_unended.scalar_subquery())
_steps = select(s.rollout, s.n, s.name).where(
    s.rollout == any_(_open), s.state.in_(["planned", "applied", "healthy"])
)
_labels = cast(func.coalesce(s.after, s.before).op("->>")("labels"), JSONB)
_OPEN = Query(_steps, names=among(s.name, "names"))
_COMING = Query(_steps.where(s.action.in_(["create", "prune"]), selectors.matching(_labels)))


class Terms(Struct):
    batch: int
    timeout: float
    healthy_for: float
    # The earlier and the new rate of each budget that the manifest changed.
    budgets: dict[str, tuple[str, str]]


def view(row: Record) -> Rollout:
    return Rollout.model_validate(dict(row) | {"at_fault": msgspec.json.decode(row["at_fault"])})


def _json(draft: Draft | None) -> str | None:
    if draft is None:
        return None
    return dump(Draft(*(getattr(draft, name) for name in Draft.__struct_fields__)))


async def begin(
    connection: Connection,
    steps: Sequence[PlanStep],
    options: RolloutOptions,
    budgets: dict[str, tuple[str, str]],
) -> int:
    batch = options.batch or min(math.ceil(len(steps) / 10), LARGEST_BATCH)
    terms = Terms(batch, options.timeout, options.healthy_for, budgets)
    id: int = await connection.fetchval(SQL["begin"], dump(terms))
    for chunk in chunks(range(len(steps)), CHUNK):
        values = [(n, *_record(steps[n])) for n in chunk]
        await connection.execute(SQL["plan"], id, *columns(values, 7))
    await replan.replan(connection)
    return id


def _record(step: PlanStep) -> tuple[object, ...]:
    before, after = step.before, None if step.action == "prune" else step.entry
    found = (before.id, before.generation) if before else (None, None)
    return step.entry.name, step.action, _json(before), _json(after), *found


async def make_way(connection: Connection, names: Set[str], *, refuse: bool) -> None:
    """A later manifest or stop has the last word on these names, even where it changes nothing.

    Two rollouts cannot share an observer, since neither could say which spec was the earlier one.
    """
    few = list(names) if len(names) <= FEW else None
    steps = await _OPEN.fetch(connection, names=few)
    shared = [step for step in steps if step["name"] in names]
    if shared and refuse:
        id = shared[0]["rollout"]
        which = some([step["name"] for step in shared if step["rollout"] == id])
        raise Rejection(
            409,
            f"rollout {id} is still changing {which}; "
            "wait for it, or apply without --rollback to overrule it",
        )
    for id in {step["rollout"] for step in shared}:
        await mark(connection, id, [s["n"] for s in shared if s["rollout"] == id], "skipped")


async def may_create(connection: Connection, selector: selectors.Selector) -> set[str]:
    """The selected names that open rollouts create, or would bring back."""
    return {step["name"] for step in await _COMING.fetch(connection, **selector._asdict())}


async def settle_budgets(connection: Connection, names: Set[str]) -> None:
    """A later manifest has given these rates, so no open rollout may put earlier ones back."""
    if names:
        await connection.execute(SQL["settle_budgets"], list(names))


async def mark(connection: Connection, rollout: int, steps: Sequence[int], state: str) -> None:
    for chunk in chunks(steps, CHUNK):
        await connection.execute(SQL["mark"], rollout, chunk, state)

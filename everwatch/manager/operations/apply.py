"""Creates and manifests: check the entries, plan under the lock, then store all or nothing."""

from contextlib import aclosing
from typing import Any

from msgspec import Raw

from everwatch.common.api import Apply
from everwatch.common.model.spec import Entry
from everwatch.common.postgres import succession
from everwatch.common.postgres.database import LONG, Connection, statements
from everwatch.common.postgres.observers import CHUNK
from everwatch.common.util.loops import ahead, chunks
from everwatch.manager.core.manager import Manager
from everwatch.manager.operations import judging, names, revisions, views
from everwatch.manager.operations.validation import Validation
from everwatch.manager.planning import drafts
from everwatch.manager.planning.drafts import Draft
from everwatch.manager.planning.hiding import entry_of
from everwatch.manager.planning.plan import Plan, PlanStep, check_prune
from everwatch.manager.store import budgets, capacity, lookup, rollouts, selectors
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.store.changes import Changes, Made
from everwatch.manager.store.selectors import Selector
from everwatch.manager.util.pacing import packed, pieces
from everwatch.manager.util.problems import Rejection

SQL = statements(__file__)


async def create(
    manager: Manager, entry: Entry, key: str | None, *, allow_pending: bool, restore: bool
) -> tuple[bool, Any]:
    """Whether the observer is new, and its view."""
    await manager.catalog.refresh()
    validated = Validation(manager.catalog)
    validated.add(0, entry)
    await _finish(manager, validated, {})
    draft, made = validated.drafts[0], None
    fingerprint = drafts.fingerprint(draft) if key else ""
    async with manager.ordering(validated.checked) as changes:
        connection = changes.connection
        id = await _recall(connection, key, fingerprint) if key else None
        if id is None:
            found = await _existing(connection, manager.catalog, draft)
            if isinstance(found, PlanStep):
                if not allow_pending:
                    await capacity.check(connection, [found])
                made = await _make(changes, found, manager.settings.retention if restore else None)
                found = made.id
            id = found
            if key:
                await connection.execute(SQL["remember"], key, fingerprint, id)
    if (
        made
        and draft.plain
        and not made.follows
        and not allow_pending
        and manager.publisher.healthy
    ):
        return True, views.just_made(manager.catalog, draft, made)
    for view in await views.by_ids(manager, [id]):
        return made is not None, view
    raise lookup.unknown([draft.name])


async def _recall(connection: Connection, key: str, fingerprint: str) -> int | None:
    for earlier, id in await connection.fetch(SQL["recall"], key):
        if earlier != fingerprint:
            raise Rejection(409, "this Idempotency-Key was used for another entry; use a new key")
        return int(id)
    return None


async def _existing(connection: Connection, catalog: Catalog, draft: Draft) -> int | PlanStep:
    """The id of this very observer if it exists, or else the step that creates it."""
    stored = (await lookup.stored(connection, [draft.name])).get(draft.name)
    plan = Plan(catalog.secret_schemas)
    plan.consider(0, draft, stored)
    if stored and not (stored.stopping or stored.head or plan.unchanged):
        raise Rejection(
            409,
            f"{draft.name!r} already exists with a different spec; "
            "change it with `everwatch apply`, or stop it first",
        )
    plan.check()
    await names.check(connection, plan, {draft.name: 0})
    return stored.id if stored and plan.unchanged else plan.steps[0]


async def _make(changes: Changes, step: PlanStep, restore_within: float | None) -> Made:
    name = step.entry.name
    if restore_within is None:
        return (await changes.perform([step]))[name]
    if step.entry.per_observer:
        step.like = await _last_stopped(changes.connection, step.entry, restore_within)
        return (await changes.perform([step]))[name]
    made = (await changes.perform([step]))[name]
    last = await _last_stopped(changes.connection, step.entry, restore_within)
    await succession.restore(changes.connection, {made.id: last})
    return made


async def _last_stopped(connection: Connection, entry: Draft, within: float) -> int:
    group = entry.per_observer is not None
    last: int | None = await connection.fetchval(SQL["last_stopped"], entry.name, within, group)
    if last is None:
        what = f"no deleted {'group' if group else 'observer'} named {entry.name!r} is kept"
        raise Rejection(409, f"nothing to restore: {what}; create it without --restore")
    return last


async def apply(manager: Manager, body: Apply, entries: list[Raw]) -> dict[str, Any]:
    """An `api.Applied`. The entries come apart from the body, still encoded."""
    selector = None if body.prune is None else selectors.parse(body.prune)
    await manager.catalog.refresh()
    validated = Validation(manager.catalog)
    await validated.read(entries, body.defaults)
    rates = {name: budget.rate for name, budget in body.budgets.items()}
    await _finish(manager, validated, rates)
    if body.dry_run:
        async with manager.reads.connection(LONG) as connection:
            await revisions.check(connection, body.expect, manager.settings)
            plan = await _plan(connection, manager.catalog, validated, body, selector)
            replaced = await budgets.replaced(connection, rates)
        changes = [
            packed([_change(manager.catalog, step) for step in piece])
            async for piece in pieces(plan.steps)
        ]
        return _applied(plan, replaced) | {"changes": changes}
    rollout = None
    async with manager.ordering(validated.checked) as writes:
        connection = writes.connection
        await revisions.check(connection, body.expect, manager.settings)
        plan = await _plan(connection, manager.catalog, validated, body, selector)
        replaced = await budgets.replaced(connection, rates)
        await budgets.store(connection, {name: rates[name] for name in replaced})
        named = validated.positions.keys() | plan.names("prune")
        if selector is not None:
            named |= await rollouts.may_create(connection, selector)
        await rollouts.make_way(connection, named, refuse=body.rollback is not None)
        await rollouts.settle_budgets(connection, rates.keys() - replaced)
        if body.rollback is not None and plan.steps:
            earlier = {name: (rate, rates[name]) for name, rate in replaced.items() if rate}
            rollout = await rollouts.begin(connection, plan.steps, body.rollback, earlier)
        else:
            await rollouts.settle_budgets(connection, replaced.keys())
            await writes.perform(plan.steps)
    if rollout is not None:
        manager.rollouts.ring()
    return _applied(plan, replaced) | {"rollout": rollout}


async def _finish(manager: Manager, validated: Validation, declared: dict[str, str]) -> None:
    if validated.doubtful:
        validated.refuse(await judging.judge(manager, validated.doubtful))
    known = declared | await budgets.rates(manager.reads) if validated.uses_budgets else {}
    lacking = validated.lacking(known)
    validated.finish(known, await judging.changing(manager, lacking) if lacking else ())


async def _plan(
    connection: Connection,
    catalog: Catalog,
    validated: Validation,
    body: Apply,
    selector: Selector | None,
) -> Plan:
    plan = Plan(catalog.secret_schemas)
    found = (
        (chunk, await lookup.stored(connection, [draft.name for draft in chunk]))
        for chunk in chunks(validated.drafts, CHUNK)
    )
    async with aclosing(ahead(found)) as looked_up:
        async for chunk, stored in looked_up:
            for draft in chunk:
                plan.consider(validated.positions[draft.name], draft, stored.get(draft.name))
    plan.check()
    await names.check(connection, plan, validated.positions)
    prunes = []
    if selector is not None:
        matching = await lookup.selected(connection, selector)
        selected = [name for name, _, stopping in matching if not stopping]
        missing = [name for name in selected if name not in validated.positions]
        check_prune(len(missing), len(selected), len(validated.drafts), body.max_prune)
        gone = await lookup.stored(connection, missing)
        prunes = [PlanStep("prune", gone[name], gone[name]) for name in missing if name in gone]
    if not body.allow_pending:
        # A rollout prunes last, so what it creates cannot count on those slots.
        steps = plan.steps if body.rollback else plan.steps + prunes
        await capacity.check(connection, steps, locked=not body.dry_run)
    plan.steps += prunes
    return plan


def _change(catalog: Catalog, step: PlanStep) -> dict[str, Any]:
    schemas, before = catalog.secret_schemas(step.entry.kind), step.before
    return {
        "name": step.entry.name,
        "action": step.action,
        "restarts": bool(before and not before.paused and drafts.needs_restart(step.entry, before)),
        "before": entry_of(before, schemas) if before else None,
        "after": None if step.action == "prune" else entry_of(step.entry, schemas),
    }


def _applied(plan: Plan, replaced: dict[str, str | None]) -> dict[str, Any]:
    return {
        "created": plan.names("create"),
        "updated": plan.names("update"),
        "relabelled": plan.names("relabel"),
        "pruned": plan.names("prune"),
        "unchanged": plan.unchanged,
        "paused": [
            s.entry.name
            for s in plan.steps
            if s.action == "update" and s.before and s.before.paused
        ],
        "budgets": list(replaced),
        "changes": [],
        "rollout": None,
    }

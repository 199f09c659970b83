"""The writes of one transaction under the orders' lock, and what to send once it commits."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from everwatch.common.model import lifecycle
from everwatch.common.model.dispatch import Dispatch, Ticket, new_ticket
from everwatch.common.model.lifecycle import Ending, Row, Verb
from everwatch.common.postgres import inboxes, observers, replan, succession
from everwatch.common.postgres.database import Connection, columns, patient, statements
from everwatch.common.util.loops import chunks
from everwatch.manager.planning.drafts import Draft, dump
from everwatch.manager.planning.plan import Action, PlanStep
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.util import spans

SQL = statements(__file__)
MANY = 100
# A locked row, its order, and the pool that it is to be in.
Ordering = tuple[Row, Verb | Literal["update"], str]


# By pool and kind: the digest of an offer that takes every spec that is to be written.
Checked = Mapping[str, Mapping[str, str | None]]


class Made(NamedTuple):
    id: int
    epoch: int
    at: datetime
    follows: int | None


def _active(row: Row) -> bool:
    return row.wanted == "run" and row.status in lifecycle.ACTIVE


class Changes:
    def __init__(self, connection: Connection, catalog: Catalog, checked: Checked) -> None:
        self.connection, self._catalog, self._checked = connection, catalog, checked
        self.dispatch = Dispatch()
        self.subscribed = False

    async def perform(self, steps: Sequence[PlanStep]) -> dict[str, Made]:
        """Take steps that were planned under this same lock. Returns the created, by name."""
        # In one pass, since rows must be locked in id order.
        changed = {step.before.id: step for step in steps if step.before}
        replaced = {step.replaces for step in steps if step.replaces}
        stopping: dict[str, int] = {}
        for ids in chunks(sorted(changed.keys() | replaced), observers.CHUNK):
            locked = await observers.lock_ids(self.connection, ids)
            stopping |= await succession.replace(self.connection, [*replaced.intersection(ids)])
            if changing := [row for row in locked if row.id in changed]:
                await self._change(changing, {row.id: changed[row.id] for row in changing})
        return await self._create([step.entry for step in steps if step.before is None], stopping)

    async def _create(
        self, drafts: Sequence[Draft], stopping: Mapping[str, int]
    ) -> dict[str, Made]:
        made: dict[str, Made] = {}
        for chunk in chunks(drafts, observers.CHUNK):
            values = [
                (d.name, d.kind, d.pool, d.spec, d.labels, new_ticket(), stopping.get(d.name))
                for d in chunk
            ]
            reasons = lifecycle.WAITING, lifecycle.FOLLOWING
            arguments = (*columns(values, 7), *reasons, spans.current.get(), dump(self._checked))
            names, ids, epochs, at = (
                await self.connection.fetch(observers.SQL["create"], *arguments)
            )[0]
            found = dict(zip(names, zip(ids, epochs, strict=True), strict=True))
            listening = []
            for draft, (*_, ticket, follows) in zip(chunk, values, strict=True):
                id, epoch = found[draft.name]
                made[draft.name] = Made(id, epoch, at, follows)
                if follows is None:
                    self.dispatch.tickets.append(Ticket(id, ticket, draft.pool))
                if self._subscribes(draft):
                    listening.append(id)
            await self._subscribe(listening)
        if len(drafts) > MANY:
            # Now, since services claim these before upkeep's next round.
            await replan.replan(self.connection)
        return made

    async def end_as(self, endings: Mapping[int, tuple[Ending, str]]) -> None:
        """Keep these, which this transaction has created or updated, from running again."""
        locked = await observers.lock_ids(self.connection, endings)
        changes = [(row, lifecycle.end_as(row, *endings[row.id])) for row in locked]
        await observers.store(self.connection, changes)
        self.dispatch.tickets = [each for each in self.dispatch.tickets if each.id not in endings]

    async def order(self, ids: Iterable[int], verb: Verb) -> int:
        """Returns how many it changed."""
        changed = 0
        for chunk in chunks(sorted(ids), observers.CHUNK):
            locked = await observers.lock_ids(self.connection, chunk)
            changed += await self._order([(row, verb, row.pool) for row in locked])
        return changed

    async def downgrade(self, ids: Iterable[int], to: int) -> int:
        """Let that version have their state. Returns how many it changed."""
        changed = 0
        for chunk in chunks(sorted(ids), observers.CHUNK):
            await observers.lock_ids(self.connection, chunk)
            changed += await self.connection.fetchval(observers.SQL["downgrade"], chunk, to)
        return changed

    async def _change(self, locked: Sequence[Row], steps: Mapping[int, PlanStep]) -> None:
        edits = [
            (id, step.entry.pool, step.entry.spec, step.entry.labels, step.action == "relabel")
            for id, step in steps.items()
            if step.action != "prune"
        ]
        if edits:
            await self.connection.execute(
                observers.SQL["edit"], *columns(edits, 5), dump(self._checked)
            )
        verbs: dict[Action, Literal["update", "stop"]] = {"update": "update", "prune": "stop"}
        await self._order(
            [
                (row, verb, steps[row.id].entry.pool)
                for row in locked
                if (verb := verbs.get(steps[row.id].action))
            ]
        )
        if updated := [id for id, step in steps.items() if step.action == "update"]:
            had = await inboxes.subscribed(self.connection, updated)
            await self._subscribe(
                [id for id in updated if id in had or self._subscribes(steps[id].entry)]
            )

    async def _order(self, orders: Sequence[Ordering]) -> int:
        changes: list[tuple[Row, str]] = []
        demand: Counter[str] = Counter()
        for row, verb, pool in orders:
            had_slot, moves = _active(row), row.pool != pool
            row.pool = pool
            if event := lifecycle.order(row, verb):
                changes.append((row, event))
                if moves or (_active(row) and not had_slot):
                    demand[pool] += 1
        stored = await observers.store(self.connection, changes)
        self.dispatch.tickets += stored.tickets
        self.dispatch.ends += stored.ends
        if demand:
            await self.connection.execute(SQL["demand"], list(demand), list(demand.values()))
        if trace := spans.current.get():
            starting = [row.id for row, _ in changes if row.wanted == "run"]
            await self.connection.execute(observers.SQL["trace"], starting, trace)
        return len(changes)

    def _subscribes(self, draft: Draft) -> bool:
        """Whether it may; the statement that subscribes has the last word."""
        presets = self._catalog.presets(draft.kind, draft.pool)
        return not presets or any(p.subscribes for p in presets) or '"subscribes"' in draft.spec

    async def _subscribe(self, ids: Sequence[int]) -> None:
        if ids:
            await inboxes.subscribe(self.connection, ids)
            await self.connection.execute(patient(observers.ORDER_PATIENCE))
            self.subscribed = True

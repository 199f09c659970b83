"""Runs rollouts: change a batch, wait until it is healthy, go on; or else undo it all in reverse.

Each move is one transaction under the orders' lock, which holds both the changes and the record of
them. So any manager can make the next move, and none has an outcome to guess.

A step goes from `planned` through `applied` to `healthy`, and from either of those to
`compensated`. A healthy one whose observer starts to fail is `applied` again. A step is `skipped`
once its observer's generation is not the one that it last saw, because then an operator has given
an order since.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec

from everwatch.common.postgres import observers, succession
from everwatch.common.postgres.database import columns, statements
from everwatch.common.util.errors import EverwatchError, Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.masking import storable
from everwatch.common.util.units import format_duration
from everwatch.manager.core.manager import Manager
from everwatch.manager.planning.drafts import Draft, dump
from everwatch.manager.planning.plan import Action, PlanStep, Stored
from everwatch.manager.store import budgets, lookup, rollouts
from everwatch.manager.store.changes import Changes
from everwatch.manager.store.rollouts import Terms, mark
from everwatch.manager.util.problems import some

SQL = statements(__file__)

LOOK_EVERY = 0.1
FAILED_ATTEMPTS = 3
_draft = msgspec.json.Decoder(Draft).decode


async def run(manager: Manager) -> NoReturn:
    outage, term = Outage("running rollouts"), manager.settings.term
    stuck = Outage("advancing a rollout")
    while True:
        # With none of its own to run, it looks now and then for those of a manager that died.
        began, pause = time.monotonic(), term
        try:
            for (id,) in await rollouts.UNENDED.fetch(manager.writes):
                try:
                    moved = await _advance(manager, id)
                except Unavailable:
                    raise
                except Exception as error:
                    # It must not hold up the others.
                    stuck.failed(error)
                    moved = False
                # Operators' orders need the lock too.
                rest = 0 if moved else max(LOOK_EVERY, 3 * (time.monotonic() - began))
                pause = min(pause, rest)
            outage.over()
        except Exception as error:
            outage.failed(error)
            pause = manager.settings.tick
        await manager.rollouts.wait(pause)


async def _advance(manager: Manager, id: int) -> bool:
    """Whether the next move may follow at once."""
    try:
        await manager.catalog.refresh()
        async with manager.ordering() as changes:
            # After a longer gap nobody was looking, and that time is not the batch's fault.
            gap = 2 * manager.settings.term if manager.publisher.healthy else 0.0
            found = await changes.connection.fetchrow(SQL["look"], id, gap)
            if found is None:
                return False
            move = _Move(changes, id, msgspec.json.decode(found["options"], type=Terms))
            if found["status"] == "running":
                return await move.forward(found["waited"])
            await move.back()
            return True
    except Unavailable:
        raise
    except Exception as error:
        await manager.writes.fetch(SQL["error"], id, storable(str(error), 1000))
        if not isinstance(error, EverwatchError):
            raise
        return False


def failure(worst: Any, late: int, waited: float, terms: Terms) -> str | None:
    """Why the batch has failed, if it has, given the worst of those that are not healthy."""
    about = f"{worst['name']} is {worst['status']}: {worst['reason']}"
    if worst["broken"]:
        return about
    if waited > terms.timeout + terms.healthy_for:
        return f"timed out: {late:,} not healthy after {format_duration(waited)}; {about}"
    return None


def _untouched(record: Any, now: Stored) -> bool:
    return (now.id, now.generation) == (record["observer"], record["generation"])


class _Move:
    def __init__(self, changes: Changes, id: int, terms: Terms) -> None:
        self._changes, self._db, self._id, self._terms = changes, changes.connection, id, terms

    async def forward(self, waited: float) -> bool:
        await self._db.execute(SQL["relapsed"], self._id)
        arguments = self._id, self._terms.healthy_for, FAILED_ATTEMPTS
        if unwell := await self._db.fetch(SQL["worst"], *arguments):
            worst = unwell[0]
            if why := failure(worst, worst["late"], waited, self._terms):
                await self._db.execute(SQL["set"], self._id, "compensating", why, 0)
                alike = (each for each in unwell if each["broken"] == worst["broken"])
                at_fault = [{"id": each["id"], "name": each["name"]} for each in alike]
                await self._db.execute(SQL["at_fault"], self._id, dump(at_fault))
                return True
            reason = f"waiting for {worst['late']:,} to be healthy, such as {worst['name']}"
            await self._db.execute(SQL["set"], self._id, "running", reason, waited)
            return False
        await self._db.execute(SQL["passed"], self._id)
        records = await rollouts.PLANNED.fetch(self._db, rollout=self._id, batch=self._terms.batch)
        if not records:
            await self._db.execute(SQL["set"], self._id, "done", "every batch was healthy", 0)
            return False
        # Nothing is pruned until all the rest has proved healthy.
        await self._apply([each for each in records if each["action"] != "prune"] or records)
        await self._db.execute(SQL["set"], self._id, "running", "a batch has been changed", 0)
        return True

    async def _apply(self, records: Sequence[Any]) -> None:
        stored = await lookup.stored(self._db, [record["name"] for record in records])
        steps = {}
        for record in records:
            now = stored.get(record["name"])
            entry = _draft(record["after"] or record["before"])
            if record["action"] == "create" and (now is None or now.stopping):
                steps[record["n"]] = PlanStep("create", entry, replaces=now.id if now else None)
            elif now is not None and _untouched(record, now):
                steps[record["n"]] = PlanStep(record["action"], entry, now)
        created = await self._changes.perform(list(steps.values()))
        done = []
        for n, step in steps.items():
            name, was = step.entry.name, step.before
            found = (
                (was.id, was.paused, was.ending, was.ending_reason)
                if was
                else (created[name].id, False, None, None)
            )
            done.append((n, name, step.action, *found))
        await self._db.execute(SQL["applied"], self._id, *columns(done, 7))
        await self._skip(records, steps)

    async def back(self) -> None:
        records = await rollouts.TO_UNDO.fetch(self._db, rollout=self._id, batch=self._terms.batch)
        if not records:
            await self._restore_budgets()
            await self._db.execute(SQL["rolled_back"], self._id)
            return
        names = [record["name"] for record in records]
        stored = await lookup.stored(self._db, names)
        holders = await lookup.holders(self._db, names)
        steps, pruned = {}, []
        for record in records:
            name, now = record["name"], stored.get(record["name"])
            if record["action"] != "prune":
                if now is not None and _untouched(record, now):
                    entry = _draft(record["before"]) if record["before"] else now
                    undo: Action = "prune" if record["action"] == "create" else record["action"]
                    steps[record["n"]] = PlanStep(undo, entry, now)
            elif name not in holders or holders[name][0] == record["observer"]:
                steps[record["n"]] = PlanStep(
                    "create", _draft(record["before"]), like=record["observer"]
                )
                pruned.append(record)
        if busy := [record["name"] for record in pruned if record["name"] in stored]:
            raise EverwatchError(f"cannot bring back {some(busy)} yet: still being stopped")
        created = await self._changes.perform(list(steps.values()))
        updated = {r["observer"]: r for r in records if r["n"] in steps and r["action"] == "update"}
        await self._end_again(updated)
        await self._bring_back({created[record["name"]].id: record for record in pruned})
        await mark(self._db, self._id, list(steps), "compensated")
        await self._skip(records, steps)

    async def _bring_back(self, records: Mapping[int, Any]) -> None:
        """Make new observers what the pruned ones were, given each one's step."""
        heirs = {id: record["observer"] for id, record in records.items()}
        await succession.restore(self._db, heirs)
        await self._db.executemany(observers.SQL["inherit"], heirs.items())
        # Read now, since one may have ended by itself while it was being pruned.
        endings = await self._db.fetch(SQL["endings"], *columns(heirs.items(), 2))
        await self._end_again({each["heir"]: each for each in endings})
        await self._changes.order([id for id, each in records.items() if each["paused"]], "pause")

    async def _end_again(self, records: Mapping[int, Any]) -> None:
        """What had completed or failed is not run again by an undo."""
        ended = {id: (r["ending"], r["ending_reason"]) for id, r in records.items() if r["ending"]}
        await self._changes.end_as(ended)

    async def _restore_budgets(self) -> None:
        rates = self._terms.budgets
        edited = await budgets.replaced(self._db, {name: new for name, (_, new) in rates.items()})
        earlier = {name: old for name, (old, _) in rates.items() if name not in edited}
        await budgets.store(self._db, earlier)

    async def _skip(self, records: Sequence[Any], taken: Mapping[int, PlanStep]) -> None:
        await mark(self._db, self._id, [r["n"] for r in records if r["n"] not in taken], "skipped")

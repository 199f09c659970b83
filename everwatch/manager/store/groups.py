"""Changes to entries that are more than one row: groups, and observers with a standby.

A group's own row holds its name, spec and last order, and never runs. Its observers name it as
their `head`. The two copies of a pair name each other as `twin`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from everwatch.common.model import lifecycle
from everwatch.common.model.items import MAX_ITEMS, STANDBY
from everwatch.common.model.lifecycle import Ending, Row
from everwatch.common.postgres import observers, succession
from everwatch.common.postgres.database import Connection, columns, statements
from everwatch.common.util.loops import chunks
from everwatch.manager.planning import dealing
from everwatch.manager.planning.drafts import Draft, needs_restart, same
from everwatch.manager.planning.plan import PlanStep, Stored
from everwatch.manager.store import lookup
from everwatch.manager.store.catalog import Catalog
from everwatch.manager.store.changes import Changes, Checked, Made, Ordering
from everwatch.manager.util.problems import Rejection

SQL = statements(__file__)
ITEMS_A_STATEMENT = 20_000
_WANTED = {"stop": "stop", "pause": "pause", "resume": "run"}


@dataclass
class _Share:
    """One observer of a group, and how many items it has."""

    id: int
    twin: int | None
    size: int


@dataclass
class _New:
    """An observer to be made, with its standby if it has one."""

    entry: Draft
    head: int | None = None
    number: int | None = None


def _works(row: Row) -> bool:
    return row.status == "processing" and not (row.ordered or row.failing)


class EntryChanges(Changes):
    """Takes steps and orders for whole entries, and passes them to their rows."""

    def __init__(self, connection: Connection, catalog: Catalog, checked: Checked) -> None:
        super().__init__(connection, catalog, checked)
        # The pools that have work for `arranging`.
        self.unsettled: set[str] = set()

    async def perform(self, steps: Sequence[PlanStep]) -> dict[str, Made]:
        simple: list[PlanStep] = []
        laid_out: list[PlanStep] = []
        for step in steps:
            plain = step.entry.plain and (step.before is None or step.before.plain)
            (simple if plain or step.action == "prune" else laid_out).append(step)
        made = await super().perform(simple)
        if not laid_out:
            return made
        new = [step for step in laid_out if step.before is None]
        made |= await self._make([_New(s.entry) for s in new if not s.entry.per_observer])
        for step in laid_out:
            if step.before:
                await self._reshape(step.entry, step.before)
            elif step.entry.per_observer:
                made[step.entry.name] = await self._found(step)
        return made

    async def _rows(self, drafts: Sequence[Draft]) -> dict[str, Made]:
        """Create one row for each, which may follow a stopping one of its name."""
        held = await lookup.stored(self.connection, [draft.name for draft in drafts])
        for name, holder in held.items():
            if not holder.stopping:
                raise Rejection(
                    409, f"the name {name!r} is needed, but an observer has it; stop that"
                )
        self.unsettled |= {draft.pool for draft in drafts}
        steps = [
            PlanStep("create", d, replaces=h.id if (h := held.get(d.name)) else None)
            for d in drafts
        ]
        return await super().perform(steps)

    async def _make(self, news: Sequence[_New], *, paused: bool = False) -> dict[str, Made]:
        made = await self._rows([new.entry for new in news])
        await self._enlist([(made[new.entry.name].id, new) for new in news])
        twins = [(made[new.entry.name].id, new) for new in news if new.entry.standby]
        await self._add_standbys(twins)
        if paused:
            await self.order([each.id for each in made.values()], "pause")
        return made

    async def _enlist(self, rows: Sequence[tuple[int, _New]]) -> None:
        values = [(id, new.head, new.number, new.entry.max_per_service) for id, new in rows]
        await self._execute("enlist", values, 4)

    async def _add_standbys(self, firsts: Sequence[tuple[int, _New]]) -> dict[int, int]:
        """Returns each standby's id by its twin's."""
        drafts = [replace(new.entry, name=new.entry.name + STANDBY) for _, new in firsts]
        made = await self._rows(drafts)
        seconds = {id: made[new.entry.name + STANDBY].id for id, new in firsts}
        await self._enlist([(seconds[id], new) for id, new in firsts])
        links = [link for a, b in seconds.items() for link in ((a, b, False), (b, a, True))]
        await self._execute("pair", links, 3)
        return seconds

    async def _execute(self, name: str, values: Sequence[tuple[object, ...]], width: int) -> None:
        for chunk in chunks(values, observers.CHUNK):
            await self.connection.execute(observers.SQL[name], *columns(chunk, width))

    async def _found(self, step: PlanStep) -> Made:
        entry = step.entry
        if step.replaces:
            await observers.lock_ids(self.connection, [step.replaces])
            await succession.replace(self.connection, [step.replaces])
        fields = entry.name, entry.kind, entry.pool, entry.spec, entry.labels
        limits = entry.per_observer, entry.max_per_service
        [(id, at)] = await self.connection.fetch(observers.SQL["create_group"], *fields, *limits)
        surplus = [] if step.like is None else await self._revive(id, entry, step.like)
        await self.change_items(id, entry.items or surplus, [])
        return Made(id, 0, at, None)

    async def _revive(self, head: int, entry: Draft, like: int) -> list[str]:
        """Deal the items as a stopped group had them, so that each is where its state is.

        Returns those for which their observers no longer have room.
        """
        wanted = None if entry.items is None else set(entry.items)
        dealt, earlier, surplus = {}, {}, []
        for number, id, items in await self.connection.fetch(SQL["earlier"], like):
            if kept := [item for item in items if wanted is None or item in wanted]:
                dealt[number], earlier[number] = kept[: entry.per_observer], id
                surplus += kept[entry.per_observer :]
        shares: dict[int, _Share] = {}
        await self._hand_out(head, entry, dealt, shares, paused=False)
        await self._resize(shares.values(), ())
        await succession.restore(self.connection, {shares[n].id: id for n, id in earlier.items()})
        return surplus

    async def _reshape(self, entry: Draft, before: Stored) -> None:
        """Any change to an entry that is, or becomes, more than a plain row."""
        [own] = await observers.lock_ids(self.connection, [before.id])
        kin = await self.connection.fetch(SQL["kin"], [own.id], [own.twin])
        rows = await observers.lock_ids(self.connection, [own.id, *(each["id"] for each in kin)])
        seconds = {each["id"] for each in kin if each["standby"]}
        firsts = [row for row in rows if row.id not in seconds and not row.is_group]
        if before.standby and not entry.standby:
            await super()._order([(row, "stop", row.pool) for row in rows if row.id in seconds])
            await self._execute("pair", [(row.id, None, False) for row in firsts], 3)
            rows = [replace(row, twin=None) for row in rows if row.id not in seconds]
        fields = entry.pool, entry.spec, entry.labels, entry.per_observer, entry.max_per_service
        await self.connection.execute(
            observers.SQL["reshape"], [r.id for r in rows], own.id, *fields
        )
        own_now = next(row for row in rows if row.id == own.id)
        own_now.generation += 1
        self.unsettled.add(entry.pool)
        self.dispatch.renew |= entry.standby != before.standby
        if entry.standby and not before.standby:
            await self._double(entry, firsts, {each["id"]: each["number"] for each in kin})
        if entry.pool != before.pool or not same(entry.spec, before.spec):
            live = not needs_restart(entry, before)
            running = [row for row in rows if not (row.is_group or (live and _works(row)))]
            await self._in_turn([(row, "update", entry.pool) for row in running])
            await self._subscribe([row.id for row in running])
        if entry.per_observer:
            await self._redeal(own.id, entry, before)

    async def _double(
        self, entry: Draft, firsts: Sequence[Row], numbers: Mapping[int, int]
    ) -> None:
        news = [
            (r.id, _New(replace(entry, name=r.name), r.head, numbers.get(r.id))) for r in firsts
        ]
        seconds = await self._add_standbys(news)
        for row in firsts:
            row.twin = seconds[row.id]
        paused = [seconds[row.id] for row in firsts if row.wanted == "pause"]
        rows = await observers.lock_ids(self.connection, paused)
        await super()._order([(row, "pause", row.pool) for row in rows])

    async def _redeal(self, head: int, entry: Draft, before: Stored) -> None:
        wanted, had = entry.items or [], before.items or []
        gone = [] if entry.items is None else list(set(had).difference(wanted))
        await self.change_items(head, wanted, gone, resized=True)

    async def change_items(
        self, head: int, add: Sequence[str], remove: Sequence[str], *, resized: bool = False
    ) -> tuple[int, int]:
        """Returns how many were added and removed. It reads only the observers that it changes.

        With `resized`, those that have more than `per_observer` hand the rest on.
        """
        [(name, kind, pool, spec, labels, per, most, wanted)] = await self.connection.fetch(
            SQL["group"], head
        )
        entry = Draft(name, kind, pool, spec, labels, per_observer=per, max_per_service=most)
        lost = await self._take_back(head, remove)
        if resized:
            excess = [item for (item,) in await self.connection.fetch(SQL["excess"], head, per)]
            lost += await self._take_back(head, excess)
            add = list(dict.fromkeys([*excess, *add]))
        new = await self._absent(head, add)
        found = await self.connection.fetch(SQL["shares"], head, list(lost), per, len(new))
        shares = {n: _Share(id, twin, size - lost[id]) for n, id, twin, size, _ in found}
        takers = {n: shares[n].size for n, *_, takes in found if takes}
        last = await self.connection.fetchval(SQL["last_number"], head) or 0
        dealt = dealing.deal(new, takers, per, last)
        told = {share.id for n, share in shares.items() if n in dealt or share.id in lost}
        opened = await self._hand_out(head, entry, dealt, shares, paused=wanted == "pause")
        await self._resize([s for n, s in shares.items() if s.id in told or n in dealt], told)
        # Only a new observer makes room for more, so the count is seldom needed.
        large = opened and max(dealt) * per > MAX_ITEMS
        if large and await self.connection.fetchval(SQL["total"], head) > MAX_ITEMS:
            raise Rejection(413, f"a group may have {MAX_ITEMS:,} items at most")
        return len(new), lost.total()

    async def _absent(self, head: int, items: Sequence[str]) -> list[str]:
        absent = []
        for chunk in chunks(items, ITEMS_A_STATEMENT):
            absent += [item for (item,) in await self.connection.fetch(SQL["absent"], head, chunk)]
        return absent

    async def _take_back(self, head: int, items: Sequence[str]) -> Counter[int]:
        """Returns how many each observer has lost."""
        lost: Counter[int] = Counter()
        for chunk in chunks(items, ITEMS_A_STATEMENT):
            lost.update(id for (id,) in await self.connection.fetch(SQL["remove"], head, chunk))
        return lost

    async def _hand_out(
        self,
        head: int,
        entry: Draft,
        dealt: Mapping[int, list[str]],
        shares: dict[int, _Share],
        *,
        paused: bool,
    ) -> bool:
        """Store items by number, and add them to `shares`. Returns whether it made observers."""
        news = {
            n: _New(replace(entry, name=dealing.member_name(entry.name, n)), head, n)
            for n in dealt
            if n not in shares
        }
        made = await self._make(list(news.values()), paused=paused) if news else {}
        shares |= {n: _Share(made[new.entry.name].id, None, 0) for n, new in news.items()}
        values = [(item, shares[n].id) for n, items in dealt.items() for item in items]
        for chunk in chunks(values, ITEMS_A_STATEMENT):
            await self.connection.execute(SQL["add"], head, *columns(chunk, 2))
        for n, items in dealt.items():
            shares[n].size += len(items)
        return bool(news)

    async def _resize(self, shares: Iterable[_Share], told: Iterable[int]) -> None:
        """Store sizes, have the running copies of `told` told, and stop those with no items."""
        values, empty, running = [], [], set(told)
        for share in shares:
            tell = share.id in running and share.size > 0
            values.append((share.id, share.size, tell))
            values += [(share.twin, 0, tell)] if share.twin else []
            empty += [] if share.size else [share.id]
        await observers.lock_ids(self.connection, [id for id, _, _ in values])
        await self._execute("resize", values, 3)
        await self.order(empty, "stop")
        self.dispatch.renew |= bool(running)

    async def touch(self, head: Row) -> None:
        """An operator has changed this group's items, so no rollout may put earlier ones back."""
        await self._execute("order_groups", [(head.id, head.wanted)], 2)

    async def downgrade(self, ids: Iterable[int], to: int) -> int:
        rows = await observers.lock_ids(self.connection, ids)
        heads = [row.id for row in rows if row.is_group]
        changed = await super().downgrade([row.id for row in rows if not row.is_group], to)
        for head in heads:
            kin = await self.connection.fetch(SQL["kin"], [head], [])
            changed += bool(await super().downgrade([each["id"] for each in kin], to))
        return changed

    async def end_as(self, endings: Mapping[int, tuple[Ending, str]]) -> None:
        rows = await observers.lock_ids(self.connection, endings)
        await super().end_as({**endings, **{r.twin: endings[r.id] for r in rows if r.twin}})

    async def _order(self, orders: Sequence[Ordering]) -> int:
        """An order to a group or to a pair's first row reaches all their rows."""
        if not any(row.is_group or row.twin for row, _, _ in orders):
            return await super()._order(orders)
        given = {row.id: (row, verb, pool) for row, verb, pool in orders}
        heads = [row for row, _, _ in orders if row.is_group and row.wanted != "stop"]
        twins = [row.twin for row, _, _ in orders if row.twin]
        kin = await self.connection.fetch(SQL["kin"], [row.id for row in heads], twins)
        others = await observers.lock_ids(self.connection, {k["id"] for k in kin} - given.keys())
        # Each row, with the id of the one that was given its order.
        reached = [(row, row.id) for row, _, _ in orders if not row.is_group]
        reached += [(row, row.head if row.head in given else row.twin or 0) for row in others]
        generations = [row.generation for row, _ in reached]
        await self._in_turn([(row, *given[id][1:]) for row, id in reached])
        changed = {
            id for (r, id), was in zip(reached, generations, strict=True) if r.generation != was
        }
        wishes = [(row, _WANTED.get(given[row.id][1], row.wanted)) for row in heads]
        kept = [(row.id, wish) for row, wish in wishes if row.id in changed or wish != row.wanted]
        await self._execute("order_groups", kept, 2)
        return len(changed.union(id for id, _ in kept))

    async def _in_turn(self, orders: Sequence[Ordering]) -> None:
        """A running copy of a pair only notes a restart, until `arranging` gives it its turn."""
        now, later = [], []
        for row, verb, pool in orders:
            runs = row.status == "processing" and not row.ordered
            if row.twin and runs and (verb == "restart" or verb == "update"):
                later.append((row, lifecycle.owe(row, verb)))
            else:
                now.append((row, verb, pool))
            if row.directed and verb not in ("stop", "pause"):
                self.unsettled.add(pool)
        await super()._order(now)
        if later:
            await observers.store(self.connection, later)
            await self.connection.execute(observers.SQL["owe"], [row.id for row, _ in later])

"""Commits and attempt counts, in order, with all that have arrived in one transaction."""

import asyncio
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn, cast

from msgspec import Struct

from everwatch.common.fleet import outbox
from everwatch.common.fleet.duties import Duties
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.events import PARK_AFTER
from everwatch.common.postgres import deadlines, observers
from everwatch.common.postgres.database import LONG, PATIENCE, Connection, columns, statements
from everwatch.common.postgres.inboxes import TooWide, in_parts
from everwatch.common.util.errors import RowLocked
from everwatch.common.util.loops import Batcher, chunks_by, persist, repeat
from everwatch.observer_service.ipc.wire import Answer, Commit, Done, Stale, Tried
from everwatch.observer_service.supervisor.ownership.locked import Locked
from everwatch.observer_service.supervisor.runners.handle import Handle

SQL = statements(__file__)

# About 400 small commits: runners work on the answers to one batch while the next is stored.
BATCH_BYTES = 2**19
ROW_BYTES = 1000
# With more events unsent than this, a commit that adds to them returns only when they have gone.
OUTBOX_LIMIT = 500_000


class Queued(Struct):
    message: Commit | Tried
    epoch: int
    runner: Handle
    at: float
    # Counts up. The row keeps the last that was stored, which makes a retry harmless.
    number: int

    @property
    def id(self) -> int:
        return self.message.id


class After(Struct):
    id: int
    call: Callable[[], None]


class Retry(Struct):
    """It is time to try again what is held for these observers."""

    ids: set[int]


Item = Queued | After | Retry
# By observer and epoch: the number up to which its entries are stored.
Reached = dict[tuple[int, int], int]


def _weigh(entry: Item) -> int:
    if not isinstance(entry, Queued) or not isinstance(commit := entry.message, Commit):
        return ROW_BYTES // 10
    bodies = (*commit.changes.values(), *(event.body for event in commit.events))
    return ROW_BYTES + sum(ROW_BYTES // 4 + len(body or b"") for body in bodies)


class Commits:
    def __init__(self, me: int, duties: Duties, woken: Callable[[set[int]], None]) -> None:
        self._me, self._duties, self._woken = me, duties, woken
        self._loop = asyncio.get_running_loop()
        self.queue: Batcher[Item] = Batcher(self._take, BATCH_BYTES, _weigh)
        self._numbers = itertools.count(1)
        self._tried: dict[int, Queued] = {}
        # By observer with a locked row: everything of its that waits, in order.
        self.held: dict[int, list[Queued | After]] = {}
        self._locked = Locked("a commit")
        # By observer: the last entry of its copy that Postgres confirmed. Infinite once it has
        # lost one, since later commits must not land on an earlier state.
        self.stored: dict[int, float] = {}
        self._added = False
        # Answers that wait for the outbox to shrink, or None while it is small.
        self.withheld: list[tuple[Handle, Answer]] | None = None

    def add(self, runner: Handle, epoch: int, message: Commit | Tried) -> None:
        entry = Queued(message, epoch, runner, self._loop.time(), next(self._numbers))
        if isinstance(message, Tried):
            # A crash loop during an outage must not fill the queue.
            queued = self._tried.get(message.id)
            if queued and queued.epoch == epoch and not message.blames_event:
                earlier = cast(Tried, queued.message)
                message.error = message.error or earlier.error
                message.in_hand, message.crashed = earlier.in_hand, earlier.crashed
                queued.message, queued.at = message, entry.at
                return
            self._tried[message.id] = entry
        self.queue.add(entry)

    def after(self, observer: int, call: Callable[[], None]) -> None:
        """Call it once everything added so far for the observer is stored."""
        if self.queue.idle and observer not in self.held:
            call()
        else:
            self.queue.add(After(observer, call))

    async def watch_outbox(self, tick: float) -> NoReturn:
        async def look() -> None:
            if self._added or self.withheld is not None:
                self._added = False
                if await outbox.depth(self._duties.database, exact=False) > OUTBOX_LIMIT:
                    self.withheld = self.withheld or []
                    return
                for runner, answer in self.withheld or ():
                    runner.send(answer)
                self.withheld = None

        await repeat("measuring the outbox", look, tick)

    async def _take(self, batch: list[Item]) -> None:
        if due := {id for item in batch if isinstance(item, Retry) for id in item.ids}:
            await self._retry(due)
        await self._settle([item for item in batch if not isinstance(item, Retry)])

    async def _retry(self, ids: set[int]) -> None:
        """What is held is older than all in the queue, so it goes first."""
        items = [item for id in ids for item in self.held.pop(id)]
        for batch in chunks_by(items, _weigh, BATCH_BYTES):
            await self._hold_blocked([item for item in batch if isinstance(item, Queued)])
            await self._settle(batch)
        self._locked.clear(ids - self.held.keys())
        # So that a crash loop's further counts replace the held one.
        for item in (item for id in ids for item in reversed(self.held.get(id, ()))):
            if isinstance(item, Queued) and isinstance(item.message, Tried):
                self._tried.setdefault(item.id, item)

    async def _settle(self, batch: list[Queued | After]) -> None:
        entries = [entry for entry in batch if isinstance(entry, Queued)]
        for entry in entries:
            if self._tried.get(entry.message.id) is entry:
                del self._tried[entry.message.id]
        if entries:
            await in_parts(entries, self._commit)
        for item in batch:
            if isinstance(item, After):
                self.held[item.id].append(item) if item.id in self.held else item.call()

    async def _commit(self, entries: Sequence[Queued], most: int | None) -> None:
        while True:
            store = partial(self._store, self._free(entries), most)
            try:
                stored, locked, dispatch = await persist(
                    "committing", store, unless=(TooWide, RowLocked)
                )
                break
            except RowLocked:
                await self._hold_blocked(entries)
        self.stored |= {id: n for (id, _), n in stored.items() if n > self.stored.get(id, 0)}
        self._hold(locked)
        self._answer(entries, stored)
        self._woken(dispatch.wakes.pop(self._me, set()))
        self._duties.publisher.dispatch(dispatch)

    def _free(self, entries: Sequence[Queued]) -> Sequence[Queued]:
        return [entry for entry in entries if entry.id not in self.held] if self.held else entries

    def _hold(self, ids: set[int]) -> None:
        self.held |= {id: [] for id in ids}
        self._locked.retry(ids, partial(self.queue.add, Retry(ids)))

    async def _hold_blocked(self, entries: Sequence[Queued]) -> None:
        """The fence skips a locked observer. Locks on its other rows are sought only on need."""
        keys, events = set[tuple[int, str]](), set[tuple[int, int | None]]()
        for message in (entry.message for entry in self._free(entries)):
            if isinstance(message, Commit):
                keys |= {(message.id, key) for key in message.changes}
                if message.ack is not None:
                    events.add((message.id, message.ack))
            elif message.blames_event:
                events.add((message.id, message.in_hand))
        if keys or events:
            asked = *columns(keys, 2), *columns(events, 2)
            look = partial(self._duties.database.fetch, SQL["blocked"], *asked)
            self._hold({id for (id,) in await persist("committing", look)})

    def _answer(self, entries: Sequence[Queued], stored: Reached) -> None:
        for entry in entries:
            if self.held and entry.id in self.held:
                self.held[entry.id].append(entry)
            elif isinstance(commit := entry.message, Commit):
                fenced = entry.number > stored.get((commit.id, entry.epoch), 0)
                answer = Stale(commit.call) if fenced else Done(commit.call)
                if commit.events:
                    self._added = True
                    self._duties.relay.outbox.ring()
                if commit.events and self.withheld is not None:
                    self.withheld.append((entry.runner, answer))
                else:
                    entry.runner.send(answer)

    async def _store(
        self, entries: Sequence[Queued], most: int | None
    ) -> tuple[Reached, set[int], Dispatch]:
        """Returns how far each copy is stored, and the observers whose rows are locked."""
        locked: set[int] = set()
        if not entries:
            return {}, locked, Dispatch()
        last = {(entry.id, entry.epoch): entry.number for entry in entries}
        stateful = {e.id for e in entries if isinstance(e.message, Commit) and e.message.changes}
        asked = columns(sorted((*copy, n, copy[0] in stateful) for copy, n in last.items()), 4)
        async with self._duties.database.transaction(LONG, patience=PATIENCE) as connection:
            fence = await connection.fetch(observers.SQL["fence"], self._me, *asked)
            before = {(id, epoch): number for id, epoch, number in fence}
            undone = {copy for copy, n in before.items() if n < self.stored.get(copy[0], 0)}
            for copy in undone:
                self.stored[copy[0]] = math.inf
                del before[copy]
            current = [entry for entry in entries if (entry.id, entry.epoch) in before]
            new = [entry for entry in current if entry.number > before[entry.id, entry.epoch]]
            commits = [entry.message for entry in new if isinstance(entry.message, Commit)]
            dispatch = await _write(connection, commits, most)
            await self._count(connection, current, before)
            stored = {copy: last[copy] for copy in before}
            if left := last.keys() - before.keys() - undone:
                rest = await connection.fetch(SQL["passed_over"], self._me, [id for id, _ in left])
                stored |= {(id, epoch): n for id, epoch, n, _ in rest if (id, epoch) in left}
                locked = {id for id, epoch, _, ours in rest if ours and (id, epoch) in left}
        return stored, locked, dispatch

    async def _count(self, connection: Connection, entries: list[Queued], before: Reached) -> None:
        """A count is written also on a retry, since a later one may have taken its entry."""
        now, latest = self._loop.time(), {}
        for entry in entries:
            if isinstance(tried := entry.message, Tried):
                wait = None if tried.wait is None else tried.wait - (now - entry.at)
                latest[tried.id] = (tried.id, tried.attempt, wait, tried.error, tried.stalled)
                if tried.blames_event and entry.number > before[entry.id, entry.epoch]:
                    failed = (tried.id, tried.in_hand, tried.error, PARK_AFTER)
                    await connection.execute(SQL["event_failed"], *failed)
        if latest:
            await connection.execute(observers.SQL["tried"], *columns(latest.values(), 5))


async def _write(connection: Connection, commits: list[Commit], most: int | None) -> Dispatch:
    values = {(c.id, key): value for c in commits for key, value in c.changes.items()}
    kept = columns(((*key, value) for key, value in values.items() if value is not None), 3)
    dropped = columns((key for key, value in values.items() if value is None), 2)
    acks = [commit.ack for commit in commits if commit.ack is not None]
    if values or acks:
        await connection.execute(SQL["write"], *kept, *dropped, acks)
        await deadlines.show(connection, values)
    events = [event for commit in commits for event in commit.events]
    return await outbox.add(connection, events, most) if events else Dispatch()

"""Observers that wait on their inboxes. One is looked at only when something may have come."""

import asyncio
from collections import deque
from collections.abc import Iterable
from functools import partial

from everwatch.common.model.events import Envelope
from everwatch.common.postgres.database import Database, statements
from everwatch.common.util.loops import Batcher, persist
from everwatch.observer_service.ipc.wire import Fetched
from everwatch.observer_service.supervisor.runners.handle import Handle

SQL = statements(__file__)

EVENTS, EVENT_BYTES = 200, 256 * 1024
# The most that one fetch reads, and that may wait on its way to a runner before the next.
OBSERVERS, FETCH_BYTES = 500, 8 * 2**20
CONGESTION_PAUSE = 0.02
# A sweep makes up for lost wake-ups. It looks this many renewals back, since a transaction may
# commit well after it drew its numbers; and once in so many renewals, that far back.
NEAR, FAR = 3, 60


class InboxReads:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: dict[int, tuple[Handle, int, int]] = {}
        self._due: set[int] = set()
        self.queue = Batcher(self._fetch, OBSERVERS)
        # How many observers a fetch asks for: fewer while their events do not fit in one.
        self._width = OBSERVERS
        self.sweeps = Batcher(self._sweep)
        self._marks = deque([0] * FAR, maxlen=FAR)
        self._renewals = 0

    def wait(self, observer: int, runner: Handle, call: int, after: int) -> None:
        self.forget(observer)
        self._waiting[observer] = (runner, call, after)
        self.wake([observer])

    def forget(self, observer: int) -> None:
        if reader := self._waiting.pop(observer, None):
            reader[0].send(Fetched(reader[1], []))

    def wake(self, observers: Iterable[int]) -> None:
        for observer in observers:
            if observer in self._waiting and observer not in self._due:
                self._due.add(observer)
                self.queue.add(observer)

    def renewed(self, highest: int) -> None:
        """Takes the highest number in any inbox."""
        self._marks.append(highest)
        self._renewals += 1
        since = self._marks[0 if self._renewals % (FAR // 2) == 0 else -NEAR - 1]
        if since < highest and self._waiting and self.sweeps.idle:
            self.sweeps.add(since)

    async def _sweep(self, since: list[int]) -> None:
        if self._marks[-1] - since[0] > len(self._waiting):
            self.wake(self._waiting)
        else:
            grown = partial(self._database.fetch, SQL["grown"], since[0])
            self.wake(observer for (observer,) in await persist("sweeping inboxes", grown))

    async def _fetch(self, observers: list[int]) -> None:
        self._due.difference_update(observers)
        ready = self._uncongested(observers)
        if not (asked := {id: self._waiting[id] for id in ready[: self._width]}):
            return
        limits = EVENTS, EVENT_BYTES, FETCH_BYTES
        after = [seq for _, _, seq in asked.values()]
        fetch = partial(self._database.fetch, SQL["fetch"], list(asked), *limits, after)
        rows = await persist("reading inboxes", fetch)
        cut = sum(len(row["body"]) for row in rows) >= FETCH_BYTES
        served = ready.index(rows[-1]["id"]) + 1 if cut else len(asked)
        # A look behind an event is answered even if nothing is there.
        found: dict[int, list[tuple[int, Envelope]]]
        found = {id: [] for id in ready[:served] if asked[id][2]}
        for id, seq, *event in rows:
            found.setdefault(id, []).append((seq, Envelope(*event)))
        for id, events in found.items():
            if self._waiting.get(id) is asked[id]:
                runner, call, _ = self._waiting.pop(id)
                runner.send(Fetched(call, events))
        self._width = 2 * served if cut else min(2 * self._width, OBSERVERS)
        self.wake(ready[served:])

    def _uncongested(self, observers: list[int]) -> list[int]:
        """Those that wait in a runner which keeps up. The others are looked at again soon."""
        ready: list[int] = []
        later: list[int] = []
        for id in observers:
            if reader := self._waiting.get(id):
                (ready if reader[0].buffered() < FETCH_BYTES else later).append(id)
        if later:
            asyncio.get_running_loop().call_later(CONGESTION_PAUSE, self.wake, later)
        return ready

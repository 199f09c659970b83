"""Looks for dead services, and buries them by the rule in `terms`.

**Early:** the lock has closed; a settle time passes, in which an owner that saw that close kills
its runners; the canary has returned; a settle time passes again; the lease was not renewed since.

**Late:** the lease and the last proof are more than a term old; a challenge goes through the queue
of proofs; whoever consumes it finds no proof ahead of it; the lease was not renewed since.

Every process has a watcher. Only the keeper's reads the leases all the time, and the others' after
a sign of a death, so an idle fleet's cost grows no faster than the number of its services.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

from aio_pika.exceptions import ChannelNotFoundEntity

from everwatch.common.fleet import burial
from everwatch.common.fleet.installation import Installation
from everwatch.common.fleet.proofs import Proofs
from everwatch.common.model import terms
from everwatch.common.model.messages import Challenge
from everwatch.common.model.terms import Clock, Sighting
from everwatch.common.postgres.database import LEASES, Database, OwnConnection, statements
from everwatch.common.rabbitmq.probe import Probe
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Bell, pauses, repeat

SQL = statements(__file__)

LOOK_TIMEOUT = 2.0
# After a sign of a death the next look comes this soon, and then at ever longer intervals.
SOONEST_LOOK = 0.01

# Told after each look of the live services, and of those whose burial is all but certain.
Looked = Callable[[set[int], set[int]], None]


class Watcher:
    """Its connection also tells the pools when Postgres is away. `me` is its own service."""

    def __init__(
        self,
        installation: Installation,
        databases: Sequence[Database],
        publisher: Publisher,
        me: int | None,
        looked: Looked,
    ) -> None:
        self._installation, self._settings = installation, installation.settings
        self._databases, self._publisher, self._me, self._looked = databases, publisher, me, looked
        self.proofs = Proofs(installation, self._unanswered)
        self._probe = Probe(installation.dial)
        self._loop, self._bell = asyncio.get_running_loop(), Bell()
        self._alarmed_at = self._watch_until = self._doubted_at = -math.inf
        # Since when our connection has seen one server, whose clock did not jump.
        self._steady_since = math.inf
        self._clock = Clock(0, 0, 0)
        self._look_owed = False
        self._tasks = asyncio.TaskGroup()
        # The steps under way, by (step, service).
        self._steps: dict[tuple[str, int], asyncio.Task[None]] = {}
        self._dying: set[int] = set()
        self.live: set[int] = set()

    def watch(self) -> None:
        """Read the leases for the next term, and at least once however busy this process is."""
        self._watch_until, self._look_owed = self._loop.time() + self._settings.term, True

    def look(self) -> None:
        self.watch()
        self._bell.ring()

    def hurry(self) -> None:
        """There is a hint that a service has just died."""
        self.watch()
        if (now := self._loop.time()) > self._alarmed_at + self._settings.tick:
            self._alarmed_at = now
            self._bell.ring()

    async def burials(self) -> None:
        """Wait a little for the burials that are under way."""
        if tasks := [task for (step, _), task in self._steps.items() if step != "challenge"]:
            await asyncio.wait(tasks, timeout=self._settings.tick / 2)

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self.proofs.run())
                if self._me is not None:
                    # After a death a service is flooded with returned messages, and slow to dial.
                    ready = repeat("opening the probe", self._probe.connection, self._settings.tick)
                    self._tasks.create_task(ready)
                await self._keep_connected()
        finally:
            self._probe.close()

    async def _keep_connected(self) -> NoReturn:
        outage, waits = Outage("watching the services"), pauses()
        while True:
            try:
                own = OwnConnection(await self._databases[0].connect(), LOOK_TIMEOUT)
            except Unavailable as error:
                self._mark(error)
                outage.failed(error)
            else:
                self._mark(None)
                try:
                    await self._watch(own, outage)
                except Unavailable as error:
                    outage.failed(error)
                finally:
                    own.connection.terminate()
            await asyncio.sleep(next(waits))

    def _mark(self, down: Unavailable | None) -> None:
        for database in self._databases:
            database.mark(down)

    async def _watch(self, own: OwnConnection, outage: Outage) -> NoReturn:
        own.connection.add_termination_listener(lambda _: self._bell.ring())
        self._steady_since, follow_at, tick = self._loop.time(), 0.0, self._settings.tick
        # Whatever waited for a look while Postgres was away still does.
        self.watch()
        # Behind a pooler our own connection would not end with a restart of Postgres.
        direct = not self._databases[0].pooled
        ((horizon, at),) = await own.fetch(SQL["horizon"])
        self._clock = Clock(at, self._steady_since, self._loop.time())
        horizon = horizon if direct else None
        first = await self._read(own, horizon)
        locked_at_first = {(seen.id, seen.renewals) for seen in first if direct and seen.locked}
        suspected: set[int] = set()
        while True:
            now, pause = self._loop.time(), tick
            if now >= follow_at or own.connection.is_closed():
                follow_at = now + 0.9 * tick
                if await self._installation.follow(own):
                    self.proofs.doubt.ring()
                outage.over()
            if self._look_owed or now < self._watch_until or self._steps:
                self._look_owed = False
                watched_for = self.proofs.watched_for
                services = await self._read(own, horizon)
                connected_for = min(now - self._steady_since, watched_for)
                suspects = self._suspect(services, locked_at_first, connected_for)
                if suspects - suspected:
                    self._alarmed_at = now
                suspected = suspects
                pause = self._pause(services, suspects)
            await self._bell.wait(pause)

    async def _read(self, own: OwnConnection, horizon: int | None) -> list[Sighting]:
        asked = self._loop.time()
        rows = await own.fetch(SQL["look"], LEASES, horizon, self._settings.term)
        if services := [Sighting(*row) for row in rows]:
            earlier, self._clock = self._clock, Clock(services[0].at, asked, self._loop.time())
            if terms.jumped(earlier, self._clock, self._settings.settle):
                self._steady_since = self._loop.time()
        return services

    def _suspect(
        self, services: list[Sighting], locked_at_first: set[tuple[int, int]], connected_for: float
    ) -> set[int]:
        term, settle, suspects = self._settings.term, self._settings.settle, set()
        for seen in services:
            if seen.id != self._me and terms.lock_closed(seen, locked_at_first):
                suspects.add(seen.id)
                self._begin("early", seen.id, partial(self._bury_early, seen))
            if seen.id != self._me and terms.may_challenge(seen, connected_for, term, settle):
                self._begin("challenge", seen.id, partial(self._challenge, seen))
        if any(seen.until - seen.at < term / 2 for seen in services) and self._may_doubt():
            # A challenge may follow, so find out now whether our node can deliver one.
            self.proofs.doubt.ring()
        self.live = {seen.id for seen in services}
        self._looked(self.live, self._dying)
        return suspects

    def _may_doubt(self) -> bool:
        if due := self._loop.time() > self._doubted_at + self._settings.term:
            self._doubted_at = self._loop.time()
        return due

    def _pause(self, services: list[Sighting], suspects: set[int]) -> float:
        tick, settle = self._settings.tick, self._settings.settle
        expiries = [left for seen in services if (left := seen.until + settle - seen.at) >= 0]
        # Someone's time has run out, or soon will.
        longest = tick / 2 if suspects or len(expiries) < len(services) else tick
        backing_off = (self._loop.time() - self._alarmed_at) / 4
        return max(SOONEST_LOOK, min(longest, backing_off, *expiries))

    def _begin(self, step: str, service: int, call: Callable[[], Awaitable[None]]) -> None:
        async def take() -> None:
            try:
                await call()
            except Unavailable as error:
                logging.getLogger("everwatch").debug("cannot bury %d yet: %s", service, error)
            finally:
                del self._steps[step, service]

        if (step, service) not in self._steps:
            self._steps[step, service] = self._tasks.create_task(take())

    async def _bury_early(self, seen: Sighting) -> None:
        settled = self._loop.time() + self._settings.settle
        # A service that names no queue has no witness there to close.
        if seen.queue is not None:
            await self._probe.connection()
        await asyncio.sleep(settled - self._loop.time())
        if seen.queue is None or await self._canary_returned(seen.queue):
            await self._bury(seen.id, seen.renewals, late=False)

    async def _canary_returned(self, queue: str) -> bool:
        connection = await self._probe.connection()
        async with connection.guard(2 * self._settings.tick):
            with suppress(ChannelNotFoundEntity):
                async with connection.brief_channel() as channel:
                    found = (await channel.get_queue(queue)).declaration_result
                return terms.canary_returned(found.message_count, found.consumer_count)
        return False

    async def _challenge(self, seen: Sighting) -> None:
        await self.proofs.send(Challenge(seen.id, seen.renewals, seen.at))
        await asyncio.sleep(self._settings.tick / 2)

    def _unanswered(self, challenge: Challenge) -> None:
        service, renewals = challenge.service, challenge.renewals
        self._begin("late", service, partial(self._bury, service, renewals, late=True))

    async def _bury(self, service: int, renewals: int, *, late: bool) -> None:
        self._dying.add(service)
        try:
            await asyncio.sleep(0 if late else self._settings.settle)
            database, term = self._databases[0], self._settings.term
            if freed := await burial.bury(database, term, service, renewals, late=late):
                self._publisher.dispatch(freed)
        finally:
            self._dying.discard(service)
        self.look()

"""Finds dead services and frees their observers. Every service and manager does this.

A service keeps its observers while either of two witnesses stands, so burial must see both gone,
in this order:

1. The Postgres witness is gone: the lease expired, or the lock of its connection vanished.
2. A settle time passes, in which an owner that saw a close kills its runners.
3. Its stop queue is gone, as seen over a connection at least one term old. A younger one could be
   to a restarted broker, whose predecessor's word the owner may still trust.
4. The settle time passes again.
5. The row is marked dead, unless the lease was renewed since step 1.
"""

import asyncio
import logging
import random
from collections.abc import Callable, Sequence
from typing import NoReturn

from aiormq.exceptions import ChannelLockedResource, ChannelNotFoundEntity

from everwatch.common.model import lifecycle
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.postgres import observers
from everwatch.common.postgres.database import (
    LEASES,
    LONG,
    Connection,
    Database,
    OwnConnection,
    statements,
)
from everwatch.common.rabbitmq.connection import Link
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Bell, chunks, pauses

SQL = statements(__file__)
log = logging.getLogger("everwatch")

LOOK_TIMEOUT = 2.0
# After a sign of a death the next look comes this soon, and then at ever longer intervals.
SOONEST_LOOK = 0.01

# Is told after each look which services are live, and which of them half buried.
Looked = Callable[[set[int], set[int]], None]


def postgres_witness_gone(*, expired: bool, locked: bool, seen_locked: bool) -> bool:
    """A missing lock counts only if this same connection saw it held: a restart drops them all."""
    return expired or (seen_locked and not locked)


async def end_service(
    database: Database, term: float, service: int, renewals: int | None, status: str = "dead"
) -> Dispatch | None:
    """Mark a service ended and free its rows, in one transaction. None if that was refused.

    A locked row keeps its dead owner, so that nobody can claim it, until `free_rows` gets it.
    """
    async with database.transaction(LONG) as connection:
        name = await connection.fetchval(SQL["end"], service, renewals, status)
        if name is None:
            return None
        count, dispatch = await _free(connection, term, service)
    if status == "dead":
        log.warning("buried service %s; %d observers move", name, count)
    return dispatch


async def unfinished(database: Database) -> list[int]:
    """The ended services that still own rows."""
    return [id for (id,) in await database.fetch(SQL["unfinished"])]


async def free_rows(database: Database, term: float, service: int) -> Dispatch:
    """Free what a service that has already ended still owns."""
    async with database.transaction(LONG) as connection:
        return (await _free(connection, term, service))[1]


async def _free(connection: Connection, term: float, service: int) -> tuple[int, Dispatch]:
    dispatch, rng = Dispatch(), random.Random()
    died_at, now = (await connection.fetch(SQL["times"], service))[0]
    owned = await observers.lock(connection, "owner = $1", service)
    for chunk in chunks(owned, observers.CHUNK):
        changes = [(row, lifecycle.bury(row, died_at, now, term, rng)) for row in chunk]
        dispatch.tickets += (await observers.store(connection, changes)).tickets
    return len(owned), dispatch


class Watcher:
    """Watches the leases. Its connection also tells the pools when Postgres is away."""

    def __init__(
        self,
        settings: Settings,
        databases: Sequence[Database],
        publisher: Publisher,
        probe: Link,
        me: int | None,
        looked: Looked,
    ) -> None:
        """`me` is its own service, if it has one."""
        self._settings, self._databases = settings, databases
        self._publisher, self._probe, self._me, self._looked = publisher, probe, me, looked
        self._bell = Bell()
        self._alarmed_at = 0.0
        self._burying: dict[int, asyncio.Task[None]] = {}
        self._dying: set[int] = set()
        self.live: set[int] = set()

    def hurry(self) -> None:
        """There is a hint that a service has just died."""
        now = asyncio.get_running_loop().time()
        if now > self._alarmed_at + self._settings.tick:
            self._alarmed_at = now
            self.look()

    def look(self) -> None:
        self._bell.ring()

    async def burials(self) -> None:
        """Wait a little for the burials that are under way."""
        if self._burying:
            await asyncio.wait(self._burying.values(), timeout=self._settings.tick / 2)

    async def run(self) -> NoReturn:
        outage, waits = Outage("watching the services"), pauses()
        async with asyncio.TaskGroup() as tasks:
            while True:
                try:
                    line = OwnConnection(await self._databases[0].connect(), LOOK_TIMEOUT)
                except Unavailable as error:
                    self._mark(str(error))
                    outage.failed(error)
                else:
                    self._mark(None)
                    try:
                        await self._watch(line, tasks, outage)
                    except Unavailable as error:
                        outage.failed(error)
                    finally:
                        line.connection.terminate()
                await asyncio.sleep(next(waits))

    def _mark(self, down: str | None) -> None:
        for database in self._databases:
            database.mark(down)

    async def _watch(
        self, line: OwnConnection, tasks: asyncio.TaskGroup, outage: Outage
    ) -> NoReturn:
        loop, tick = asyncio.get_running_loop(), self._settings.tick
        seen_locked: set[int] = set()
        suspected: set[int] = set()
        line.connection.add_termination_listener(lambda _: self._bell.ring())
        while True:
            services = await line.fetch(SQL["look"], LEASES)
            outage.over()
            self.live = live = {service["id"] for service in services}
            seen_locked = live & seen_locked | {s["id"] for s in services if s["locked"]}
            suspects = {
                id: renewals
                for id, renewals, expired, locked in services
                if postgres_witness_gone(
                    expired=expired, locked=locked, seen_locked=id in seen_locked
                )
            }
            for id in suspects.keys() - self._burying.keys() - {self._me}:
                self._burying[id] = tasks.create_task(self._bury(id, suspects[id]))
            self._looked(live, self._dying)
            if suspects.keys() - suspected:
                self._alarmed_at = loop.time()
            suspected = set(suspects)
            pause = max(SOONEST_LOOK, (loop.time() - self._alarmed_at) / 4)
            await self._bell.wait(min(pause, tick / 2 if suspects else tick))

    async def _bury(self, service: int, renewals: int) -> None:
        settle, term = self._settings.settle, self._settings.term
        try:
            await asyncio.sleep(settle)
            if await self._stop_queue_gone(service):
                self._dying.add(service)
                await asyncio.sleep(settle)
                if freed := await end_service(self._databases[0], term, service, renewals):
                    self._publisher.dispatch(freed)
                self._bell.ring()
        except Unavailable as error:
            log.debug("cannot bury service %d yet: %s", service, error)
        finally:
            del self._burying[service]
            self._dying.discard(service)

    async def _stop_queue_gone(self, service: int) -> bool:
        connection = self._probe.current
        if connection.age < self._settings.term:
            return False
        async with connection.guard(self._settings.term):
            # Either answer closes the channel, so each probe has its own.
            channel = await connection.channel()
            try:
                await channel.queue_declare(self._publisher.names.stop_queue(service), passive=True)
            except ChannelNotFoundEntity:
                return True
            except ChannelLockedResource:
                return False
            await channel.close()
            return False

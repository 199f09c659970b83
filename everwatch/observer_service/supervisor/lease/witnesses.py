"""The two witnesses, each on a connection of its own that no bulk traffic can delay."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from everwatch.common.fleet.installation import Installation
from everwatch.common.postgres.database import LEASES, Database, OwnConnection, statements
from everwatch.common.rabbitmq.connection import Connection, Incoming, Link
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Bell, pauses
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.supervisor.lease.trust import Trust, Witness

SQL = statements(__file__)


class Condition(NamedTuple):
    """What a service says of itself with each renewal."""

    ready: bool
    leaving: bool
    busy: bool
    note: str
    cpu: float
    memory: int
    spare_runners: int


class News(NamedTuple):
    """What each renewal brings back."""

    draining: bool
    orders: bool
    moves: bool
    inbox: int


class Witnesses:
    """Calls `changed` after each change of trust, and always before closing a connection."""

    def __init__(
        self,
        installation: Installation,
        database: Database,
        service: int,
        *,
        changed: Callable[[], None],
        condition: Callable[[], Condition],
        news: Callable[[News], None],
        signalled: Callable[[bytes], None],
    ) -> None:
        self._names, settings = installation.names, installation.settings
        self._settings, self._database, self._service = settings, database, service
        self._changed, self._condition, self._news = changed, condition, news
        self._signalled = signalled
        self.trust = Trust(settings.term)
        self.renew = Bell()
        self.link = Link(installation.dial, "witness", self._attend, lambda: self._lose("broker"))

    def has(self, witness: Witness) -> bool:
        return self.trust.has(witness, kernel.now())

    async def lease(self) -> NoReturn:
        outage, waits = Outage("renewing the lease"), pauses()
        while True:
            try:
                line = OwnConnection(await self._database.connect(), self._settings.term)
                line.connection.add_termination_listener(closed := self._lease_closed)
                try:
                    await self._renew(line, outage)
                finally:
                    line.connection.remove_termination_listener(closed)
                    self._lose("postgres")
                    line.connection.terminate()
            except Unavailable as error:
                outage.failed(error)
            await asyncio.sleep(next(waits))

    async def _renew(self, line: OwnConnection, outage: Outage) -> None:
        # Behind a pooler the end of a connection means nothing, so only expiry may count.
        if not self._database.pooled:
            await line.fetch(SQL["hold"], LEASES, self._service)
        while True:
            sent, said = kernel.now(), (self.has("broker"), *self._condition())
            rows = await line.fetch(SQL["renew"], self._service, self._settings.term, *said)
            if not rows:
                self.trust.revoke()
                return
            if line.connection.is_closed():
                return
            outage.over()
            self._confirm("postgres", sent)
            self._news(News(*rows[0]))
            await self.renew.wait(max(0, sent + self._settings.tick - kernel.now()))

    def _lease_closed(self, _: object) -> None:
        self._lose("postgres")
        self.renew.ring()

    async def _attend(self, connection: Connection) -> NoReturn:
        names = self._names
        name = names.stop_queue(self._service)

        async def arrived(message: Incoming) -> None:
            self._signalled(message.body)

        async with connection.guard(self._settings.term):
            channel = await connection.channel(vital=True)
            await channel.declare_exchange(names.stop, "fanout", durable=True)
            queue = await channel.declare_queue(
                name, exclusive=True, arguments={"x-queue-type": "classic"}
            )
            await queue.bind(names.stop, "")
            await queue.consume(arrived, no_ack=True)
            queue = await channel.get_queue(name)
        while True:
            sent = kernel.now()
            # A round trip that publishes nothing, so that an alarm does not block it.
            async with connection.guard(self._settings.term):
                await queue.declare()
            if not connection.lost:
                self._confirm("broker", sent)
            await asyncio.sleep(max(0, sent + self._settings.tick - kernel.now()))

    def _confirm(self, witness: Witness, sent: float) -> None:
        had = self.has(witness)
        self.trust.confirm(witness, sent, kernel.now())
        self._changed()
        if not had and witness == "broker":
            self.renew.ring()

    def _lose(self, witness: Witness) -> None:
        self.trust.lose(witness)
        self._changed()

"""Proofs of life, and the challenges that queue behind them.

A service whose renewals are late sends proofs to a quorum queue, which only a majority of the
broker's nodes can confirm. The queue's one active consumer writes them to the rows, in order, and
acknowledges them afterwards. So when it reaches a challenge, every proof that was confirmed before
that challenge was sent is in the rows.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from aio_pika import DeliveryMode, Message

from everwatch.common.fleet.installation import Installation
from everwatch.common.model import messages, terms
from everwatch.common.model.messages import Challenge, Proof
from everwatch.common.postgres.database import statements
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import (
    Channel,
    Connection,
    Incoming,
    Link,
    consume_batches,
)
from everwatch.common.rabbitmq.driver import frames
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Bell, repeat, together

SQL = statements(__file__)

# A frozen consumer holds up every challenge, so the broker must drop it well within a term.
HEARTBEAT = 1


class _Open(NamedTuple):
    connection: Connection
    confirmed: Channel
    plain: Channel


class Proofs:
    """`unanswered` is given each challenge that no proof has met."""

    def __init__(self, installation: Installation, unanswered: Callable[[Challenge], None]) -> None:
        self._installation, self._database = installation, installation.database
        self._unanswered = unanswered
        self._names, self._settings = installation.names, installation.settings
        self._link = Link(installation.dial, "proofs", self._use, self._lost, HEARTBEAT)
        # With another node to go to, there must be time left to use it.
        self._patience = self._settings.term / min(2, len(self._settings.broker_nodes))
        self._loop = asyncio.get_running_loop()
        self._open: _Open | None = None
        self._consuming_since: float | None = None
        self._unable_until = 0.0
        self.connected = asyncio.Event()
        # Rung when this process may be on the wrong side of a partition.
        self.doubt = Bell()

    async def run(self) -> None:
        ask = partial(self.send, Proof())
        await together(self._link.run(), repeat("asking for a majority", ask, None, self.doubt))

    @property
    def watched_for(self) -> float:
        """For how long the queue cannot have been wiped or deleted without our noticing."""
        return 0.0 if self._consuming_since is None else self._loop.time() - self._consuming_since

    async def send(self, message: Proof | Challenge) -> None:
        """Returns once a majority has it. A node that gets none in time is left."""
        connection, channel, _ = self._current()
        outgoing = Message(messages.encode(message), delivery_mode=DeliveryMode.PERSISTENT)
        late = self._loop.call_later(self._patience, self._give_up, connection)
        try:
            async with connection.guard():
                await channel.default_exchange.publish(outgoing, self._names.proofs)
        finally:
            late.cancel()

    async def send_canary(self, queue: str) -> None:
        """For the witness, whose own connection must never publish."""
        connection, _, channel = self._current()
        async with connection.guard():
            await connection.driver.write(frames(channel, "", queue, b"canary"))

    def _give_up(self, connection: Connection) -> None:
        # An alarm is the whole cluster's, so another node would be no better.
        if not connection.driver.blocked:
            self._installation.nodes.leave(connection.node)
            connection.abort("no majority has confirmed a message")

    def _current(self) -> _Open:
        if self._open is None:
            raise Unavailable("RabbitMQ is unreachable")
        return self._open

    def _lost(self) -> None:
        self._open = self._consuming_since = None
        self.connected.clear()

    async def _use(self, connection: Connection) -> NoReturn:
        late = self._loop.call_later(self._patience, self._give_up, connection)
        try:
            await topology.declare_proofs(connection, self._names)
            confirmed = await connection.channel(vital=True, confirms=True)
            self._open = _Open(connection, confirmed, await connection.channel(vital=True))
        finally:
            late.cancel()
        self.connected.set()
        while self._database.down or self._loop.time() < self._unable_until:
            await asyncio.sleep(self._settings.tick / 5)
        await consume_batches(connection, self._names.proofs, self._handle, 1000, self._subscribed)

    def _subscribed(self) -> None:
        self._consuming_since = self._loop.time()

    async def _handle(self, batch: list[Incoming]) -> None:
        """A failure drops the connection, which returns all that it holds at once, in order."""
        proved: set[int] = set()
        try:
            for incoming in batch:
                with suppress(*messages.MALFORMED):
                    match messages.decode_proof(incoming.body):
                        case Proof(service) if service is not None:
                            proved.add(service)
                        case Challenge() as challenge:
                            await self._write(proved)
                            await self._judge(challenge)
            await self._write(proved)
        except Unavailable:
            self._unable_until = self._loop.time() + self._settings.term
            raise

    async def _write(self, proved: set[int]) -> None:
        if proved:
            async with self._database.connection(2 * self._settings.tick) as connection:
                await connection.execute(SQL["write"], sorted(proved))
            proved.clear()

    async def _judge(self, challenge: Challenge) -> None:
        async with self._database.connection(2 * self._settings.tick) as connection:
            rows = await connection.fetch(SQL["last"], challenge.service)
        for proved_at, now in rows:
            if terms.out_of_time(challenge.at, proved_at, now, self._settings.term):
                self._unanswered(challenge)

"""Reaches the queues of start messages, and replaces them when their node is gone.

They are classic queues, each on one node, and hold nothing that the rows do not. Their names end
in a generation. Whoever reaches a majority of the cluster but not such a queue raises it; services
then move to the new queues, and upkeep fills those from the rows.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aio_pika.abc import AbstractQueue
from aio_pika.exceptions import ChannelNotFoundEntity

from everwatch.common.fleet.installation import Installation
from everwatch.common.fleet.proofs import Proofs
from everwatch.common.model.messages import Proof
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import Channel, Connection
from everwatch.common.rabbitmq.probe import Probe
from everwatch.common.util.errors import Unavailable


class StartQueues:
    def __init__(self, installation: Installation, proofs: Proofs) -> None:
        self._installation, self._proofs = installation, proofs
        self._names, self._settings = installation.names, installation.settings
        self.probe = Probe(installation.dial)
        # On the probe's present connection: its channel, and the queues that it has declared.
        self._known: tuple[Connection, Channel, set[str]] | None = None

    async def declare(self, connection: Connection, pool: str, service: int) -> None:
        async with self._reaching(connection):
            await topology.declare_start(connection, self._names, pool)
            await topology.declare_home(connection, self._names, pool, service)

    async def depth(self, pool: str) -> int:
        """How many messages wait in the pool's queue."""
        async with self._queue(pool) as queue:
            return queue.declaration_result.message_count or 0

    async def purge(self, pool: str) -> None:
        async with self._queue(pool) as queue:
            await queue.purge()

    @asynccontextmanager
    async def _queue(self, pool: str) -> AsyncIterator[AbstractQueue]:
        async with self._reaching(connection := await self.probe.connection()):
            if self._known is None or self._known[0] is not connection:
                self._known = (connection, await connection.channel(), set())
            _, channel, declared = self._known
            if (name := self._names.start(pool)) not in declared:
                await topology.declare_start(connection, self._names, pool)
                declared.add(name)
            yield await channel.get_queue(name)

    @asynccontextmanager
    async def _reaching(self, connection: Connection) -> AsyncIterator[None]:
        """Depending on its store, the broker refuses a lost node's queue or never answers."""
        generation = self._names.generation
        doubting = asyncio.create_task(self._doubt(connection, generation))
        try:
            async with connection.guard(2 * self._settings.term):
                try:
                    yield
                except ChannelNotFoundEntity:
                    with suppress(Unavailable):
                        await self._proofs.send(Proof())
                        await self._replace(generation)
                    raise
        finally:
            doubting.cancel()

    async def _doubt(self, connection: Connection, generation: int) -> None:
        tick = self._settings.tick
        while generation == self._names.generation:
            await asyncio.sleep(tick)
            with suppress(Unavailable):
                await self._proofs.send(Proof())
                # The broker was only slow, if it now answers this too.
                await asyncio.sleep(2 * tick)
                await self._replace(generation)
        connection.abort("a start queue's node is gone")

    async def _replace(self, generation: int) -> None:
        if await self._installation.raise_generation(generation):
            logging.getLogger("everwatch").warning(
                "a start queue cannot be reached, so new ones replace them all"
            )

"""The broker's side of a service's trust: its witness there, and its proofs of life."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from everwatch.common.model.messages import Proof
from everwatch.common.model.terms import Trust
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import Connection, Incoming, Link
from everwatch.common.rabbitmq.nodes import WITNESS
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import together
from everwatch.observer_service.ipc import kernel
from everwatch.observer_service.supervisor.registration import ThisService


class BrokerWitness:
    """Its connection holds the canary and takes signals, and no bulk traffic can delay it.

    Calls `changed` after each change of trust, and always before closing the connection.
    """

    def __init__(
        self,
        this: ThisService,
        trust: Trust,
        *,
        changed: Callable[[], None],
        signalled: Callable[[bytes], None],
    ) -> None:
        self._settings, self._service, duties = this
        self._names, self._proofs = duties.installation.names, duties.watcher.proofs
        self._trust, self._changed, self._signalled = trust, changed, signalled
        self._link = Link(duties.installation.dial, WITNESS, self._attend, self._lost)

    async def run(self) -> None:
        await together(self._link.run(), self._prove())

    def _lost(self) -> None:
        self._trust.lose("broker")
        self._changed()

    async def _attend(self, connection: Connection) -> NoReturn:
        async def arrived(message: Incoming) -> None:
            self._signalled(message.body)

        term, queue = self._settings.term, None
        async with connection.guard(term):
            channel = await connection.channel(vital=True)
            me = self._service
            signals = await topology.declare_own(channel, self._names, "stop", me, "", str(me))
            await signals.consume(arrived, no_ack=True)
        while queue is None:
            queue = await self._hold_canary(connection)
        while True:
            sent = kernel.now()
            # A round trip that publishes nothing, so that an alarm does not block it.
            async with connection.guard(term):
                await channel.set_qos(prefetch_count=0)
            if not connection.lost:
                self._trust.heard(queue, sent, kernel.now())
                self._changed()
            await asyncio.sleep(max(0, sent + self._settings.tick - kernel.now()))

    async def _hold_canary(self, connection: Connection) -> str | None:
        """One canary a queue: a second might arrive after a restart, and seem returned."""
        held, term = asyncio.Event(), self._settings.term

        async def arrived(_: Incoming) -> None:
            held.set()

        await self._proofs.connected.wait()
        name = self._names.fresh("witness", self._service)
        async with connection.guard(term):
            await topology.declare_witness(connection, name, term)
            channel = await connection.channel()
            await (await channel.get_queue(name, ensure=False)).consume(arrived)
        with suppress(Unavailable, TimeoutError):
            await self._proofs.send_canary(name)
            await asyncio.wait_for(held.wait(), term)
            connection.driver.watch(channel)
            return name
        async with connection.guard(term):
            await channel.close()
        return None

    async def _prove(self) -> NoReturn:
        """Each tick, but only while renewals are late."""
        term, tick = self._settings.term, self._settings.tick
        while True:
            sent, pause = kernel.now(), tick
            if self._trust.deadline and not self._trust.leased(sent, term - 1.2 * tick):
                try:
                    await self._proofs.send(Proof(self._service))
                except Unavailable:
                    pause = tick / 5
                else:
                    self._trust.proved(sent, kernel.now())
                    self._changed()
            await asyncio.sleep(max(0, sent + pause - kernel.now()))

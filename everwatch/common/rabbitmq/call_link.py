"""A process's connection for calls and their replies, which carries nothing else.

Its messages are transient and never acknowledged, so the broker returns none. Its queue has a new
name for each connection, since an earlier one's may be on a node that is gone.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import NoReturn

from aiormq.abc import DeliveredMessage

from everwatch.common.model.messages import MALFORMED
from everwatch.common.rabbitmq import driver
from everwatch.common.rabbitmq.connection import CONNECT_TIMEOUT, Channel, Connection, Dial, Link
from everwatch.common.rabbitmq.topology import Names, declare_own
from everwatch.common.util.errors import Unavailable


def key_of(service: int) -> str:
    """By which the exchange for signals reaches a service's queue for calls."""
    return f"calls.{service}"


class CallLink:
    def __init__(
        self,
        dial: Dial,
        names: Names,
        service: int | None,
        received: Callable[[bytes], None],
        lost: Callable[[], None] = lambda: None,
    ) -> None:
        self._names, self._service = names, service
        self._received, self._tell_lost = received, lost
        self._link = Link(dial, "calls", self._attend, self._lost)
        self._open: tuple[Connection, Channel] | None = None
        self.up = asyncio.Event()
        self.queue = ""

    @property
    def blocked(self) -> bool:
        return self._open is not None and self._open[0].driver.blocked

    async def run(self) -> NoReturn:
        await self._link.run()

    async def send(self, exchange: str, messages: Iterable[tuple[str, bytes]]) -> None:
        """Each is a routing key and a body. After `Unavailable`, they may or may not arrive."""
        if self._open is None:
            raise Unavailable("RabbitMQ is unreachable")
        connection, channel = self._open
        async with connection.guard():
            frames = [driver.frames(channel, exchange, key, body) for key, body in messages]
            await connection.driver.write(b"".join(frames), wait=True)

    async def _attend(self, connection: Connection) -> None:
        keys = [] if self._service is None else [key_of(self._service)]
        async with connection.guard(CONNECT_TIMEOUT):
            channel = await connection.channel(vital=True)
            queue = await declare_own(channel, self._names, "calls", self._service or 0, *keys)
            await driver.below(channel).basic_consume(queue.name, self._delivered, no_ack=True)
        if not connection.lost:
            self._open, self.queue = (connection, channel), queue.name
            self.up.set()

    async def _delivered(self, message: DeliveredMessage) -> None:
        try:
            self._received(message.body)
        except MALFORMED as error:
            logging.getLogger("everwatch").warning("dropped a malformed call or reply: %s", error)

    def _lost(self) -> None:
        self._open = None
        self.up.clear()
        self._tell_lost()

"""Connections to RabbitMQ that we reconnect ourselves.

aio-pika's robust connection would subscribe again with its old prefetch, and notices a loss late.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeAlias, cast

from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError
from pamqp.exceptions import PAMQPException

from everwatch.common.rabbitmq import driver
from everwatch.common.rabbitmq.misconfiguration import explained
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Mismatch, Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Batcher, cancellable, pauses
from everwatch.common.util.masking import mask

Channel: TypeAlias = driver.Channel
Incoming: TypeAlias = AbstractIncomingMessage
# Opens a connection for a role.
Dial: TypeAlias = Callable[["Connection", str], Awaitable[None]]

CONNECT_TIMEOUT = 5.0
_FAILURES = (
    *(OSError, AMQPError, PAMQPException, ChannelInvalidStateError, RuntimeError),
    # How the library says that the peer hung up during the handshake.
    *(StopAsyncIteration, EOFError),
)
_closing: set[asyncio.Task[None]] = set()


def heartbeat_for(term: float) -> int:
    """The broker drops a silent client after two heartbeats at the soonest: just over a term."""
    return int(term / 2 + 0.1) + 1


class Connection:
    """One connection, from its opening to its loss. `heartbeat` replaces `heartbeat_for`."""

    def __init__(
        self, on_lost: Callable[[], None] = lambda: None, heartbeat: int | None = None
    ) -> None:
        self._on_lost, self._heartbeat = on_lost, heartbeat
        self._loop = asyncio.get_running_loop()
        self.driver = driver.Driver(self.abort)
        self._amqp: AbstractConnection | None = None
        self._deadlines: set[asyncio.Timeout] = set()
        self._opened_at = self._loop.time()
        self.address, self.node = "", 0
        self.lost: str | None = None

    @property
    def age(self) -> float:
        return self._loop.time() - self._opened_at

    async def open(self, settings: Settings, role: str, node: int = 0) -> None:
        self.node = node
        url = settings.broker_nodes[node].update_query(
            heartbeat=self._heartbeat or heartbeat_for(settings.term), name=f"everwatch {role}"
        )
        self.address = f"{url.host}:{url.port}" if url.port else str(url.host)
        async with self.guard(CONNECT_TIMEOUT):
            with explained(url):
                self._amqp = await self.driver.dial(url)
        self._opened_at = self._loop.time()

    async def channel(self, *, vital: bool = False, confirms: bool = False) -> Channel:
        """If a `vital` one closes, or the broker cancels on it, the whole connection is lost."""
        assert self._amqp
        channel = await self._amqp.channel(publisher_confirms=confirms)
        if vital:
            self.driver.watch(channel)
        return cast(Channel, channel)

    @asynccontextmanager
    async def brief_channel(self) -> AsyncIterator[Channel]:
        """Unlike aio-pika's own block, it does not wait for the broker after a failure."""
        yield (channel := await self.channel())
        await channel.close()

    @asynccontextmanager
    async def guard(self, deadline: float | None = None) -> AsyncIterator[None]:
        """Raise `Unavailable` as soon as the connection is lost. Any failure within loses it."""
        if self.lost:
            raise Unavailable(self.lost)
        late = None if deadline is None else self._loop.call_later(deadline, self.abort)
        task = cast(asyncio.Task[Any], asyncio.current_task())
        cancelling = task.cancelling()
        try:
            async with asyncio.timeout(None) as timeout:
                self._deadlines.add(timeout)
                try:
                    with cancellable():
                        yield
                finally:
                    self._deadlines.discard(timeout)
        except (asyncio.CancelledError, *_FAILURES) as error:
            # The library also uses CancelledError to say that a connection has closed.
            if task.cancelling() > cancelling:
                raise asyncio.CancelledError from None
            self.abort(str(error) or "closed")
            raise Unavailable(str(self.lost)) from None
        finally:
            if late is not None:
                late.cancel()

    def close(self) -> None:
        self.abort("closed by us")

    def abort(self, why: str = "no answer in time") -> None:
        if self.lost:
            return
        self.lost = mask(f"RabbitMQ is unreachable ({why})")
        # First: the owner must stop relying on the connection before the broker sees it go.
        self._on_lost()
        if self.driver.socket is not None:
            self.driver.socket.abort()
        for timeout in self._deadlines:
            timeout.reschedule(0)
        if self._amqp is not None:
            _closing.add(task := self._loop.create_task(_close(self._amqp)))
            task.add_done_callback(_closing.discard)


async def _close(connection: AbstractConnection) -> None:
    with suppress(Exception, asyncio.CancelledError):
        # Cancelled halfway, as when the loop shuts down, the library would wait for ever.
        async with asyncio.timeout(1):
            await connection.close()


class Link:
    """Keeps a connection open, and runs `use` on each one until that is lost."""

    def __init__(
        self,
        dial: Dial,
        role: str,
        use: Callable[[Connection], Awaitable[object]],
        on_lost: Callable[[], None] = lambda: None,
        heartbeat: int | None = None,
    ) -> None:
        self._dial, self._role, self._use = dial, role, use
        self._on_lost, self._heartbeat = on_lost, heartbeat
        self._connection: Connection | None = None

    @property
    def current(self) -> Connection:
        if self._connection is None or self._connection.lost:
            raise Unavailable("RabbitMQ is unreachable")
        return self._connection

    async def run(self) -> NoReturn:
        outage, waits = Outage(f"the {self._role} connection"), pauses()
        while True:
            connection = Connection(self._on_lost, self._heartbeat)
            # Only a connection that lasts counts as a recovery.
            stable = asyncio.get_running_loop().call_later(CONNECT_TIMEOUT + 1, outage.over)
            try:
                await self._dial(connection, self._role)
                self._connection = connection
                async with connection.guard():
                    await self._use(connection)
                    await asyncio.Future()
            except Mismatch:
                raise
            except Exception as error:
                outage.failed(error)
            finally:
                stable.cancel()
                connection.close()
            if connection.age > CONNECT_TIMEOUT + 1:
                waits = pauses()
            await asyncio.sleep(next(waits))


async def consume_batches(
    connection: Connection,
    queue: str,
    handle: Callable[[list[Incoming]], Awaitable[object]],
    prefetch: int,
    subscribed: Callable[[], None] = lambda: None,
    also: Sequence[str] = (),
) -> NoReturn:
    """Acknowledge each batch once it is handled. An error leaves it for the next consumer."""
    channel = await connection.channel(vital=True)

    async def settle(batch: list[Incoming]) -> None:
        await handle(batch)
        await batch[-1].ack(multiple=True)

    batcher = Batcher(settle, prefetch)
    await channel.set_qos(prefetch_count=prefetch)
    for each in (*also, queue):
        await driver.consume(channel, each, batcher.add)
    subscribed()
    await batcher.run()

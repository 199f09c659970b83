"""Connections to RabbitMQ that we reconnect ourselves.

aio-pika's robust connection would subscribe again with its old prefetch, and notices a loss late.
So it only dials here; the work is done on its underlying aiormq channels, where a whole batch of
frames can go out in one write.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, NoReturn, TypeAlias, cast

import aio_pika
import aiormq
from aiormq.abc import ChannelFrame, DeliveredMessage
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from aiormq.exceptions import AMQPError, ChannelInvalidStateError
from pamqp.exceptions import PAMQPException
from yarl import URL

from everwatch.common.settings import Settings
from everwatch.common.util.errors import Mismatch, Unavailable
from everwatch.common.util.logs import Outage
from everwatch.common.util.loops import Batcher, cancellable, pauses
from everwatch.common.util.masking import mask

Channel: TypeAlias = aiormq.Channel

CONNECT_TIMEOUT = 5.0
# Frames read before other work gets a turn, so that a flood of deliveries cannot hide a close.
FRAMES_A_TURN = 120
_FAILURES = (
    *(OSError, AMQPError, PAMQPException, ChannelInvalidStateError, RuntimeError),
    # How the library says that the peer hung up during the handshake.
    *(StopAsyncIteration, EOFError),
)
_closing: set[asyncio.Task[None]] = set()


def heartbeat_for(term: float) -> int:
    """The broker drops a silent client after two heartbeats at the soonest: just over a term."""
    return int(term / 2 + 0.1) + 1


class _Tap(asyncio.Protocol):
    """Reports the socket's end in the turn that sees it; the library takes a dozen more."""

    def __init__(self, inner: Any, ended: Callable[[], None]) -> None:
        self._inner, self._ended = inner, ended
        for name in ("data_received", "pause_writing", "resume_writing"):
            setattr(self, name, getattr(inner, name))

    def eof_received(self) -> bool | None:
        self._ended()
        return cast(bool | None, self._inner.eof_received())

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended()
        self._inner.connection_lost(exc)


class Connection(TransportFactory):
    """One connection, from its opening to its loss."""

    def __init__(self, on_lost: Callable[[], None]) -> None:
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._socket: asyncio.WriteTransport | None = None
        self._amqp: Any = None
        self._deadlines: set[asyncio.Timeout] = set()
        self._opened_at = self._loop.time()
        self.address = ""
        self.lost: str | None = None

    @property
    def age(self) -> float:
        return self._loop.time() - self._opened_at

    async def create(
        self, url: URL, **options: Any
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **options)
        self._socket = socket = writer.transport
        socket.set_protocol(_Tap(socket.get_protocol(), self._socket_ended))
        return reader, writer

    async def open(self, settings: Settings, role: str) -> None:
        url = URL(settings.broker_url.get_secret_value()).update_query(
            heartbeat=heartbeat_for(settings.term), name=f"everwatch {role}"
        )
        self.address = f"{url.host}:{url.port}" if url.port else str(url.host)
        dialled = aio_pika.Connection(url)
        dialled.kwargs["transport_factory"] = self
        async with self.guard(CONNECT_TIMEOUT):
            await dialled.connect()
        self._dialled = dialled
        self._amqp = cast(Any, dialled.transport).connection
        self._opened_at = self._loop.time()
        self.watch(self._amqp)

    def watch(self, part: Any) -> None:
        """Give up the whole connection if this channel closes, or the broker cancels on it."""

        def closed(closing: asyncio.Future[Any]) -> None:
            error = None if closing.cancelled() else closing.exception()
            self.abort(str(error or "") or "closed")

        part.closing.add_done_callback(closed)
        if isinstance(part, aiormq.Channel):
            part.on_consumer_cancel_callbacks.add(lambda _: self.abort("a queue was deleted"))

    async def channel(self) -> Channel:
        channel = self._amqp.channel(publisher_confirms=False, frame_buffer_size=FRAMES_A_TURN)
        return cast(Channel, await channel)

    async def write(self, frames: bytes, *, wait: bool = False) -> None:
        """Send marshalled frames. With `wait`, return once the socket has taken most of them."""
        drained = self._loop.create_future() if wait else None
        await self._amqp.write_queue.put(ChannelFrame(frames, False, drained))
        if drained is not None:
            await drained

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
            raise Unavailable(self.lost) from None
        finally:
            if late is not None:
                late.cancel()

    def abort(self, why: str = "no answer in time") -> None:
        if self.lost:
            return
        self.lost = mask(f"RabbitMQ is unreachable ({why})")
        # First: the owner must stop relying on the connection before the broker sees it go.
        self._on_lost()
        if self._socket is not None:
            self._socket.abort()
        for timeout in self._deadlines:
            timeout.reschedule(0)
        if self._amqp is not None:
            _closing.add(task := self._loop.create_task(self._close()))
            task.add_done_callback(_closing.discard)

    def _socket_ended(self) -> None:
        # While dialling, the library's own error says more, such as a refused password.
        if self._amqp is not None:
            self.abort("connection closed")

    async def _close(self) -> None:
        with suppress(Exception, asyncio.CancelledError):
            await self._dialled.close()


class Link:
    """Keeps a connection open, and runs `use` on each one until that is lost."""

    def __init__(
        self,
        dial: Callable[[Connection, str], Awaitable[None]],
        role: str,
        use: Callable[[Connection], Awaitable[object]] | None = None,
        on_lost: Callable[[], None] = lambda: None,
    ) -> None:
        self._dial, self._role, self._use, self._on_lost = dial, role, use, on_lost
        self._connection: Connection | None = None

    @property
    def current(self) -> Connection:
        if self._connection is None or self._connection.lost:
            raise Unavailable("RabbitMQ is unreachable")
        return self._connection

    async def run(self) -> NoReturn:
        outage, waits = Outage(f"the {self._role} connection"), pauses()
        while True:
            connection = Connection(self._on_lost)
            # Only a connection that lasts counts as a recovery.
            stable = asyncio.get_running_loop().call_later(CONNECT_TIMEOUT + 1, outage.over)
            try:
                await self._dial(connection, self._role)
                self._connection = connection
                async with connection.guard():
                    if self._use is not None:
                        await self._use(connection)
                    await asyncio.Future()
            except Mismatch:
                raise
            except Exception as error:
                outage.failed(error)
            finally:
                stable.cancel()
                connection.abort("closed by us")
            if connection.age > CONNECT_TIMEOUT + 1:
                waits = pauses()
            await asyncio.sleep(next(waits))


async def consume_batches(
    connection: Connection,
    queue: str,
    handle: Callable[[list[DeliveredMessage]], Awaitable[object]],
    prefetch: int,
) -> NoReturn:
    """Acknowledge each batch once it is handled. An error leaves it for the next consumer."""
    channel = await connection.channel()
    connection.watch(channel)

    async def settle(batch: list[DeliveredMessage]) -> None:
        await handle(batch)
        await channel.basic_ack(cast(int, batch[-1].delivery_tag), multiple=True, wait=False)

    batcher = Batcher(settle, prefetch)

    async def arrived(message: DeliveredMessage) -> None:
        batcher.add(message)

    await channel.basic_qos(prefetch_count=prefetch)
    await channel.basic_consume(queue, arrived)
    await batcher.run()

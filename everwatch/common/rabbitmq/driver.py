"""All that reaches below aio-pika, into aiormq. `test_driver.py` checks what we assume of both.

What `frames`, `write` and `subscribe` save, in processor µs (`python -m benchmarks.driver`):

                        here  aio-pika
    publish an event       2        57
    publish a start        2        54
    receive a start        4        57
    acknowledge            2        16
"""

import asyncio
import itertools
import traceback
from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, cast

import aio_pika
import aiormq
from aio_pika.abc import AbstractChannel, UnderlayChannel
from aio_pika.tools import OneShotCallback
from aiormq.abc import ChannelFrame, DeliveredMessage, ExceptionType
from aiormq.connection import TCPTransportFactory, TLSTransportFactory, TransportFactory
from pamqp.commands import Basic, Connection
from yarl import URL

from everwatch.common.rabbitmq import framing
from everwatch.common.rabbitmq.deliveries import Delivered, Deliveries
from everwatch.common.rabbitmq.framing import About

# Frames read before other work gets a turn, so that a flood of deliveries cannot hide a close.
FRAMES_A_TURN = 120
_consumers = itertools.count()


class _Tap(asyncio.Protocol):
    """Reports the socket's end in the turn that sees it; the library takes a dozen more."""

    def __init__(self, inner: Any, ended: Callable[[], None]) -> None:
        self._inner, self._ended = inner, ended
        for name in ("pause_writing", "resume_writing"):
            setattr(self, name, getattr(inner, name))
        self.read: Callable[[bytes], None] = inner.data_received

    def data_received(self, data: bytes) -> None:
        self.read(data)

    def eof_received(self) -> bool | None:
        self._ended()
        return cast(bool | None, self._inner.eof_received())

    def connection_lost(self, exc: Exception | None) -> None:
        self._ended()
        self._inner.connection_lost(exc)


class Channel(aio_pika.Channel):
    """aio-pika's own opening and closing each leave a future on the connection until that ends."""

    async def _open(self) -> None:
        raw = await cast(Any, self._connection.transport).connection.channel(
            publisher_confirms=self.publisher_confirms,
            on_return_raises=self.on_return_raises,
            frame_buffer_size=FRAMES_A_TURN,
        )
        raw.closing.add_done_callback(closed := OneShotCallback(self._on_close))
        self._channel = UnderlayChannel(raw, closed)
        await self._on_open()

    async def close(self, exc: ExceptionType | None = None) -> None:
        await below(self).close(exc)


class Driver(TransportFactory):
    """Dials one connection, and tells `ended` why as soon as that or a watched channel ends."""

    def __init__(self, ended: Callable[[str], None]) -> None:
        self._ended = ended
        self.socket: asyncio.WriteTransport | None = None
        self._amqp: Any = None

    async def create(self, url: URL, **options: Any) -> tuple[Any, Any]:
        factory = TLSTransportFactory() if url.scheme == "amqps" else TCPTransportFactory()
        reader, writer = await factory.create(url, **options)
        self.socket = socket = writer.transport
        socket.set_protocol(_Tap(socket.get_protocol(), self._socket_ended))
        return reader, writer

    async def dial(self, url: URL) -> aio_pika.Connection:
        connection = aio_pika.Connection(url)
        connection.CHANNEL_CLASS, connection.kwargs["transport_factory"] = Channel, self
        await connection.connect()
        self._amqp = cast(Any, connection.transport).connection
        self._amqp.closing.add_done_callback(self._closed)
        return connection

    @property
    def blocked(self) -> bool:
        """In an alarm the broker blocks a connection, and says so, once that has published."""
        return self._amqp is not None and not self._amqp._Connection__connection_unblocked.is_set()

    def watch(self, channel: AbstractChannel) -> None:
        below(channel).closing.add_done_callback(self._closed)
        cancelled = below(channel).on_consumer_cancel_callbacks
        cancelled.add(lambda _: self._ended("a queue was deleted"))

    async def write(self, frames: bytes, *, wait: bool = False) -> None:
        """Send marshalled frames. With `wait`, return once the socket has taken most of them."""
        drained = asyncio.get_running_loop().create_future() if wait else None
        await self._amqp.write_queue.put(ChannelFrame(frames, False, drained))
        if drained is not None:
            await drained

    @cached_property
    def _deliveries(self) -> Deliveries:
        """Its first use must come while the broker is sending nothing."""
        tap = cast(Any, self.socket).get_protocol()
        deliveries = Deliveries(tap.read)
        tap.read = deliveries.feed
        return deliveries

    async def subscribe(self, channel: AbstractChannel, queue: str, delivered: Delivered) -> str:
        """Consume bodies alone."""
        tag = f"everwatch.{next(_consumers)}"
        self._deliveries.consumers[tag.encode()] = delivered
        await below(channel).rpc(Basic.Consume(queue=queue, consumer_tag=tag))
        return tag

    async def cancel(self, channel: AbstractChannel, tag: str) -> None:
        """The consumer keeps what it holds."""
        await below(channel).basic_cancel(tag)
        del self._deliveries.consumers[tag.encode()]

    async def confirmed(self, channel: AbstractChannel, messages: Sequence[bytes]) -> list[int]:
        """Send marshalled messages, and return the places of those that some queue refused.

        One call at a time, on a watched channel. The library would keep a future for each message.
        """
        raw, done = below(channel), asyncio.Event()
        first = raw.delivery_tag + 1
        waiting, refused = OrderedDict.fromkeys(range(first, first + len(messages))), []

        def answered(last: int, multiple: bool, taken: bool) -> None:
            for tag in [*itertools.takewhile(last.__ge__, waiting)] if multiple else [last]:
                if waiting.pop(tag, True) is None and not taken:
                    refused.append(tag - first)
            if not waiting:
                done.set()

        if messages:
            self._deliveries.confirms[raw.number] = answered
            await self.write(b"".join(messages))
            raw.delivery_tag += len(messages)
            await done.wait()
        return sorted(refused)

    def _closed(self, closing: asyncio.Future[Any]) -> None:
        error = None if closing.cancelled() else closing.exception()
        self._ended(str(error or "") or "closed")

    def _socket_ended(self) -> None:
        # While dialling, the library's own error says more, such as a refused password.
        if self._amqp is not None:
            self._ended("connection closed")


def below(channel: AbstractChannel) -> aiormq.Channel:
    return cast(aiormq.Channel, cast(Any, channel)._channel.channel)


async def consume(
    channel: AbstractChannel, queue: str, arrived: Callable[[aio_pika.IncomingMessage], object]
) -> None:
    """`Queue.consume` drops a message whose delivery mode it does not know; the broker does not."""

    async def delivered(message: DeliveredMessage) -> None:
        message.header.properties.delivery_mode = None
        arrived(aio_pika.IncomingMessage(message))

    await below(channel).basic_consume(queue, delivered)


async def pass_on(channel: AbstractChannel, queue: str, exchange: str, most: int) -> int:
    """Move up to so many messages as they are, also those that `IncomingMessage` would refuse."""
    raw, tag = below(channel), 0
    sending: list[tuple[bytes, str, Basic.Properties]] = []
    while len(sending) < most:
        message = await raw.basic_get(queue)
        if not isinstance(got := message.delivery, Basic.GetOk):
            break
        properties, tag = message.header.properties, cast(int, got.delivery_tag)
        # The broker would refuse another user's name.
        properties.delivery_mode, properties.user_id = 2, None
        sending.append((message.body, got.routing_key or "", properties))
    await asyncio.gather(
        *(
            raw.basic_publish(body, exchange=exchange, routing_key=key, properties=properties)
            for body, key, properties in sending
        )
    )
    if sending:
        await raw.basic_ack(tag, multiple=True)
    return len(sending)


def close_behind(error: Exception) -> Connection.Close | None:
    """The library reports a refused virtual host as an unexpected frame, and drops its text."""
    frames = (call.f_locals.get("frame") for call, _ in traceback.walk_tb(error.__traceback__))
    return next((frame for frame in frames if isinstance(frame, Connection.Close)), None)


def frame_size(channel: AbstractChannel) -> int:
    """What one frame can hold. All of a message's properties go in one."""
    return below(channel).max_content_size


def frames(
    channel: AbstractChannel, exchange: str, key: str, body: bytes, about: About | None = None
) -> bytes:
    """One message, for `write` to send with many others."""
    raw = below(channel)
    return framing.message(raw.number, raw.max_content_size, exchange, key, body, about)

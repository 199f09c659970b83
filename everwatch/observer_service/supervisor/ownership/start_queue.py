"""Start messages: taking them, holding them, and keeping the broker's credit equal to our room."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn, cast

from msgspec import Struct
from pamqp.commands import Basic
from pamqp.frame import marshal

from everwatch.common.model import messages
from everwatch.common.rabbitmq.connection import Channel, Connection, Link
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Batcher, Bell, persist
from everwatch.observer_service.supervisor.registration import ThisService

# For each acknowledgement the broker walks its channel's held messages from the oldest, so a
# service that held 100,000 on one channel would take minutes to let a part of them go. A larger
# room is therefore offered this much at a time, each time on the emptiest channel.
MAX_PREFETCH = 5000


class Lane:
    """A channel, and how many messages are held on it."""

    def __init__(self, channel: Channel, settled: Batcher[tuple[int, int, bytes]]) -> None:
        self.channel, self.number, self.settled = channel, cast(int, channel.number), settled
        self.held = 0


class Lanes:
    """The channels of one connection."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        # Acknowledgements and refusals, as (channel, tag, frame).
        self.settled = Batcher(self._write, limit=100_000)
        self._lanes: list[Lane] = []

    async def emptiest(self) -> Lane:
        if all(lane.held >= MAX_PREFETCH // 2 for lane in self._lanes):
            channel = await self.connection.channel(vital=True)
            self._lanes.append(Lane(channel, self.settled))
        return min(self._lanes, key=lambda lane: lane.held)

    async def cancel(self, consumer: "Consumer") -> None:
        await self.connection.driver.cancel(consumer.lane.channel, consumer.tag)

    async def _write(self, frames: list[tuple[int, int, bytes]]) -> None:
        await self.connection.driver.write(b"".join([frame for *_, frame in sorted(frames)]))


class Consumer:
    """A prefetch of 0 has no limit, and is for the home queue alone."""

    def __init__(self, lane: Lane, prefetch: int) -> None:
        self.lane, self.prefetch = lane, prefetch
        self.tag = ""
        self.held = 0


class Delivery(Struct):
    """A start message that we hold."""

    consumer: Consumer
    tag: int


def must_resubscribe(credit: int | None, room: int, *, wanted: bool) -> bool:
    """`credit` is how many more the current consumer may be sent, or None without one."""
    if credit is None or not wanted:
        return credit is not None or (wanted and room > 0)
    if room > MAX_PREFETCH and credit > MAX_PREFETCH // 8:
        return False
    return credit != room


class StartQueue:
    """Consumes the pool's shared queue, and the service's home queue for directed moves."""

    def __init__(
        self,
        this: ThisService,
        *,
        room: Callable[[], int | None],
        arrived: Callable[[messages.Start, Delivery, bool], None],
        lost: Callable[[], None],
        toggled: Callable[[], None],
    ) -> None:
        """`room` gives the free slots, or None while the service takes no work.

        `toggled` is called when `subscribed` has followed that.
        """
        settings, self._service, duties = this
        self._pool, self._publisher = settings.pool, duties.publisher
        self._room, self._arrived, self._lost, self._toggled = room, arrived, lost, toggled
        self.link = Link(duties.installation.dial, "start_queue", self._consume, self._disconnected)
        self._queues, self._generation = duties.start_queues, 0
        self.changed = Bell()
        self.connected = self.subscribed = False

    def follow_generation(self) -> None:
        """Move to the new queues, if ours have been replaced."""
        if self._generation != self._publisher.names.generation:
            with suppress(Unavailable):
                self.link.current.abort("the start queues have been replaced")

    def ack(self, delivery: Delivery) -> None:
        self._settle(delivery, Basic.Ack(delivery.tag))

    def refuse(self, delivery: Delivery) -> None:
        """Back to the shared queue. From the home queue, the way there is as a dead letter."""
        self._settle(delivery, Basic.Reject(delivery.tag, requeue=delivery.consumer.prefetch > 0))

    def _settle(self, delivery: Delivery, frame: Basic.Ack | Basic.Reject) -> None:
        consumer = delivery.consumer
        consumer.held -= 1
        consumer.lane.held -= 1
        number = consumer.lane.number
        consumer.lane.settled.add((number, delivery.tag, marshal(frame, number)))
        self.changed.ring()

    def _disconnected(self) -> None:
        if self.connected:
            self.connected = self.subscribed = False
            self._lost()

    async def _consume(self, connection: Connection) -> NoReturn:
        names = self._publisher.names
        self._generation = names.generation
        queues = names.home(self._service), names.start(self._pool)
        await self._queues.declare(connection, self._pool, self._service)
        lanes = Lanes(connection)
        self._malformed = Batcher(self._set_aside)
        chores = [asyncio.create_task(each.run()) for each in (lanes.settled, self._malformed)]
        try:
            self.connected = True
            await self._follow_room(lanes, *queues)
        finally:
            for chore in chores:
                chore.cancel()

    async def _follow_room(self, lanes: Lanes, home_queue: str, queue: str) -> NoReturn:
        """A live consumer's prefetch cannot change, so a new one replaces it when it must."""
        home = await self._subscribe(lanes, home_queue, 0)
        shared: Consumer | None = None
        while True:
            room = self._room()
            credit = None if shared is None else shared.prefetch - shared.held
            if home.held >= MAX_PREFETCH:
                full, home = home, await self._subscribe(lanes, home_queue, 0)
                await lanes.cancel(full)
            elif not must_resubscribe(credit, room or 0, wanted=room is not None):
                if self.subscribed != (room is not None):
                    self.subscribed = room is not None
                    self._toggled()
                await self.changed.wait()
            elif shared is not None:
                await lanes.cancel(shared)
                shared = None
            else:
                shared = await self._subscribe(lanes, queue, min(cast(int, room), MAX_PREFETCH))

    async def _subscribe(self, lanes: Lanes, queue: str, prefetch: int) -> Consumer:
        lane = await lanes.emptiest()
        consumer = Consumer(lane, prefetch)

        def delivered(tag: int, returned: bool, body: bytes) -> None:
            if lanes.connection.lost:
                return
            delivery = Delivery(consumer, tag)
            consumer.held += 1
            lane.held += 1
            try:
                start = messages.decode_start(body)
            except messages.MALFORMED as error:
                self._malformed.add((queue, body, error, delivery))
            else:
                self._arrived(start, delivery, returned)
                self.changed.ring()

        await lane.channel.set_qos(prefetch_count=prefetch)
        consumer.tag = await lanes.connection.driver.subscribe(lane.channel, queue, delivered)
        return consumer

    async def _set_aside(self, batch: list[tuple[str, bytes, Exception, Delivery]]) -> None:
        for queue, body, error, delivery in batch:
            aside = partial(self._publisher.quarantine, queue, body, error)
            await persist("setting a message aside", aside)
            self.ack(delivery)

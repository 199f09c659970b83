"""Everything that we publish, on a connection that does nothing else.

In an alarm the broker stops reading a connection that publishes, so this one is never a witness.
Start messages and signals are transient and unconfirmed: the rows are their outbox, and upkeep
sends again what was lost. Events and reports are persistent, and go in transactions.

A transaction that one queue refuses has still reached all the others, so it is never sent again.
"""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from aio_pika import DeliveryMode, Message
from aio_pika.exceptions import ChannelPreconditionFailed

from everwatch.common.model import batches, messages
from everwatch.common.model.dispatch import Dispatch, Ticket
from everwatch.common.model.events import Envelope
from everwatch.common.model.messages import Signal, Start
from everwatch.common.rabbitmq import driver, topology
from everwatch.common.rabbitmq.connection import Channel, Connection, Link
from everwatch.common.rabbitmq.driver import frames
from everwatch.common.rabbitmq.refusals import Refusals
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Batcher, chunks, pauses, together

T = TypeVar("T")

JSON = "application/json"
# On an event that its commit has already put into the inboxes.
ROUTED = "routed"
# On every event of ours: the identity of the installation that sent it.
INSTALLATION = "installation"
# On a batch: how many events its array holds, and their ids, one a line.
BATCH, IDS = "batch", "ids"
# What a message's other properties may take of the frame that they share with its ids.
_OTHER_HEADERS = 2048
# The broker closes the channel with one code for both of these; only its words differ.
_REFUSED = "partial tx completion"
_TOO_LARGE = re.compile(r"larger than (?:configured )?max size (\d+)")


class _TooLarge(Exception):
    """A message was over the broker's limit, and none of its transaction was delivered."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


async def _transactional(connection: Connection) -> Channel:
    channel = await connection.channel()
    await channel.transaction().select()
    return channel


def _halves(items: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    return items[: len(items) // 2], items[len(items) // 2 :]


@dataclass
class _Open:
    """The channels of one connection."""

    connection: Connection
    plain: Channel
    durable: Channel
    # The broker's limit on a message, once it has named that.
    largest: float = math.inf


class Home(Protocol):
    """What the publisher needs of the installation."""

    names: topology.Names
    settings: Settings

    async def dial(self, connection: Connection, role: str) -> None: ...


class Publisher:
    """Calls that wait raise `Unavailable` while there is no connection; the others do nothing."""

    def __init__(self, home: Home) -> None:
        self.names, self._term = home.names, home.settings.term
        self.link = Link(home.dial, "publisher", self._prepare)
        self.refusals = Refusals()
        self._open: _Open | None = None
        self._dispatches = Batcher(self._dispatch)
        self._turn = asyncio.Lock()
        self._committing_since: float | None = None

    async def run(self) -> None:
        await together(self._dispatches.run(), self.link.run())

    @property
    def healthy(self) -> bool:
        """Connected, and not held up as by an alarm."""
        now = asyncio.get_running_loop().time()
        delay = max(self._dispatches.delay, now - (self._committing_since or now))
        connected = self._open is not None and not self._open.connection.lost
        return connected and delay < self._term

    @property
    def blocked(self) -> bool:
        now = self._open
        return now is not None and not now.connection.lost and now.connection.driver.blocked

    async def probe(self) -> None:
        """Publish to no queue: the broker tells only those that publish of an alarm."""
        if (now := self._open) is not None and self.healthy and not self.blocked:
            with suppress(Unavailable):
                async with now.connection.guard():
                    await now.connection.driver.write(frames(now.plain, "", "", b"probe"))

    def dispatch(self, dispatch: Dispatch) -> None:
        if self.healthy and (
            dispatch.tickets or dispatch.ends or dispatch.wakes or dispatch.renew or dispatch.ask
        ):
            self._dispatches.add(dispatch)

    async def flush(self) -> None:
        """Wait until the broker has routed everything dispatched so far."""
        await self._dispatches.drained()
        now = self._current()
        async with now.connection.guard():
            await now.plain.set_qos(prefetch_count=1)

    async def events(self, events: Sequence[Envelope], *, routed: bool = False) -> list[Envelope]:
        """Returns once the broker has them, with those that are too large for it."""
        exchange, now = self.names.events, self._current()
        most_ids = driver.frame_size(now.durable) - _OTHER_HEADERS
        events = list(batches.within(batches.merge(events), now.largest, most_ids))
        try:
            taken = await self._events(exchange, events, routed)
        except _TooLarge as error:
            now.largest = error.limit
            events = list(batches.within(events, error.limit, most_ids))
            fitting = [event for event in events if len(event.body) <= error.limit]
            large = [event for event in events if len(event.body) > error.limit]
            for event in large:
                what = f"event {event.id} on {event.topic} from {event.source}"
                self._too_large(exchange, what, len(event.body), error.limit)
            return large + await self.events(fitting, routed=routed)
        if not taken:
            self._refused(exchange)
            if not routed:
                await self._resend(events)
        return []

    async def notes(self, notes: Iterable[tuple[int, bytes]]) -> None:
        """For the standby partners with these rows. One that is lost costs only repeats.

        They follow their events' transaction. Within it, one could arrive before its events were
        safe, and the end of a dead partner's queue would pass for a refusal.
        """
        with suppress(Unavailable):
            now, exchange = self._current(), self.names.stop
            async with now.connection.guard():
                fitting = ((row, body) for row, body in notes if len(body) <= now.largest)
                parts = [frames(now.plain, exchange, topology.notes_key(r), b) for r, b in fitting]
                await now.connection.driver.write(b"".join(parts))

    async def reports(self, reports: Sequence[messages.Report]) -> None:
        """One that is refused is repeated later, like any that the rows do not show."""
        body = messages.encode(reports)
        try:
            await self._enqueue(self.names.state, body, content_type=JSON)
        except _TooLarge as error:
            if len(reports) == 1:
                self._too_large(self.names.state, "a report", len(body), error.limit)
                return
            for half in _halves(reports):
                await self.reports(half)

    async def quarantine(self, queue: str, body: bytes, error: object) -> None:
        """Put a malformed message on the error queue, for a person to look at."""
        logging.getLogger("everwatch").warning(
            "a malformed message on %s goes to %s: %.200s", queue, self.names.errors, error
        )
        about = {"queue": queue, "error": str(error)[:500]}
        try:
            await self._enqueue(self.names.errors, body, headers=about)
        except _TooLarge as over:
            self._too_large(self.names.errors, "a malformed message", len(body), over.limit)

    def _current(self) -> _Open:
        if self._open is None:
            raise Unavailable("RabbitMQ is unreachable")
        return self._open

    async def _prepare(self, connection: Connection) -> None:
        async with connection.guard(2 * self._term):
            await topology.declare_common(connection, self.names)
        plain = await connection.channel(vital=True)
        self._open = _Open(connection, plain, await _transactional(connection))

    def _refused(self, where: str) -> None:
        what = "a queue refused a message and misses it; is it full, with overflow reject-publish?"
        self.refusals.note("queue_full", where, what)

    def _too_large(self, where: str, what: str, size: int, limit: int) -> None:
        said = f"{what} was not sent: it takes {size} bytes, and max_message_size is {limit}"
        self.refusals.note("too_large", where, said)

    async def _events(self, exchange: str, events: Sequence[Envelope], routed: bool) -> bool:
        mark: dict[str, Any] = {ROUTED: True} if routed else {}
        mark[INSTALLATION] = self.names.identity

        def framed(channel: Channel, event: Envelope) -> bytes:
            headers = {"source": event.source, "time": f"{event.time:.6f}", **mark}
            if event.ids is not None:
                headers |= {BATCH: batches.count(event), IDS: event.ids}
            about = {"content_type": JSON, "message_id": event.id, "headers": headers}
            return frames(channel, exchange, event.topic, event.body, **about)

        return await self._commit(
            lambda now: now.connection.driver.write(
                b"".join(framed(now.durable, e) for e in events)
            )
        )

    async def _resend(self, events: Sequence[Envelope]) -> None:
        """The broker does not say which queue refused. It may be ours, and inboxes skip repeats."""
        waits = pauses()
        while not await self._events(self.names.resend, events, False):
            self.refusals.note("queue_full", self.names.inbox, "it is full, so emits wait for it")
            if len(events := batches.singles(events)) > 1:
                # All of them together may never fit.
                earlier, events = _halves(events)
                await self._resend(earlier)
            else:
                await asyncio.sleep(next(waits))

    async def _enqueue(self, queue: str, body: bytes, **properties: Any) -> None:
        message = Message(body, delivery_mode=DeliveryMode.PERSISTENT, **properties)
        if not await self._commit(
            lambda now: now.durable.default_exchange.publish(message, queue, mandatory=False)
        ):
            self._refused(queue)

    async def _commit(self, publish: Callable[[_Open], Awaitable[object]]) -> bool:
        """Whether every queue took its messages."""
        now = self._current()
        async with now.connection.guard(), self._turn:
            self._committing_since = asyncio.get_running_loop().time()
            try:
                await publish(now)
                await driver.commit(now.durable)
            except ChannelPreconditionFailed as error:
                # One queue's or one message's trouble, which need not cost us the connection.
                now.durable = await _transactional(now.connection)
                if over := _TOO_LARGE.search(str(error)):
                    raise _TooLarge(int(over[1])) from None
                if _REFUSED not in str(error):
                    raise
                return False
            finally:
                self._committing_since = None
        return True

    async def _dispatch(self, batch: list[Dispatch]) -> None:
        with suppress(Unavailable):
            now = self._current()
            async with now.connection.guard():
                if signals := b"".join(self._signals(now.plain, batch)):
                    await now.connection.driver.write(signals)
                tickets = [ticket for dispatch in batch for ticket in dispatch.tickets]
                for chunk in chunks(tickets, 1000):
                    starts = b"".join([self._start(now.plain, ticket) for ticket in chunk])
                    await now.connection.driver.write(starts, wait=True)

    def _start(self, channel: Channel, ticket: Ticket) -> bytes:
        names = self.names
        queue = names.start(ticket.pool) if ticket.target is None else names.home(ticket.target)
        return frames(channel, "", queue, messages.encode(Start(ticket.id, ticket.number)))

    def _signals(self, channel: Channel, batch: list[Dispatch]) -> Iterable[bytes]:
        ends = [end for dispatch in batch for end in dispatch.ends]
        signals = [Signal(end=list(chunk)) for chunk in chunks(ends, 5000)]
        if any(dispatch.renew for dispatch in batch):
            signals.append(Signal(renew=True))
        if asked := [service for dispatch in batch for service in dispatch.ask]:
            signals.append(Signal(ask=asked))
        for signal in signals:
            yield frames(channel, self.names.stop, "", messages.encode(signal))
        wakes: dict[int, set[int]] = {}
        for dispatch in batch:
            for owner, ids in dispatch.wakes.items():
                wakes.setdefault(owner, set()).update(ids)
        for owner, ids in wakes.items():
            for chunk in chunks(list(ids), 5000):
                body = messages.encode(Signal(wake=list(chunk)))
                yield frames(channel, self.names.stop, str(owner), body)

"""Everything that we publish, on a connection that does nothing else.

In an alarm the broker stops reading a connection that publishes, so this one is never a witness.
Start messages and signals are transient and unconfirmed: the rows are their outbox, and upkeep
sends again what was lost. Events and reports are persistent, and confirmed.

A message that one queue refuses has still reached all the others, so it is never sent again.
"""

import asyncio
import logging
import math
import re
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from aio_pika import Message
from aio_pika.exceptions import ChannelPreconditionFailed

from everwatch.common.model import batches, messages
from everwatch.common.model.dispatch import Dispatch, Ticket
from everwatch.common.model.events import Envelope
from everwatch.common.model.messages import Signal, Start
from everwatch.common.rabbitmq import driver, topology
from everwatch.common.rabbitmq.connection import Channel, Connection, Link
from everwatch.common.rabbitmq.driver import frames
from everwatch.common.rabbitmq.framing import About
from everwatch.common.rabbitmq.refusals import Refusals
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Unavailable
from everwatch.common.util.loops import Batcher, chunks, pauses, together

JSON = "application/json"
# On an event that its commit has already put into the inboxes.
ROUTED = "routed"
# On every event of ours: the identity of the installation that sent it.
INSTALLATION = "installation"
# On a batch: how many events its array holds, and their ids, one a line.
BATCH, IDS = "batch", "ids"
# What a message's other properties may take of the frame that they share with its ids.
_OTHER_HEADERS = 2048
_TOO_LARGE = re.compile(r"larger than (?:configured )?max size (\d+)")


@dataclass
class _Open:
    """The channels of one connection."""

    connection: Connection
    plain: Channel
    durable: Channel
    # A size of message that the broker has taken, and its limit once it has named that.
    tried: int = 0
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
        self._confirming = asyncio.Lock()
        self._waiting_since: float | None = None

    async def run(self) -> None:
        await together(self._dispatches.run(), self.link.run())

    @property
    def healthy(self) -> bool:
        """Connected, and not held up as by an alarm."""
        now = asyncio.get_running_loop().time()
        delay = max(self._dispatches.delay, now - (self._waiting_since or now))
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

    async def head_start(self) -> None:
        """Let a small dispatch leave before the caller goes on."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0.002):
                await self._dispatches.drained()

    async def flush(self) -> None:
        """Wait until the broker has routed everything dispatched so far."""
        await self._dispatches.drained()
        now = self._current()
        async with now.connection.guard():
            await now.plain.set_qos(prefetch_count=1)

    async def events(self, events: Sequence[Envelope], *, routed: bool = False) -> list[Envelope]:
        """Returns once the broker has them, with those that are too large for it."""
        exchange, merged = self.names.events, batches.merge(events)
        limit = await self._limit(max((len(event.body) for event in merged), default=0))
        most_ids = driver.frame_size(self._current().durable) - _OTHER_HEADERS
        events = list(batches.within(merged, limit, most_ids))
        fitting = [event for event in events if len(event.body) <= limit]
        if refused := await self._events(exchange, fitting, routed):
            self._refused(exchange)
            if not routed:
                await self._resend(refused)
        for event in (large := [event for event in events if len(event.body) > limit]):
            what = f"event {event.id} on {event.topic} from {event.source}"
            self._too_large(exchange, what, len(event.body), limit)
        return large

    async def notes(self, notes: Sequence[tuple[int, bytes]]) -> None:
        """For the standby partners with these rows, once their events are confirmed.

        One that is lost costs only repeats.
        """
        with suppress(Unavailable):
            limit = await self._limit(max(len(body) for _, body in notes))
            now, exchange = self._current(), self.names.stop
            async with now.connection.guard():
                fitting = ((row, body) for row, body in notes if len(body) <= limit)
                parts = [frames(now.plain, exchange, topology.notes_key(r), b) for r, b in fitting]
                await now.connection.driver.write(b"".join(parts))

    async def reports(self, reports: Sequence[messages.Report]) -> None:
        """One that is refused is repeated later, like any that the rows do not show."""
        body, half = messages.encode(reports), len(reports) // 2
        if half and len(body) > await self._limit(len(body)):
            await self.reports(reports[:half])
            await self.reports(reports[half:])
        else:
            await self._enqueue(self.names.state, "a report", body, About(JSON, {}))

    async def quarantine(self, queue: str, body: bytes, error: object) -> None:
        """Put a malformed message on the error queue, for a person to look at."""
        logging.getLogger("everwatch").warning(
            "a malformed message on %s goes to %s: %.200s", queue, self.names.errors, error
        )
        about = About("application/octet-stream", {"queue": queue, "error": str(error)[:500]})
        await self._enqueue(self.names.errors, "a malformed message", body, about)

    def _current(self) -> _Open:
        if self._open is None:
            raise Unavailable("RabbitMQ is unreachable")
        return self._open

    async def _prepare(self, connection: Connection) -> None:
        async with connection.guard(2 * self._term):
            await topology.declare_common(connection, self.names)
        plain = await connection.channel(vital=True)
        self._open = _Open(connection, plain, await connection.channel(vital=True, confirms=True))

    def _refused(self, where: str) -> None:
        what = "a queue refused a message and misses it; is it full, with overflow reject-publish?"
        self.refusals.note("queue_full", where, what)

    def _too_large(self, where: str, what: str, size: int, limit: float) -> None:
        said = f"{what} was not sent: it takes {size} bytes, and max_message_size is {limit}"
        self.refusals.note("too_large", where, said)

    async def _events(self, exchange: str, events: list[Envelope], routed: bool) -> list[Envelope]:
        """Returns those that some queue refused."""
        mark: dict[str, Any] = {ROUTED: True} if routed else {}
        mark[INSTALLATION] = self.names.identity

        def framed(event: Envelope) -> bytes:
            headers = {"source": event.source, "time": f"{event.time:.6f}", **mark}
            if event.ids is not None:
                headers |= {BATCH: batches.count(event), IDS: event.ids}
            about = About(JSON, headers, event.id)
            return frames(now.durable, exchange, event.topic, event.body, about)

        async with self._turn() as now:
            refused = await now.connection.driver.confirmed(now.durable, [*map(framed, events)])
        return [events[place] for place in refused]

    async def _resend(self, events: list[Envelope]) -> None:
        """The broker does not say which queue refused. It may be ours, and inboxes skip repeats."""
        while events:
            # The first goes alone, or a queue that got room halfway would take later ones only.
            waits = pauses()
            while await self._events(self.names.resend, events[:1], False):
                self.refusals.note(
                    "queue_full", self.names.inbox, "it is full, so emits wait for it"
                )
                await asyncio.sleep(next(waits))
            events = await self._events(self.names.resend, events[1:], False)

    async def _enqueue(self, queue: str, what: str, body: bytes, about: About) -> None:
        if len(body) > (limit := await self._limit(len(body))):
            self._too_large(queue, what, len(body), limit)
            return
        async with self._turn() as now:
            message = frames(now.durable, "", queue, body, about)
            if await now.connection.driver.confirmed(now.durable, [message]):
                self._refused(queue)

    async def _limit(self, size: int) -> float:
        """The broker's limit on a message, or infinity if that is far above this size.

        It tells only by closing the channel, which would leave in doubt all that is unconfirmed.
        So a new size is first tried on a channel of its own, in a message to no queue.
        """
        now = self._current()
        if size > now.tried and now.largest == math.inf:
            async with self._turn() as now:
                channel = await now.connection.channel(confirms=True)
                try:
                    await channel.default_exchange.publish(
                        Message(bytes(2 * size)), "", mandatory=False
                    )
                    await channel.close()
                    now.tried = 2 * size
                except ChannelPreconditionFailed as error:
                    if not (over := _TOO_LARGE.search(str(error))):
                        raise
                    now.largest = int(over[1])
        return now.largest

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[_Open]:
        """For whatever waits for the broker to confirm."""
        now = self._current()
        async with now.connection.guard(), self._confirming:
            self._waiting_since = asyncio.get_running_loop().time()
            try:
                yield now
            finally:
                self._waiting_since = None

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

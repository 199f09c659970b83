"""Brings events from the exchange into inboxes: those of `emit`, history and any AMQP client."""

import hashlib
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from everwatch.common.fleet.installation import Installation
from everwatch.common.model import batches
from everwatch.common.model.events import MAX_VALUE_BYTES, Envelope, load_value
from everwatch.common.model.messages import MALFORMED
from everwatch.common.model.spec import check_json
from everwatch.common.postgres import inboxes
from everwatch.common.postgres.database import LONG, statements
from everwatch.common.rabbitmq import topology
from everwatch.common.rabbitmq.connection import Connection, Incoming, Link, consume_batches
from everwatch.common.rabbitmq.publisher import IDS, INSTALLATION, ROUTED, Publisher
from everwatch.common.util.masking import storable

SQL = statements(__file__)

# Past this many patterns with one first word, a single wider binding is cheaper.
MOST_BINDINGS = 100


def binding_keys(patterns: Iterable[str]) -> set[str]:
    """Keys that let through at least what the patterns match."""
    groups: dict[str, set[str]] = {}
    for pattern in patterns:
        groups.setdefault(pattern.partition(".")[0], set()).add(pattern)
    return {
        key
        for word, group in groups.items()
        for key in (group if len(group) <= MOST_BINDINGS else [f"{word}.#"])
    }


def envelope_of(message: Incoming) -> Envelope:
    """The event or batch in a message from any client. Raises `MALFORMED` or `ValueError`."""
    headers, body = message.headers, message.body or b"null"
    ours = INSTALLATION in headers
    ids = check_json(str(headers[IDS])) if ours and IDS in headers else None
    if len(body) > MAX_VALUE_BYTES + (0 if ids is None else len("[]")):
        raise ValueError(f"an event takes {MAX_VALUE_BYTES} bytes at most")
    try:
        at = float(str(headers["time"]))
    except (KeyError, ValueError):
        at = math.nan
    event = Envelope(
        id=check_json(message.message_id or uuid.uuid4().hex),
        topic=check_json(message.routing_key or ""),
        body=body,
        source=storable(str(headers.get("source") or message.app_id or "amqp"), 200),
        time=at if 0 < at < 2**35 else time.time(),
        ids=ids,
    )
    load_value(body) if ids is None else batches.unpack(event)
    if ours:
        # A feed's ids are its own: another feed, or another topic of this one, may use them too.
        event.scope = hashlib.sha256(f"{event.source}\n{event.topic}".encode()).hexdigest()[:16]
    return event


def is_foreign(message: Incoming, names: topology.Names) -> bool:
    """Whether it is from another installation that has our prefix."""
    return message.headers.get(INSTALLATION, names.identity) != names.identity


class InboxRouter:
    """Every process runs one, and the broker gives the inbox queue to one of them at a time."""

    def __init__(self, installation: Installation, publisher: Publisher) -> None:
        self._database = installation.database
        self._publisher, self._names = publisher, publisher.names
        self._term = installation.settings.term
        self.link = Link(installation.dial, "router", self._consume)

    async def bind(self, *, afresh: bool = False) -> None:
        """Make the queue's bindings match the subscriptions."""
        broker, names = self.link.current, self._names
        async with self._database.transaction() as connection:
            await connection.execute(SQL["begin"])
            patterns, recorded = (await connection.fetch(SQL["patterns"]))[0]
            keys = binding_keys(patterns)
            new, old = keys if afresh else keys - {*recorded}, {*recorded} - keys
            async with broker.guard(4 * self._term), broker.brief_channel() as channel:
                inbox = await channel.get_queue(names.inbox, ensure=False)
                for done, key in enumerate([*new, *old], 1):
                    change = inbox.bind if key in new else inbox.unbind
                    for exchange in (names.resend, names.events):
                        await change(exchange, key)
                    if done % 25 == 0:
                        # Keeps the transaction from being taken for idle.
                        await connection.execute("SELECT")
            await connection.execute(SQL["record"], list(new), list(old))

    async def _consume(self, connection: Connection) -> NoReturn:
        await topology.declare_common(connection, self._names)
        await self.bind(afresh=True)
        # A failure drops the connection, so that a process that can reach Postgres takes over.
        names = self._names
        await consume_batches(connection, names.inbox, self._route, 1000, also=[names.dropped])

    async def _route(self, batch: list[Incoming]) -> None:
        events = []
        for message in batch:
            if message.headers.get(ROUTED) or is_foreign(message, self._names):
                continue
            try:
                if message.routing_key == self._names.dropped:
                    self._rescue(message)
                event = envelope_of(message)
            except (*MALFORMED, ValueError) as error:
                await self._publisher.quarantine(self._names.inbox, message.body, error)
            else:
                events += [event] if event.ids is None else await self._readable(event)
        if events:
            await inboxes.in_parts(events, self._deliver)

    def _rescue(self, message: Any) -> None:
        """Give it back its topic."""
        said = "a policy makes it drop events, which come out of order and may be lost; exempt it"
        self._publisher.refusals.note("queue_full", self._names.inbox, said)
        try:
            message.routing_key = message.headers["x-death"][0]["routing-keys"][0]
        except (LookupError, TypeError):
            raise ValueError("it is not from the inbox queue") from None

    async def _readable(self, event: Envelope) -> list[Envelope]:
        """An event that Python cannot decode, such as a vast number, costs its batch no other."""
        try:
            load_value(event.body)
        except (*MALFORMED, ValueError) as error:
            if event.ids is not None:
                return [e for each in batches.unpack(event) for e in await self._readable(each)]
            await self._publisher.quarantine(self._names.inbox, event.body, error)
            return []
        return [event]

    async def _deliver(self, events: Sequence[Envelope], most: int | None) -> None:
        if most is None and len(singles := batches.singles(events)) > 1:
            # Unlike a lone event, a lone batch can be halved.
            await inboxes.in_parts(singles, self._deliver)
            return
        async with self._database.transaction(LONG) as connection:
            dispatch = await inboxes.deliver(connection, events, most)
        self._publisher.dispatch(dispatch)

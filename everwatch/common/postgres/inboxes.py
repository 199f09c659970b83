"""Subscriptions, and the delivery of events to the inboxes that they match."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec

from everwatch.common.model import batches, topics
from everwatch.common.model.dispatch import Dispatch
from everwatch.common.model.events import Envelope
from everwatch.common.model.spec import in_force
from everwatch.common.postgres import offers
from everwatch.common.postgres.database import Connection, columns, statements
from everwatch.common.util.loops import chunks_by

SQL = statements(__file__)

# Inbox rows a transaction, unless one commit or event needs more; and bytes a statement.
MOST_COPIES, CHUNK_BYTES = 20_000, 2**20
# A body of this size or more is stored once, however many inboxes get it.
SHARED_BYTES = 2048

T = TypeVar("T")


class Subscriber(NamedTuple):
    observer: int
    owner: int | None
    full: bool


class TooWide(Exception):
    """The events have so many subscribers that one transaction would hold its locks too long."""


async def in_parts(
    batch: Sequence[T], store: Callable[[Sequence[T], int | None], Awaitable[None]]
) -> None:
    """Store a batch in order, halving it for as long as that raises `TooWide`."""
    try:
        await store(batch, MOST_COPIES if len(batch) > 1 else None)
    except TooWide:
        await in_parts(batch[: len(batch) // 2], store)
        await in_parts(batch[len(batch) // 2 :], store)


async def subscribe(connection: Connection, observers: Sequence[int]) -> None:
    """Make the subscriptions of these observers match their specs and kinds.

    A kind is as the live code that is to run the observer has it, or else as last registered.
    """
    live = {
        offer.digest: offer.info.options.subscribes
        for service, code in await connection.fetch(SQL["codes"])
        for offer in (await offers.of(connection, service, code)).values()
    }
    wanted = {
        observer: in_force(_load(own), live[checked] if checked in live else _load(preset))
        for observer, own, preset, checked in await connection.fetch(SQL["patterns"], observers)
    }
    await set_patterns(connection, wanted)


def _load(patterns: str | None) -> list[str] | None:
    return msgspec.json.decode(patterns or "null", type=list[str] | None)


async def set_patterns(connection: Connection, wanted: Mapping[int, list[str] | None]) -> None:
    """One statement, which writes only what differs."""
    rows = [(id, each, topics.stem(each)) for id, some in wanted.items() for each in some or ()]
    await connection.execute(SQL["subscribe"], *columns(rows, 3), list(wanted))


async def subscribed(connection: Connection, observers: Sequence[int]) -> set[int]:
    """Those of them that have any subscription."""
    return {id for (id,) in await connection.fetch(SQL["subscribed"], observers)}


async def deliver(
    connection: Connection, events: Sequence[Envelope], most: int | None = None
) -> Dispatch:
    """Append events to their subscribers' inboxes, in order. An id already there is skipped.

    A full inbox gets none, and what it misses is counted.
    """
    counts = Counter[str]()
    for event in events:
        counts[event.topic] += batches.count(event)
    readers: dict[str, list[int]] = {topic: [] for topic in counts}
    dispatch, missed = Dispatch(), Counter[int]()
    for topic, subscribers in (await _subscribers(connection, counts)).items():
        # In one order everywhere, so that two deliveries of one id cannot deadlock.
        for observer, owner, full in sorted(subscribers):
            if full:
                missed[observer] += counts[topic]
                continue
            readers[topic].append(observer)
            if owner is not None:
                dispatch.wakes.setdefault(owner, set()).add(observer)
    if most is not None and sum(len(readers[topic]) * n for topic, n in counts.items()) > most:
        raise TooWide
    await _append(connection, batches.singles(e for e in events if readers[e.topic]), readers)
    if missed:
        await connection.execute(SQL["miss"], *columns(missed.items(), 2))
    return dispatch


async def _subscribers(connection: Connection, of: Iterable[str]) -> dict[str, set[Subscriber]]:
    stems = {topic: topics.stems(topic) for topic in of}
    by_stem: dict[str, dict[str, list[Subscriber]]] = {}
    asked = list({stem for each in stems.values() for stem in each})
    for stem, pattern, *subscriber in await connection.fetch(SQL["candidates"], asked):
        by_stem.setdefault(stem, {}).setdefault(pattern, []).append(Subscriber(*subscriber))
    return {
        topic: {
            subscriber
            for stem in stems[topic]
            for pattern, subscribers in by_stem.get(stem, {}).items()
            if topics.matches(pattern, topic)
            for subscriber in subscribers
        }
        for topic in stems
    }


async def _append(
    connection: Connection, events: Sequence[Envelope], readers: dict[str, list[int]]
) -> None:
    bodies = {
        at: event.body
        for at, event in enumerate(events)
        if len(event.body) >= SHARED_BYTES and len(readers[event.topic]) > 1
    }
    shared: dict[int, int] = {}
    for some in chunks_by(bodies, lambda at: len(bodies[at]), CHUNK_BYTES):
        ids = await connection.fetch(SQL["share"], [bodies[at] for at in some])
        shared |= {at: id for at, (id,) in zip(some, ids, strict=True)}
    copies = (
        (observer, e.id, e.topic, body, e.source, e.time, shared.get(at), e.scope)
        for at, e in enumerate(events)
        for body in [b"" if at in shared else e.body]
        for observer in readers[e.topic]
    )
    for chunk in chunks_by(copies, lambda copy: len(copy[3]) + 400, CHUNK_BYTES):
        await connection.execute(SQL["deliver"], *columns(chunk, 8))

"""Batches, gaps and promise 6, as a plain AMQP consumer sees them."""

import asyncio
import json
import time
from contextlib import asynccontextmanager
from datetime import datetime

import aio_pika
import pytest

from tests.common.fleet.test_refusals import LIMIT, message_limit  # noqa: F401
from tests.faults.feed_kinds import RATE
from tests.harness import eventually

KINDS = ["tests.faults.feed_kinds"]


class Heard:
    def __init__(self):
        self.messages, self.trades, self.gaps, self.delay = [], [], [], 0
        self._seen = set()

    async def hear(self, message):
        self.messages.append(message)
        if message.routing_key.startswith("gap."):
            gap = json.loads(message.body)
            self.gaps.append([datetime.fromisoformat(gap[k]).timestamp() for k in ("from", "to")])
        elif message.routing_key == "trade":
            for id, n in events_of(message):
                assert id == f"t{n}"
                if n not in self._seen:
                    self._seen.add(n)
                    self.trades.append(n)
                    self.delay = max(self.delay, time.time() - n / RATE)

    async def flows(self, seconds=0.3):
        until = time.time() + seconds
        await eventually(lambda: self.trades and self.trades[-1] / RATE > until)

    @property
    def repeats(self):
        trades = (m for m in self.messages if m.routing_key == "trade")
        return sum(len(events_of(m)) for m in trades) - len(self.trades)

    def holes(self):
        pairs = zip(self.trades, self.trades[1:], strict=False)
        return [((a + 1) / RATE, (b - 1) / RATE) for a, b in pairs if b != a + 1]

    def explains_its_holes(self):
        # A trade is stamped with its turn of 5 ms, and the feed is read in turns of 10 ms.
        return all(
            any(since - 0.05 <= a <= b <= until + 0.05 for since, until in self.gaps)
            for a, b in self.holes()
        )


def events_of(message):
    data = json.loads(message.body)
    if "batch" not in message.headers:
        return [(message.message_id, data)]
    assert message.headers["batch"] == len(data)
    return list(zip(message.headers["ids"].split("\n"), data, strict=True))


@pytest.fixture
async def heard(fleet):
    await fleet.manager()
    async with listening(fleet, fleet.broker_url) as heard:
        yield heard


@asynccontextmanager
async def listening(fleet, url):
    async with await aio_pika.connect(url) as connection:
        channel = await connection.channel()
        await channel.declare_exchange(f"{fleet.prefix}.events", "topic", durable=True)
        queue, heard = await channel.declare_queue(exclusive=True), Heard()
        for pattern in ("trade", "burst.*", "gap.#"):
            await queue.bind(f"{fleet.prefix}.events", pattern)
        await queue.consume(heard.hear, no_ack=True)
        yield heard


def feed(fleet, **options):
    params = {"cut": str(fleet.folder / "cut")}
    return {"name": "feed", "kind": "follows", "params": params, **options}


async def cut(fleet, name, seconds):
    (path := fleet.folder / name).touch()
    await asyncio.sleep(seconds)
    path.unlink()


@pytest.mark.usefixtures("message_limit")
async def test_batches_keep_ids_and_order_within_the_brokers_limit(fleet, heard):
    await fleet.service("a", imports=KINDS)
    await fleet.client.create("reader", "sleeps")
    await eventually(lambda: fleet.sql("SELECT FROM bindings"))
    await fleet.client.apply([{"name": "burst", "kind": "bursts", "batch": True}])

    def events(topic):
        return [e for m in heard.messages if m.routing_key == topic for e in events_of(m)]

    async def in_inbox():
        rows = await fleet.sql("SELECT topic, event_id, body, source FROM inbox ORDER BY seq")
        return len(rows) == 5006 and rows

    rows = await eventually(in_inbox)
    await eventually(lambda: len(events("burst.d")) == 2000)
    assert [int(data[:4]) for _, data in events("burst.a")] == list(range(3000))
    assert events("burst.b") == events("burst.c") == [(f"é{n}", n) for n in range(3)]
    assert [data for _, data in events("burst.d")] == list(range(2000))
    assert len(heard.messages) < 30
    assert max(len(message.body) for message in heard.messages) <= LIMIT
    assert {m.headers["source"] for m in heard.messages} == {r["source"] for r in rows} == {"burst"}
    for topic in {row["topic"] for row in rows}:
        stored = [(r["event_id"], json.loads(r["body"])) for r in rows if r["topic"] == topic]
        assert stored == events(topic)


async def test_a_gap_event_covers_a_dropped_connection_and_a_crash(fleet, heard):
    first = await fleet.service("a", imports=KINDS)
    await fleet.client.apply([feed(fleet)])
    await asyncio.gather(heard.flows(), fleet.service("b", imports=KINDS))
    assert not heard.gaps
    await cut(fleet, "cut", 0.4)
    await heard.flows()
    [(since, until)], [(a, b)] = heard.gaps, heard.holes()
    assert (since, until) == pytest.approx((a, b), abs=0.2)
    await first.kill()
    await heard.flows()
    assert len(heard.gaps) == 2
    assert heard.explains_its_holes()
    assert {m.routing_key for m in heard.messages} == {"trade", "gap.follows.feed"}


async def test_standby_is_turned_on_and_off_with_no_gap_or_repeat(fleet, heard):
    await fleet.service("a", imports=KINDS)
    await fleet.client.apply([feed(fleet)])
    await asyncio.gather(heard.flows(), fleet.service("b", imports=KINDS))
    for standby in (True, False, True):
        await fleet.client.apply([feed(fleet, standby=standby)])
        await fleet.client.wait("feed")
        await heard.flows(1.5)
        assert (heard.holes(), heard.gaps, heard.repeats) == ([], [], 0)
    # Now it is the second copy that leads as it is stopped.
    await cut(fleet, "cut.a", 0.3)
    await heard.flows(1.5)
    await fleet.client.apply([feed(fleet)])
    await fleet.client.wait("feed")
    await heard.flows(1.5)
    assert (heard.holes(), heard.gaps) == ([], [])
    assert (await fleet.client.show("feed")).epoch == 1


async def test_a_standby_that_cannot_work_leaves_the_first_copy_alone(fleet, heard):
    await fleet.service("a", imports=KINDS)
    await fleet.client.create("c", "counts")
    await eventually(lambda: heard.messages)
    await fleet.client.apply([{"name": "c", "kind": "counts", "standby": True}])
    await eventually(lambda: fleet.sql("SELECT FROM observers WHERE standby AND status = 'failed'"))
    before = len(heard.messages)
    await eventually(lambda: len(heard.messages) > before + 20)
    shown = await fleet.client.show("c")
    assert (shown.status, shown.epoch) == ("processing", 1)
    assert "`commit` is refused" in shown.reason


@pytest.mark.slow
async def test_a_standby_fills_each_fault_of_either_copy(fleet, heard, record_property):
    names = "a", "b"
    started = await asyncio.gather(*(fleet.service(name, imports=KINDS) for name in names))
    services = dict(zip(names, started, strict=True))
    await fleet.client.apply([feed(fleet, standby=True, batch=True)])

    async def both_have_data():
        since = time.time()
        statement = """
            SELECT count(DISTINCT owner) = 2 FROM observers o JOIN beats b ON b.observer = o.id
            WHERE status = 'processing' AND b.at > greatest(to_timestamp($1), claimed_at)
        """

        async def there():
            return (await fleet.sql(statement, since))[0][0]

        await eventually(there, 30)
        await heard.flows()

    async def replace(name, end):
        await end()
        services[name] = await fleet.service(name, imports=KINDS)

    async def freeze(service):
        service.freeze()
        await asyncio.sleep(1.8)
        service.thaw()

    await both_have_data()
    assert heard.repeats == 0
    for fault in (
        lambda name: cut(fleet, f"cut.{name}", 0.3),
        lambda name: freeze(services[name]),
        lambda name: replace(name, services[name].kill),
        lambda name: replace(name, services[name].terminate),
    ):
        for name in names:
            await fault(name)
            await both_have_data()
    assert (heard.holes(), heard.gaps) == ([], [])
    assert not await fleet.sql("SELECT FROM refusals")
    assert {message.headers["source"] for message in heard.messages} == {"feed"}
    record_property("repeats", heard.repeats)
    record_property("longest delay", heard.delay)

    await cut(fleet, "cut", 0.4)
    await heard.flows(1.5)
    assert len(heard.gaps) == len(heard.holes()) == 1
    assert heard.explains_its_holes()

    await fleet.client.apply([{"name": "keeper", "kind": "commits", "standby": True}])

    async def refused():
        return "`commit` is refused with `standby`" in (await fleet.client.show("keeper")).reason

    await eventually(refused)


@pytest.mark.slow
async def test_a_standby_outlasts_reconnections_and_a_zone_of_a_cluster(make_cluster):
    fleet = await make_cluster()
    await fleet.manager(nodes=[2])
    services = await asyncio.gather(
        *(fleet.service(name, imports=KINDS, nodes=[n]) for n, name in enumerate("ab"))
    )
    async with listening(fleet, fleet.broker[2].url) as heard:

        async def no_more_repeats():
            before = heard.repeats
            await heard.flows(2)
            return heard.repeats == before

        await fleet.client.apply([feed(fleet, standby=True)])
        await heard.flows(2)
        for service in services:
            service.broker.reset()
            await eventually(no_more_repeats, 30)
        # So that the zone which is lost has the leader.
        await cut(fleet, "cut.b", 0.3)
        await heard.flows(2)
        await fleet.kill_zone(services[0].zone)
        await heard.flows(2)
    assert heard.holes() == []

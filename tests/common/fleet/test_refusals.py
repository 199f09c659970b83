"""What the broker refuses costs only that queue, or that event."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

import aio_pika
import asyncpg
import pytest

from everwatch.common.fleet.installation import Installation
from everwatch.common.model.messages import Report, decode_reports
from everwatch.common.postgres.database import Database
from everwatch.common.rabbitmq.publisher import Publisher
from everwatch.common.settings import Settings
from tests.harness import checks, eventually
from tests.harness.nodes import ROOT
from tests.manager.test_metrics import reaches

KINDS = ["tests.common.fleet.kinds"]
LIMIT = 50_000
# More than the router takes from its queue at once.
BURST = 3000
# A quorum queue takes one more than its limit.
FAILING = ["first", "second", "third"]
STRICT = {"max-length": 1, "overflow": "reject-publish"}


@pytest.fixture
async def channel(fleet):
    async with await aio_pika.connect(fleet.broker_url) as connection:
        yield await connection.channel()


@pytest.fixture
async def message_limit(broker):
    """Sets the running broker's `max_message_size`."""

    async def limit(size):
        await broker.evaluate(f"persistent_term:put(max_message_size, {size}).")

    await limit(LIMIT)
    yield limit
    await limit(16 * 2**20)


@pytest.fixture
async def policy(fleet):
    async def apply(queues, definition):
        name, pattern = fleet.prefix, f"^{fleet.prefix}[.]({queues})([.]|$)"
        await fleet.broker.ctl("set_policy", name, pattern, json.dumps(definition))

    return apply


async def start(fleet, **options):
    await asyncio.gather(fleet.manager(**options), fleet.service("a", imports=KINDS, **options))


async def listen(fleet, channel, *patterns):
    """A list that gathers the messages."""
    queue, heard = await channel.declare_queue(exclusive=True), []

    async def hear(message):
        heard.append(message)

    for pattern in patterns:
        await queue.bind(f"{fleet.prefix}.events", pattern)
    await queue.consume(hear, no_ack=True)
    return heard


def numbers(heard, topic):
    return [json.loads(message.body)[0] for message in heard if message.routing_key == topic]


def logs(fleet):
    return "".join(node.output() for node in fleet.nodes)


async def inbox_has(fleet, topic, expected):
    async def has():
        items = await fleet.client.inbox("r")
        assert [item.data[0] for item in items if item.topic == topic] == expected
        return True

    await eventually(has)


@pytest.mark.parametrize("type", ["classic", "quorum"])
async def test_a_foreign_full_queue_costs_the_others_nothing(fleet, channel, type):
    await start(fleet)
    await fleet.client.create("r", "ticker", subscribes=["n.*"])
    heard = await listen(fleet, channel, "n.*", "everwatch.observer.completed")
    arguments = {f"x-{key}": value for key, value in STRICT.items()} | {"x-queue-type": type}
    full = await channel.declare_queue(f"{fleet.prefix}.theirs", durable=True, arguments=arguments)
    await full.bind(f"{fleet.prefix}.events", "#")

    await fleet.client.create("s", "sends", {"sizes": [1] * 30})

    await eventually(lambda: len(heard) >= 61)
    await reaches(fleet, "outbox_age_seconds", 0)
    await reaches(fleet, "refusals_total", lambda count: count >= 30, reason="queue_full")
    for topic in ("n.emitted", "n.committed"):
        assert numbers(heard, topic) == list(range(30))
        await inbox_has(fleet, topic, list(range(30)))
    assert len(heard) == 61
    assert 1 <= logs(fleet).count("a queue refused a message") <= 2
    assert "unreachable" not in logs(fleet)


async def test_an_event_too_large_blocks_no_other_and_can_be_sent_later(
    fleet, channel, message_limit
):
    await start(fleet, proxied=True)
    heard = await listen(fleet, channel, "n.*")

    await fleet.client.create("s", "sends", {"sizes": [1, LIMIT, 1]})

    await eventually(lambda: len(heard) == 4)
    assert numbers(heard, "n.emitted") == numbers(heard, "n.committed") == [0, 2]
    await reaches(fleet, "refusals_total", 2, reason="too_large")
    await reaches(fleet, "oversized_events", 1)
    assert f"from s was not sent: it takes {LIMIT + 6} bytes" in logs(fleet)

    await message_limit(2 * LIMIT)
    # As the restart would that a new limit takes.
    for node in fleet.nodes:
        node.broker.reset()
    page = (ROOT / "docs/monitoring.md").read_text()
    for statement in re.findall(r"```sql\n(.*?)```", page, re.DOTALL):
        await fleet.sql(statement)
    await eventually(lambda: numbers(heard, "n.committed") == [0, 2, 1])
    await reaches(fleet, "oversized_events", 0)


async def test_reports_are_split_to_fit_and_quarantine_never_blocks(fleet, channel, message_limit):
    urls = {"database_url": fleet.database_url, "broker_url": fleet.broker_url}
    settings = Settings(**urls, broker_prefix=fleet.prefix)
    installation = Installation(settings, database := Database(settings, "test", size=1))
    await installation.join()
    publisher = Publisher(installation)
    running = asyncio.create_task(publisher.run())
    reports = [Report(id, 1, 1, "error", "retrying", "x" * 2000) for id in range(100)]
    try:
        await eventually(lambda: publisher.healthy)
        await publisher.quarantine("somewhere", b"x" * (LIMIT + 1), "too odd")
        await publisher.reports(reports)
    finally:
        running.cancel()
        database.close()

    queue, arrived = await channel.get_queue((await fleet.names()).state), []

    async def collect(message):
        arrived.extend(decode_reports(message.body))

    await queue.consume(collect, no_ack=True)
    await eventually(lambda: len(arrived) >= len(reports))
    assert arrived == reports


@pytest.mark.parametrize(("released", "kept"), [(False, "first"), (True, "earlier")])
async def test_our_queues_under_a_refusing_policy_hold_up_nothing(
    fleet, channel, policy, released, kept
):
    await policy("failed|errors|inbox", STRICT)
    if released:
        capped = {"x-queue-type": "classic", "x-max-length": 100_000, "x-max-length-bytes": 2**28}
        for name in (f"{fleet.prefix}.failed", f"{fleet.prefix}.errors"):
            await channel.declare_queue(name, durable=True, arguments=capped)
            await channel.default_exchange.publish(aio_pika.Message(b'{"name":"earlier"}'), name)
    await start(fleet)
    await fleet.client.create("r", "ticker", subscribes=["n.emitted"])
    heard = await listen(fleet, channel, "everwatch.observer.failed")
    exchange = await channel.get_exchange(f"{fleet.prefix}.events")
    await exchange.publish(aio_pika.Message(b"not JSON"), "n.emitted")

    for count, name in enumerate(FAILING, 1):
        await fleet.client.create(name, "faulty", {"fault": "fatal"})
        await eventually(lambda count=count: len(heard) >= count)
    await fleet.client.create("s", "sends", {"sizes": [1] * 5})

    await inbox_has(fleet, "n.emitted", list(range(5)))
    await reaches(fleet, "outbox_age_seconds", 0)
    assert [json.loads(message.body)["name"] for message in heard] == FAILING
    failed = await channel.get_queue(f"{fleet.prefix}.failed")
    assert json.loads((await failed.get()).body)["name"] == kept


@asynccontextmanager
async def burst_at_a_stuck_router(fleet):
    await start(fleet)
    await fleet.client.create("r", "ticker", subscribes=["n.emitted"])
    connection = await asyncpg.connect(fleet.database_url, ssl=False)
    try:
        await connection.execute("BEGIN; LOCK everwatch.inbox IN SHARE MODE")
        await fleet.client.create("s", "bursts", {"count": BURST})
        yield
    finally:
        connection.terminate()


@pytest.mark.parametrize("overflow", [{}, {"overflow": "reject-publish"}])
async def test_emits_wait_while_our_inbox_queue_is_full(fleet, policy, overflow):
    await policy("inbox", {"max-length": 500} | overflow)
    async with burst_at_a_stuck_router(fleet):
        await eventually(lambda: "it is full, so emits wait for it" in logs(fleet), 10)
        await reaches(fleet, "refusals_total", lambda count: count > 0, reason="queue_full")
        # Or it would fill again within one batch, which costs the order.
        await policy("inbox", {"max-length": 10 * BURST} | overflow)

    await inbox_has(fleet, "n.emitted", list(range(BURST)))


async def test_what_a_policy_drops_from_our_inbox_queue_still_arrives(fleet, policy):
    elsewhere = {"dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "theirs"}
    await policy("inbox", {"max-length": 500, "overflow": "drop-head"} | elsewhere)
    async with burst_at_a_stuck_router(fleet):
        await checks.reaches(fleet, "s", "completed")

    everything = "SELECT FROM inbox WHERE topic = 'n.emitted' HAVING count(DISTINCT body) = $1"
    await eventually(lambda: fleet.sql(everything, BURST), 10)
    await reaches(fleet, "refusals_total", lambda count: count > 0, reason="queue_full")
    assert "a policy makes it drop events" in logs(fleet)

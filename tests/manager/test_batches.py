"""Batches, as `tail` and inboxes give them."""

import asyncio

import aio_pika

from everwatch.common.postgres.inboxes import MOST_COPIES
from tests.harness import eventually


async def test_tail_and_many_inboxes_get_a_batch_as_single_events(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=["tests.manager.feed_kinds"]))
    readers = [f"r{n}" for n in range(MOST_COPIES // 1000 + 1)]
    await fleet.client.apply({"name": r, "kind": "ticker", "subscribes": ["many"]} for r in readers)
    await fleet.client.pause(*readers)
    await eventually(lambda: fleet.sql("SELECT FROM bindings"))
    subscribed, seen = asyncio.Event(), []

    async def follow():
        async for event in fleet.client.tail("many", subscribed=subscribed.set):
            seen.append((event.source, event.id, event.data))
            if event.id == "foreign":
                return

    async def stored(count):
        return (await fleet.sql("SELECT count(*) FROM inbox"))[0][0] == count * len(readers)

    following = asyncio.create_task(follow())
    await subscribed.wait()
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        exchange = await channel.get_exchange(f"{fleet.prefix}.events")
        queue = await channel.declare_queue(exclusive=True)
        await queue.bind(exchange, "many")
        created = await fleet.cli("create", "source", "--kind", "thousand", "--batch")
        assert created.returncode == 0, created.stderr
        await eventually(lambda: stored(1000))
        assert (await queue.get()).headers["batch"] == 1000
        # Another client's headers of these names make no batch.
        headers = {"batch": 2, "ids": "a\nb"}
        await exchange.publish(
            aio_pika.Message(b"[1, 2]", headers=headers, message_id="foreign"), "many"
        )
    await following
    assert seen == [*(("source", f"n{n}", n) for n in range(1000)), ("amqp", "foreign", [1, 2])]

    await eventually(lambda: stored(1001))
    ids = await fleet.sql(
        "SELECT event_id FROM inbox WHERE observer = (SELECT min(observer) FROM inbox) ORDER BY seq"
    )
    assert [id for (id,) in ids] == [id for _, id, _ in seen]
    transactions = await fleet.sql("SELECT count(*) FROM inbox GROUP BY xmin::text")
    assert max(rows for (rows,) in transactions) <= MOST_COPIES


async def test_an_event_that_cannot_be_decoded_costs_its_batch_no_other(fleet):
    await fleet.manager()
    await fleet.service("a")
    await fleet.client.create("r", "ticker", subscribes=["many"])
    headers = {"installation": (await fleet.names()).identity, "batch": 3, "ids": "a\nb\nc"}
    async with await aio_pika.connect(fleet.broker_url) as connection:
        exchange = await (await connection.channel()).get_exchange(f"{fleet.prefix}.events")
        await exchange.publish(
            aio_pika.Message(b"[1,%b,3]" % (b"9" * 5000), headers=headers), "many"
        )

    events = await eventually(lambda: fleet.client.inbox("r"))
    assert [(event.id, event.data) for event in events] == [("a", 1), ("c", 3)]
    assert (await fleet.queues())["errors"].ready == 1

"""The private servers and the feed, which `everwatch dev` and the tests share."""

import json

import aio_pika
from websockets.asyncio.client import connect

from everwatch.cli.local.process import is_alive
from tests.harness import eventually
from tests.harness.feed import Feed


async def test_servers_keep_their_data_and_ports_through_a_kill(private_fleet):
    fleet = private_fleet
    await fleet.sql("CREATE TABLE kept AS SELECT 1 AS one")
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        await channel.declare_queue(f"{fleet.prefix}.kept", durable=True)

    for server in (fleet.postgres, fleet.broker):
        processes = [process for child in server.children for process in child.family()]
        await server.kill()
        assert not any(map(is_alive, processes))
        await server.start()

    assert await fleet.sql("SELECT one FROM kept") == [(1,)]
    assert fleet.broker.url == fleet.broker_url
    assert list(await fleet.queues()) == ["kept"]

    await fleet.broker.memory_alarm()
    assert "memory" in await fleet.broker.evaluate("rabbit_alarm:get_alarms().")

    await fleet.broker.wipe()
    assert await fleet.queues() == {}


async def test_the_feed_tells_a_second_listener_from_a_successor():
    async with Feed() as feed:
        for _ in range(2):
            async with connect(feed.url("btc")) as listener:
                assert json.loads(await listener.recv())["symbol"] == "btc"
                assert feed.connected == {"btc"}
        async with connect(feed.url("eth")), connect(feed.url("eth")) as second:
            await second.recv()

        await eventually(lambda: not feed.connected)
        assert (feed.doubled, len(feed.times["btc"])) == ({"eth"}, 2)

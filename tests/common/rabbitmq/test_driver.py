"""What `driver.py` assumes of aio-pika and aiormq, checked on a real broker."""

import asyncio
import gc
from contextlib import suppress

import pytest
from aio_pika import Message
from aio_pika.exceptions import ChannelNotFoundEntity
from pamqp.commands import Basic

from everwatch.common.rabbitmq import driver
from everwatch.common.rabbitmq.connection import Connection, consume_batches
from everwatch.common.rabbitmq.framing import About
from everwatch.common.settings import Settings
from everwatch.common.util.errors import Unavailable
from tests.harness import eventually


async def opened(url, **options):
    connection = Connection(**options)
    await connection.open(Settings(database_url="postgres://", broker_url=url), "test")
    return connection


@pytest.fixture
async def connection(broker):
    yield (connection := await opened(broker.url, heartbeat=47))
    connection.abort()


async def consumed(connection, queue, count):
    seen = []

    async def handle(batch):
        seen.extend(batch)

    task = asyncio.create_task(consume_batches(connection, queue.name, handle, 2))
    await eventually(lambda: len(seen) == count)
    task.cancel()
    return seen


async def test_our_frames_arrive_whole_and_in_order(connection):
    channel = await connection.channel()
    queue = await channel.declare_queue(exclusive=True)
    bodies = [b"", b"a", bytes(range(256)) * 2000]
    frames = [driver.frames(channel, "", queue.name, body) for body in bodies]
    frames.append(driver.frames(channel, "", queue.name, b"b", About("text/plain", {}, "m")))
    await connection.driver.write(b"".join(frames), wait=True)

    seen = await consumed(connection, queue, 4)

    assert [message.body for message in seen] == [*bodies, b"b"]
    assert seen[-1].message_id == "m"


async def test_our_consumers_get_bodies_beside_the_librarys_own(connection):
    channel = await connection.channel(vital=True)
    ours, theirs = [await channel.declare_queue(exclusive=True) for _ in range(2)]
    bodies, seen = [b"", b"a", bytes(range(256)) * 2000], []
    tag = await connection.driver.subscribe(channel, ours.name, lambda *each: seen.append(each))
    frames = [driver.frames(channel, "", q.name, body) for body in bodies for q in (ours, theirs)]
    await connection.driver.write(b"".join(frames), wait=True)

    assert [message.body for message in await consumed(connection, theirs, 3)] == bodies
    await eventually(lambda: len(seen) == 3)
    assert seen == [(n, False, body) for n, body in enumerate(bodies, 1)]

    await connection.driver.cancel(channel, tag)
    await driver.below(channel).basic_reject(2)
    await connection.driver.subscribe(channel, ours.name, lambda *each: seen.append(each))
    assert await eventually(lambda: seen[3:]) == [(4, True, b"a")]
    with suppress(Unavailable):
        async with connection.guard():
            await ours.delete(if_unused=False, if_empty=False)
    assert "a queue was deleted" in await eventually(lambda: connection.lost)


async def test_a_message_with_an_unheard_of_delivery_mode_is_not_dropped(connection):
    channel = await connection.channel()
    queue = await channel.declare_queue(exclusive=True)
    properties = Basic.Properties(expiration="100000")
    properties.delivery_mode = 7
    await driver.below(channel).basic_publish(b"a", routing_key=queue.name, properties=properties)

    assert [message.body for message in await consumed(connection, queue, 1)] == [b"a"]


async def test_our_choices_reach_the_library(connection):
    channel = await connection.channel(confirms=True)
    queue = await channel.declare_queue(exclusive=True)

    assert isinstance(await channel.default_exchange.publish(Message(b""), queue.name), Basic.Ack)
    assert driver.below(channel).frames.maxsize == driver.FRAMES_A_TURN
    assert driver.below(channel).connection.connection_tune.heartbeat == 47


async def test_the_end_of_the_socket_is_reported_in_the_same_turn(connection):
    async with asyncio.timeout(10):
        with pytest.raises(Unavailable, match="connection closed"):
            async with connection.guard():
                connection.driver.socket.get_protocol().eof_received()
                lost = connection.lost
                await asyncio.Future()
    assert lost


async def test_deleting_a_consumed_queue_loses_the_connection(connection):
    queue = await (await connection.channel(vital=True)).declare_queue(exclusive=True)
    await queue.consume(asyncio.Queue().put)
    with suppress(Unavailable):
        async with connection.guard():
            await queue.delete(if_unused=False)
    assert "a queue was deleted" in await eventually(lambda: connection.lost)


async def test_refusals_are_told_by_their_places(connection):
    channel = await connection.channel(vital=True, confirms=True)
    roomy = await channel.declare_queue(exclusive=True)
    refusing = {"x-max-length": 0, "x-overflow": "reject-publish"}
    full = await channel.declare_queue(exclusive=True, arguments=refusing)
    keys = [roomy.name, roomy.name, full.name, full.name, "nowhere"] * 200
    messages = [driver.frames(channel, "", key, b"a", About("text/plain", {})) for key in keys]

    for count in (1000, 0, 2, 3):
        refused = await connection.driver.confirmed(channel, messages[:count])
        assert refused == [place for place in range(count) if keys[place] == full.name]


async def test_closed_channels_leave_nothing_behind(connection):
    async def futures_after(rounds):
        for name in ("amq.topic", "missing") * rounds:
            with suppress(ChannelNotFoundEntity):
                async with connection.brief_channel() as channel:
                    await channel.get_exchange(name)
        gc.collect()
        return sum(type(each) is asyncio.Future for each in gc.get_objects())

    before = await futures_after(2)
    assert await futures_after(40) < before + 20


async def test_an_alarm_shows_as_blocked_until_it_clears(connection, broker):
    channel = await connection.channel()
    assert not connection.driver.blocked
    await broker.memory_alarm()
    try:

        async def blocked():
            await connection.driver.write(driver.frames(channel, "", "nowhere", b"a"))
            return connection.driver.blocked

        await eventually(blocked)
    finally:
        await broker.memory_alarm(False)
    await eventually(lambda: not connection.driver.blocked)

"""An inbox is bounded, and so is the cost of a large event to many."""

import asyncio
import random
import re
from pathlib import Path

import aio_pika
import pytest

from tests.harness import eventually
from tests.manager.test_metrics import reaches

KINDS = ["tests.common.fleet.kinds"]


async def shows(client, name, **expected):
    async def matches():
        observer = await client.show(name)
        assert {field: getattr(observer, field) for field in expected} == expected
        return True

    await eventually(matches)


@pytest.mark.parametrize("limit", [{"inbox_max_events": 4}, {"inbox_max_size": 4 * 3002}])
async def test_a_full_inbox_alone_misses_events_and_says_so(fleet, limit):
    fleet.settings |= limit
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    client = fleet.client

    async def publish(*ids):
        for id in ids:
            await client.publish("n", "x" * 3000, id=id)
            await shows(client, "awake", backlog=0)

    for name in ("asleep", "awake"):
        await client.create(name, "weighs", subscribes=["n"])
    await client.pause("asleep")
    await client.wait("asleep")
    await publish(*"ab")
    await reaches(fleet, "inbox_fill_ratio", 0.5)
    await publish(*"cd")
    await reaches(fleet, "inbox_fill_ratio", 1)

    await publish(*"efg")

    await reaches(fleet, "refusals_total", 3, reason="inbox_full")
    await shows(client, "asleep", backlog=4, missed=3)
    assert [item.data for item in await client.inbox("asleep")] == ["x" * 3000] * 4
    await eventually(lambda: any("inbox of asleep is full" in n.output() for n in fleet.nodes))
    await client.resume("asleep")
    await reaches(fleet, "inbox_fill_ratio", 0)
    await publish("h")
    await shows(client, "asleep", backlog=0, missed=3)
    assert sorted(await client.state("asleep")) == list("abcdh")
    assert sorted(await client.state("awake")) == list("abcdefgh")


async def test_a_completed_observer_collects_nothing_and_a_failed_one_keeps_its_events(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    client = fleet.client
    await client.create("done", "sends", {"sizes": []}, subscribes=["n"])
    await client.create("broken", "faulty", {"fault": "fatal"}, subscribes=["n"])
    await shows(client, "done", status="completed")
    await shows(client, "broken", status="failed")

    await client.publish("n", 1)

    assert [(await client.show(name)).backlog for name in ("done", "broken")] == [0, 1]


def peak_memory(node):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{node.pid}/status").read_text())[1]) * 1024


async def test_a_large_event_to_many_is_stored_once_and_read_a_little_at_a_time(fleet):
    _, service = await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    client, data = fleet.client, random.Random(1).randbytes(2_000_000).hex()
    await client.apply({"name": f"r{n}", "kind": "weighs", "subscribes": ["n"]} for n in range(80))
    await reaches(fleet, "observers", 80, status="processing")

    async def stored():
        return (await fleet.sql("SELECT pg_database_size(current_database())"))[0][0]

    async def consumed():
        return len(await fleet.sql("SELECT FROM inbox WHERE state = 'done'")) == 80

    async def freed():
        return not await fleet.sql("SELECT FROM bodies")

    memory, disk = peak_memory(service), await stored()

    async with await aio_pika.connect(fleet.broker_url) as connection:
        exchange = await (await connection.channel()).get_exchange(f"{fleet.prefix}.events")
        await exchange.publish(aio_pika.Message(f'"{data}"'.encode()), "n")

    await eventually(consumed, 60)
    assert peak_memory(service) - memory < 30 * len(data)
    assert await stored() - disk < 3 * len(data)
    values = await fleet.sql("SELECT convert_from(value, 'UTF8') FROM state")
    assert [value for (value,) in values] == [f'[{len(data)},"{data[:8]}"]'] * 80
    await eventually(freed)

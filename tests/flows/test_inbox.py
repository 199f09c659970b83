"""The durable inbox, through real services."""

import asyncio
import json

import aio_pika
import pytest

from tests.harness import eventually, throughout

KINDS = ["tests.flows.kinds"]


@pytest.fixture
async def client(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    return fleet.client


async def recorded(client, count, field="data", name="r"):
    """That field of its records, once it has `count` and nothing waits."""

    async def settled():
        shown, state = await client.show(name), await client.state(name)
        assert (shown.backlog, len(state) >= count) == (0, True), state
        return [state[key][field] if field else state[key] for key in sorted(state)]

    return await eventually(settled)


async def shown(client, name="r", **expected):
    async def matches():
        observer = await client.show(name)
        assert {field: getattr(observer, field) for field in expected} == expected
        return observer

    return await eventually(matches)


async def test_it_is_subscribed_from_creation_to_stop_through_pause_and_move(fleet, client):
    [first] = [node for node in fleet.nodes if node.name == "a"]
    await client.create("witness", "recorder", subscribes=["n.*"])
    await client.publish("n.x", 0)
    await recorded(client, 1, name="witness")
    await client.drain("a")
    await shown(client, "witness", status="processing")

    await client.create("r", "recorder", subscribes=["n.*", "*.x"], allow_pending=True)
    await client.publish("n.x", 1)
    await client.publish("n.x.y", "unmatched")
    await shown(client, status="created", backlog=1)
    await client.drain("a", undo=True)
    assert await recorded(client, 1) == [1]

    await client.pause("r")
    await client.wait("r")
    for n in (2, 2, 3):
        await client.publish("n.x", n, id=f"id-{n}")
    await shown(client, status="paused", backlog=2)
    assert [(item.id, item.data) for item in await client.inbox("r")] == [("id-2", 2), ("id-3", 3)]
    await client.resume("r")
    assert await recorded(client, 3) == [1, 2, 3]

    await first.kill()
    await client.publish("n.x", 3, id="id-3")
    await client.publish("n.x", 4)
    await fleet.service("b", imports=KINDS)
    assert await recorded(client, 4) == [1, 2, 3, 4]

    await client.stop("r")
    await client.wait("r")
    await client.publish("n.x", 5)
    await recorded(client, 6, name="witness")
    await client.create("r", "recorder", subscribes=["n.*"])
    await client.publish("n.x", 6)
    assert await recorded(client, 1) == [6]


async def test_asking_for_the_next_acknowledges_and_waiting_is_no_stall(client):
    await client.create("r", "recorder", {"ack": False}, subscribes=["n"], stall_after=0.3)
    for n in range(3):
        await client.publish("n", n)
    assert await recorded(client, 3) == [0, 1, 2]

    async def undisturbed():
        return (await client.show("r")).status == "processing"

    await throughout(undisturbed, 1.2)
    await client.restart("r")
    await client.wait("r")
    await client.publish("n", 3)
    assert await recorded(client, 4) == [0, 1, 2, 3]
    assert not {"stalled", "error"} & {line.event for line in await client.history("r")}


async def test_order_holds_for_each_source(client):
    await client.create("r", "recorder", subscribes=["n"])
    sources = ["s1", "s2", "s3"]
    params = {"topic": "n", "count": 200}
    await client.apply({"name": name, "kind": "source", "params": params} for name in sources)
    for n in range(50):
        await client.publish("n", n)

    by_source = {}
    for line in await recorded(client, 650, None):
        by_source.setdefault(line["source"], []).append(line["data"])
    assert [by_source.pop(name) for name in sources] == [list(range(200))] * 3
    assert list(by_source.values()) == [list(range(50))]


async def test_a_failing_event_is_parked_shown_and_replayed(client, tmp_path):
    cure = tmp_path / "cure"
    await client.create("r", "recorder", {"cure": str(cure)}, subscribes=["n"])
    for data in ("before", "poison", "after"):
        await client.publish("n", data, id=data)
    assert await recorded(client, 2) == ["before", "after"]
    await shown(client, parked=1, status="processing")
    [item] = await client.inbox("r", parked=True)
    assert (item.id, item.data, item.failures) == ("poison", "poison", 5)
    assert "cannot digest it" in item.error

    cure.touch()
    assert (await client.replay("r")).count == 1
    assert await recorded(client, 3) == ["before", "after", "poison"]
    await shown(client, parked=0)
    assert (await client.replay("r")).count == 0


async def test_any_amqp_client_can_publish_and_what_is_not_json_is_set_aside(fleet, client):
    await client.create("r", "recorder", subscribes=["n"])
    messages = [
        (json.dumps({"a": 1}).encode(), "one"),
        (json.dumps({"a": 1}).encode(), "one"),
        (b"2", None),
        (b"2", None),
        (b"plain text", "three"),
        (b"\xff\x00", "four"),
        (b"", "five"),
        (b'"last"', "six"),
    ]
    async with await aio_pika.connect(fleet.broker_url) as connection:
        exchange = await (await connection.channel()).get_exchange(f"{fleet.prefix}.events")
        for body, id in messages:
            await exchange.publish(aio_pika.Message(body, message_id=id), "n")

        lines = await recorded(client, 5, None)
        assert [line["data"] for line in lines] == [{"a": 1}, 2, 2, None, "last"]
        assert [lines[n]["id"] for n in (0, 3, 4)] == ["one", "five", "six"]
        assert len({line["id"] for line in lines}) == 5
        errors = await (await connection.channel()).get_queue(f"{fleet.prefix}.errors")
        assert [(await errors.get()).body for _ in range(2)] == [b"plain text", b"\xff\x00"]


@pytest.mark.slow
async def test_a_counter_fed_10000_events_through_10_kills_ends_exact(fleet):
    _, *nodes = await asyncio.gather(
        fleet.manager(), *(fleet.service(name, imports=KINDS) for name in "ab")
    )
    client, services = fleet.client, {node.name: node for node in nodes}
    await client.create("sum", "adder")

    async def count():
        return (await client.state("sum")).get("count", 0)

    async def passed(mark):
        return await count() >= mark

    backlogs = []
    for kill in range(10):
        await client.create(f"source-{kill}", "source", {"topic": "add", "count": 900})
        ids = [f"{kill}-{n}" for n in range(100)]
        await asyncio.gather(*(client.publish("add", 7, id=id) for id in ids + ids[:20]))
        await eventually(lambda mark=kill * 1000 + 300: passed(mark), 60, interval=0.01)
        await services[(await client.show("sum")).service].kill()
        backlogs.append((kill + 1) * 1000 - await count())
        name = f"after-{kill}"
        services[name] = await fleet.service(name, imports=KINDS, wait=False)

    await eventually(lambda: passed(10_000), 120)
    await shown(client, "sum", backlog=0, parked=0)
    assert await client.state("sum") == {"count": 10_000, "sum": 10 * (sum(range(900)) + 700)}
    assert (await client.show("sum")).epoch > 10
    print("events still to count at each kill:", backlogs)

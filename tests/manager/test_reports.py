"""The state queue, fed by the test in the place of a service."""

import json

import aio_pika

from tests.harness import eventually

OWNED = """
WITH owner AS (
    INSERT INTO services
        (id, name, live_name, pool, version, host, pid, capacity, kinds, lease_until)
    VALUES (99, 's', 's', 'default', '', '', 1, 1, '{}', now() + interval '1 hour')
)
INSERT INTO observers (name, kind, pool, spec, labels, status, reason, event, owner, epoch)
VALUES ($1, 'k', 'default', '{"params": {}}', '{}', 'created', '', 'started', 99, 2) RETURNING id
"""


async def send(fleet, *bodies):
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        for body in bodies:
            message = aio_pika.Message(
                body if isinstance(body, bytes) else json.dumps(body).encode()
            )
            await channel.default_exchange.publish(message, (await fleet.names()).state)


async def settled(fleet):
    queue = (await fleet.queues())["state"]
    return not queue.ready and not queue.unacked


async def test_a_backlog_applies_once_and_in_order(fleet):
    manager = await fleet.manager()
    await eventually(fleet.queues)
    id = (await fleet.sql(OWNED, "a"))[0][0]
    await manager.terminate()
    up, down, again = (
        [id, 2, 1, "running", "processing", "up"],
        [id, 2, 2, "error", "retrying", "down"],
        [id, 2, 3, "running", "processing", "again"],
    )
    strangers = [[id, 1, 9, "error", "retrying", "old"], [id + 1, 2, 9, "error", "retrying", ""]]
    await send(
        fleet, [down, up, again, down], strangers, b"\xff{", [[id, 2, 4, "x", "deleted", ""]]
    )

    await fleet.manager()
    await eventually(lambda: settled(fleet))
    history = await fleet.client.history("a")
    assert [line.reason for line in history] == ["up", "down", "again"]

    await send(fleet, [down], [up, again], strangers)
    await eventually(lambda: settled(fleet))
    assert await fleet.client.history("a") == history
    assert (await fleet.client.show("a")).status == "processing"
    assert (await fleet.queues())["errors"].ready == 2


async def test_replaying_the_history_gives_the_status(api):
    client = api.client
    faults = [{"name": f, "kind": "faulty", "params": {"fault": f}} for f in ("raise", "fatal")]
    await client.apply([{"name": "t", "kind": "ticker"}, {"name": "o", "kind": "once"}, *faults])
    for verb in ("restart", "pause", "resume", "stop"):
        await client.wait("t")
        await client.order(verb, "t")

    async def agrees():
        expected = {"t": "deleted", "o": "completed", "raise": "retrying", "fatal": "failed"}
        for name, status in expected.items():
            history = await client.history(name)
            assert [line.n for line in history] == list(range(1, len(history) + 1))
            assert history[-1].status == (await client.show(name)).status == status
        return True

    await eventually(agrees)
    orders = [line.event for line in await client.history("t")]
    verbs = ["created", "restart", "pause", "paused", "resume", "stop", "deleted"]
    assert [event for event in orders if event in verbs] == verbs
    assert "broken for good" in (await client.show("fatal")).error

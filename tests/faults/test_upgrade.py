"""What the last release stored opens whole, and runs on."""

import asyncio
import json
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiormq

from tests.harness import eventually
from tests.harness.checks import reaches, tickers
from tests.harness.release import Release, call

IMPORTS = [Path(__file__).with_name("upgrade_kinds.py")]
UNSENT = [f"unsent {n}" for n in range(3)]
ROLLED = ["r0", "r1", "r2"]
# What the release leaves behind. Those in the pool `crashed` are still owned, by a dead service.
LEFT = {
    "counter": "processing",
    "announcer": "processing",
    "reader": "processing",
    "backing-off": "retrying",
    "slow-to-stop": "on_deleting",
    "away": "paused",
    "broken": "failed",
    "done": "completed",
    "gone": "deleted",
    **dict.fromkeys(ROLLED, "created"),
}
RUN_ON = ["counter", "announcer", "reader", *ROLLED]
# The fields of an observer that its service's burial may change.
MOVING = {"status", "reason", "service", "changed_at", "last_data_at"}


def manifest(folder):
    def entry(name, kind, params=None, **fields):
        return {"name": name, "kind": kind, "params": params or {}, **fields}

    crashed = partial(entry, pool="crashed")
    cured = {"file": str(folder / "cured")}
    observers = [
        crashed("counter", "counter", {"every": 3600}, labels={"team": "märkte"}, budget="calls"),
        crashed("announcer", "announcer", {"file": str(folder / "announce")}),
        crashed("reader", "reader", cured, retry={"intervals": [0.01]}),
        crashed("backing-off", "faulty", {"fault": "raise"}, retry={"intervals": ["1h"]}),
        crashed("slow-to-stop", "ticker", {"cleanup": 3600}),
        entry("away", "reader", cured),
        entry("broken", "faulty", {"fault": "fatal"}),
        entry("done", "once"),
        entry("gone", "ticker", isolation="process", stall_after="1h"),
    ]
    return {"observers": observers, "budgets": {"calls": {"rate": "300/5m"}}}


@asynccontextmanager
async def amqp(fleet):
    connection = await aiormq.connect(fleet.broker_url)
    try:
        yield await connection.channel()
    finally:
        await connection.close()


async def publish(fleet, body):
    async with amqp(fleet) as channel:
        await channel.basic_publish(body, exchange=f"{fleet.prefix}.events", routing_key="news")


async def peek(fleet, queue):
    """The messages in a queue. They go back to it when the connection closes."""
    found = []
    async with amqp(fleet) as channel:
        while True:
            message = await channel.basic_get(f"{fleet.prefix}.{queue}")
            if isinstance(message.delivery, aiormq.spec.Basic.GetEmpty):
                break
            properties = message.header.properties
            headers = {k: v for k, v in (properties.headers or {}).items() if k[:2] != "x-"}
            # One that had no id gets one as it is moved.
            id = properties.message_id if queue != "errors" else None
            found.append((message.body, id, message.routing_key, headers))
    return found


async def has(fleet, path, **fields):
    async def there():
        reply = await call(fleet, "GET", path)
        assert {name: reply.get(name) for name in fields} == fields, path
        return True

    await eventually(there)


async def stored(fleet):
    """By path, all that a manager tells of what is stored; and the queues for people."""
    paths = ["budgets", "export", "rollouts", "observers?all=true"]
    for name in LEFT:
        parts = ("", "/history", "/state", "/inbox", "/inbox?parked=true")
        paths += [f"observers/{name}{part}" for part in parts]
    replies = {path: await call(fleet, "GET", path) for path in paths}
    return replies | {queue: await peek(fleet, queue) for queue in ("failed", "errors")}


async def fill(fleet, release):
    """Returns its processes that still live, cut off from the broker, and a rollout under way."""
    post = partial(call, fleet, "POST")
    manager = await release.manager(proxied=True)
    leaving, crashing = await asyncio.gather(
        release.service("a", imports=IMPORTS),
        release.service("b", imports=IMPORTS, pool="crashed", proxied=True, stop_grace="1h"),
    )
    await post("apply", manifest(fleet.folder))
    quick = {"batch": 2, "healthy_for": 0.05, "timeout": "1h"}
    finished = await post("apply", {"observers": tickers(3, "r"), "rollback": quick})
    await has(fleet, f"rollouts/{finished['rollout']}", status="done")
    for name in ("away", "gone", "slow-to-stop", "announcer"):
        await has(fleet, f"observers/{name}", status="processing")
    await post("orders", {"verb": "pause", "names": ["away"]})
    await post("orders", {"verb": "stop", "names": ["gone", "slow-to-stop"]})
    await has(fleet, "observers/away", status="paused")

    await publish(fleet, b"not JSON")
    for data in ("poison", "first"):
        await post("events", {"topic": "news", "data": data, "id": data})
    await has(fleet, "observers/reader/state", read=["first"])
    await has(fleet, "observers/away", backlog=2)
    await has(fleet, "observers/counter/state", count=1)
    for queue in ("failed", "errors"):
        await eventually(partial(peek, fleet, queue))

    assert await leaving.terminate() == 0
    update = {"observers": tickers(3, "r", note="new"), "rollback": quick, "allow_pending": True}
    under_way = (await post("apply", update))["rollout"]
    await has(fleet, f"rollouts/{under_way}", status="running", applied=2)
    for name, status in LEFT.items():
        await has(fleet, f"observers/{name}", status=status)

    async with amqp(fleet) as channel:
        await channel.queue_declare(f"{fleet.prefix}.users-own", durable=True)
        await channel.queue_bind(f"{fleet.prefix}.users-own", f"{fleet.prefix}.events", "news")
    for node in (manager, crashing):
        node.broker.cut()
    (fleet.folder / "announce").touch()
    await has(fleet, "observers/announcer/state", code=f"{release.source}/everwatch/__init__.py")
    await has(fleet, "overview", outbox=len(UNSENT))
    await has(fleet, "observers/reader/state", read=["first", *UNSENT])
    return (manager, crashing), under_way


def assert_kept(old, new, where):
    """Objects may have gained fields, and a history further lines."""
    if isinstance(old, dict):
        moving = MOVING if "created_at" in old and old.get("pool") == "crashed" else ()
        for key in old.keys() - moving:
            assert_kept(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        assert len(new) >= len(old) if "/history" in where else len(new) == len(old), where
        for n, (before, after) in enumerate(zip(old, new, strict=False)):
            assert_kept(before, after, f"{where}[{n}]")
    else:
        assert new == old, where


async def read_by(fleet, name, expected):
    async def all_read():
        assert sorted((await fleet.client.state(name)).get("read", [])) == sorted(expected)
        return True

    await eventually(all_read)


async def runs_on(fleet, rollout):
    client = fleet.client
    last_epochs = {run.name: run.epoch for run in fleet.journal.starts()}
    await asyncio.gather(
        fleet.service("a", imports=IMPORTS), fleet.service("b", imports=IMPORTS, pool="crashed")
    )
    await client.wait_rollout(rollout, timeout=60)
    await eventually(lambda: fleet.journal.running().keys() == set(RUN_ON))
    assert [(await client.show(name)).params["note"] for name in ROLLED] == ["new"] * 3
    assert all(run.epoch > last_epochs[name] for name, run in fleet.journal.running().items())
    await reaches(fleet, "backing-off", "retrying")

    await eventually(lambda: fleet.journal.running()["counter"].ticks)
    assert await client.state("counter") == {"count": 2}

    # An id that the old inboxes took is still known as a repeat.
    await client.publish("news", "first", id="first")
    await client.publish("news", "after")
    news = ["first", *UNSENT, "after"]
    await read_by(fleet, "reader", news)
    (fleet.folder / "cured").touch()
    await client.replay("reader")
    await client.resume("away")
    for name in ("reader", "away"):
        await read_by(fleet, name, [*news, "poison"])


async def test_all_that_the_release_stored_opens_whole_and_runs_on(fleet):
    (manager, service), rollout = await fill(fleet, Release(fleet))
    before = await stored(fleet)
    await asyncio.gather(manager.kill(), service.kill())
    assert len(before["observers/reader/inbox?parked=true"]["items"]) == 1
    assert {each["status"] for each in before["observers?all=true"]["items"]} == {*LEFT.values()}

    await fleet.manager()
    await reaches(fleet, "slow-to-stop", "deleted")
    await has(fleet, "overview", outbox=0)
    sent = {json.loads(body) for body, *_ in await peek(fleet, "users-own")}
    assert sent == set(UNSENT)
    assert_kept(before, await stored(fleet), "")

    await runs_on(fleet, rollout)
    assert not fleet.journal.overlaps()

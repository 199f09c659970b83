"""Commits and events through failovers."""

import asyncio
import itertools
import json
import os
import signal
from contextlib import suppress

import aio_pika

from tests.harness import eventually
from tests.harness.checks import reaches

KINDS = ["tests.observer_service.supervisor.kinds"]


async def replay(reader, writer):
    with suppress(ConnectionError, ValueError):
        for number in itertools.count(int(await reader.readline()) + 1):
            writer.write(b"%d\n" % number)
            await writer.drain()
            await asyncio.sleep(0.005)
    writer.close()


async def test_a_numbered_feed_arrives_whole_through_kills_and_a_broker_restart(private_fleet):
    fleet, journal = private_fleet, private_fleet.journal
    names = (f"s{n}" for n in itertools.count())

    async def service():
        return await fleet.service(next(names), imports=KINDS)

    async def progresses():
        seen = sum(run.ticks for run in journal.starts())
        await eventually(lambda: sum(run.ticks for run in journal.starts()) > seen + 10, 60)

    # Spare services have been up for a term by the time they are needed, so they bury at once.
    _, *spares = await asyncio.gather(fleet.manager(), *(service() for _ in range(3)))
    async with await aio_pika.connect(fleet.broker_url) as connection:
        queue = await (await connection.channel()).declare_queue("consumer", durable=True)
        await queue.bind(f"{fleet.prefix}.events", "number")
    feed = await asyncio.start_server(replay, "127.0.0.1")
    await fleet.client.create(
        "n", "numbers", {"url": f"127.0.0.1:{feed.sockets[0].getsockname()[1]}"}
    )
    for kill in range(20):
        await progresses()
        if kill == 10:
            await fleet.broker.restart()
            await progresses()
        victim = next(s for s in spares if s.name == journal.starts()[-1].service)
        spares.remove(victim)
        await victim.kill()
        spares.append(await service())
    await progresses()
    await fleet.client.pause("n")
    await reaches(fleet, "n", "paused")
    feed.close()
    last = (await fleet.client.state("n"))["seq"]

    ids = {}
    async with await aio_pika.connect(fleet.broker_url) as connection:
        queue = await (await connection.channel()).get_queue("consumer")
        async with asyncio.timeout(30), queue.iterator(no_ack=True) as messages:
            async for message in messages:
                ids.setdefault(json.loads(message.body), set()).add(message.message_id)
                if last in ids:
                    break
    assert list(ids) == list(range(1, last + 1))
    assert all(len(each) == 1 for each in ids.values())
    assert not journal.overlaps()


async def test_a_stale_copy_is_fenced(fleet):
    _, service = await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    await fleet.client.create("x", "commits_on_signal", {})
    run = (await eventually(fleet.journal.running))["x"]
    # As a machine that was paused finds it, before its supervisor has noticed anything.
    await fleet.sql("UPDATE observers SET epoch = epoch + 1")

    os.kill(run.pid, signal.SIGUSR1)

    await eventually(lambda: "the commit was fenced" in service.output())
    assert await fleet.client.state("x") == {}


async def test_a_commit_whose_reply_is_lost_is_stored_once(fleet):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=KINDS, proxied=True)
    )
    await fleet.client.create("reader", "ticker", {}, subscribes=["late"])
    await fleet.client.create("x", "commits_on_signal", {})
    run = await eventually(lambda: fleet.journal.running().get("x"))
    await fleet.sql("CREATE TABLE writes (key text)")
    await fleet.sql("CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS "
                    "'BEGIN INSERT INTO everwatch.writes VALUES (new.key); PERFORM pg_sleep(1); "
                    "RETURN new; END'")  # fmt: skip
    await fleet.sql("CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON state "
                    "INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()")  # fmt: skip

    os.kill(run.pid, signal.SIGUSR1)
    committing = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = $1"
    await eventually(lambda: fleet.sql(committing, fleet.prefix))
    service.database.reset()

    async def beaten():
        return (await fleet.client.show("x")).last_data_at

    await eventually(beaten)
    assert len(await fleet.sql("SELECT FROM writes")) == 1
    assert (await fleet.client.show("reader")).backlog == 1
    assert "fenced" not in service.output()


async def test_the_last_commit_reaches_the_next_copy(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    await fleet.client.create("x", "saves_at_the_end", {})
    await eventually(fleet.journal.running)
    await fleet.service("b", imports=KINDS)

    await a.terminate()
    await eventually(lambda: fleet.journal.running("b"))
    await fleet.client.pause("x")
    await reaches(fleet, "x", "paused")
    assert await fleet.client.state("x") == {"ends": 2}

    await fleet.client.edit_state("x", {"ends": 10})
    await fleet.client.resume("x")
    await eventually(fleet.journal.running)
    await fleet.client.stop("x")
    await reaches(fleet, "x", "deleted")
    assert await fleet.client.state("x") == {"ends": 11}

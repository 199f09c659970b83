"""The main job: create, stop and fail over, judged by what observers and the feed saw."""

import asyncio
from collections import Counter

import aio_pika
import pytest

from everwatch import Refused
from tests.harness import eventually, throughout
from tests.harness.checks import holds, reaches, tickers
from tests.harness.feed import Feed


async def test_a_thousand_websockets_move_when_a_service_is_killed(fleet):
    _, a, _ = await asyncio.gather(
        fleet.manager(), fleet.service("a", capacity=1000), fleet.service("b", capacity=1000)
    )
    async with Feed(interval=1) as feed:
        symbols = [f"S{n}" for n in range(1000)]
        await fleet.client.apply(
            [{"name": s, "kind": "websocket", "params": {"url": feed.url(s)}} for s in symbols]
        )
        await eventually(lambda: len(feed.connected) == 1000)
        await holds(fleet, 1000)

        async def all_have_data():
            return all(o.last_data_at for o in await fleet.client.list())

        await eventually(all_have_data)
        moving = {o.name for o in await fleet.client.list() if o.service == "a"}
        assert 300 < len(moving) < 700

        await a.kill()

        await eventually(lambda: all(len(feed.times[s]) == 2 for s in moving))
        await eventually(lambda: len(feed.connected) == 1000)
        assert not feed.doubled
        assert all(len(feed.times[s]) == 1 for s in set(symbols) - moving)
        await holds(fleet, 1000)
        assert {o.service for o in await fleet.client.list()} == {"b"}


async def test_each_order_does_what_it_says(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", capacity=1))
    client, journal = fleet.client, fleet.journal
    await client.create("x", "ticker", {"cleanup": 0.2})
    await eventually(journal.running)

    await client.restart("x")
    await eventually(lambda: [run.epoch for run in journal.starts("x")] == [1, 2])
    await holds(fleet, 1)

    await client.pause("x")
    await reaches(fleet, "x", "paused")
    assert not journal.running()
    await holds(fleet, 0)

    await client.resume("x")
    await eventually(journal.running)
    await client.stop("x")
    await client.stop("x")
    await reaches(fleet, "x", "deleted")
    assert all(run.end for run in journal.starts("x")), "every cleanup ran to its end"
    await holds(fleet, 0)

    await client.create("x", "ticker", {})
    await eventually(lambda: [run.epoch for run in journal.starts("x")] == [1, 2, 3, 4])
    assert not journal.overlaps()


async def test_a_stop_works_in_every_status(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", capacity=4))
    client = fleet.client
    await client.create("retrying", "faulty", {"fault": "raise"}, retry={"initial": "1h"})
    await client.create("failed", "faulty", {"fault": "fatal"})
    await client.create("completed", "once", {})
    await client.create("paused", "ticker", {})
    await client.pause("paused")
    for status in ("retrying", "failed", "completed", "paused"):
        await reaches(fleet, status, status)
    await client.create("processing", "ticker", {})
    await eventually(lambda: "processing" in fleet.journal.running())
    a.freeze(alone=True)
    await client.create("created", "ticker", {})
    names = ["created", "processing", "retrying", "paused", "failed", "completed"]

    await client.stop(*names)
    a.thaw()

    for name in names:
        await reaches(fleet, name, "deleted")
    await holds(fleet, 0)
    assert not fleet.journal.running()
    assert not fleet.journal.starts("created")


async def test_a_stop_during_a_failover_is_not_lost(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", capacity=50))
    await fleet.client.apply(tickers(50))
    await eventually(lambda: len(fleet.journal.running()) == 50)
    await fleet.service("b", capacity=50)

    await a.kill()
    await fleet.client.stop(*(f"t{n}" for n in range(25)))

    await eventually(lambda: set(fleet.journal.running("b")) == {f"t{n}" for n in range(25, 50)})
    await holds(fleet, 25)
    assert len(await fleet.client.list()) == 25


async def test_sigterm_hands_on_and_deregisters(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", capacity=100))
    await fleet.client.apply(tickers(100, cleanup=0.05))
    await eventually(lambda: len(fleet.journal.running()) == 100)
    await fleet.service("b", capacity=60)

    assert await a.terminate() == 0

    await eventually(lambda: len(fleet.journal.running("b")) == 60)
    assert all(run.end for run in fleet.journal.starts() if run.service == "a")
    assert {s.name: s.status for s in await fleet.client.services()} == {
        "a": "stopped",
        "b": "alive",
    }
    await fleet.service("c", capacity=60)
    await eventually(lambda: len(fleet.journal.running()) == 100)
    assert not fleet.journal.overlaps()
    assert {run.attempt for run in fleet.journal.starts()} == {1}


async def test_a_name_is_taken_over_from_the_dead_but_not_from_the_living(fleet):
    a = await fleet.service("a", capacity=1)
    twin = await fleet.service("a", capacity=1, wait=False)
    assert await twin.wait() == 1
    assert "a live service is already called a" in twin.output()

    await a.kill()
    again = await fleet.service("a", capacity=1)

    rows = await fleet.sql("SELECT id, status FROM services ORDER BY id")
    assert [tuple(row) for row in rows] == [(a.id, "dead"), (again.id, "alive")]


async def test_a_service_waits_for_servers_that_are_not_up(fleet):
    service = await fleet.service("a", capacity=1, proxied=True, wait=False)
    service.database.cut()
    service.broker.cut()
    await eventually(lambda: "Postgres is unreachable" in service.output())
    service.database.heal()
    await eventually(lambda: "RabbitMQ is unreachable" in service.output())
    service.broker.heal()

    await fleet.ready(service)
    assert "Traceback" not in service.output()


async def test_a_module_that_fails_to_import_is_one_clear_line(fleet, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_thing\n")
    service = await fleet.service("a", imports=[str(tmp_path / "broken.py")], wait=False)

    assert await service.wait() == 1
    assert "No module named 'no_such_thing'" in service.output()
    assert "Traceback" not in service.output()


async def test_a_service_that_is_short_of_memory_takes_nothing(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("b", capacity=10))
    await fleet.service("a", capacity=10, min_free_memory="1000TB", wait=False)

    async def says_so():
        return any("memory is short" in s.reason for s in await fleet.client.services())

    await eventually(says_so)
    await fleet.client.apply(tickers(10))
    await eventually(lambda: len(fleet.journal.running("b")) == 10)


async def test_observers_outlive_a_consumer_timeout_of_seconds(make_fleet):
    fleet = await make_fleet(
        config={"consumer_timeout": 1000}, advanced={"channel_tick_interval": 250}
    )
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", capacity=10))
    await fleet.client.apply(tickers(10))
    await holds(fleet, 10)

    async def still_held():
        return await fleet.unacked() == 10

    await throughout(still_held, 4)
    assert len(fleet.journal.starts()) == 10
    assert "intake" not in a.output()


async def test_a_malformed_message_goes_to_the_error_queue_once(fleet):
    _, a, _ = await asyncio.gather(
        fleet.manager(), fleet.service("a", capacity=5), fleet.service("b", capacity=5)
    )
    await fleet.client.apply(tickers(4))
    await holds(fleet, 4)
    bodies = [b"\xff\x00", b'{"end": 1}', b'{"id": 1e99, "wake": 1}', b"[" * 100_000]
    async with await aio_pika.connect(fleet.broker_url) as connection:
        channel = await connection.channel()
        names = await fleet.names()
        fanout = await channel.get_exchange(names.stop)
        for message in map(aio_pika.Message, bodies):
            await fanout.publish(message, "")
            for queue in (names.start("default"), names.home(a.id), names.state):
                await channel.default_exchange.publish(message, queue)

    async def set_aside():
        return (await fleet.queues())["errors"].ready == 4 * len(bodies)

    await eventually(set_aside)
    await holds(fleet, 4)
    await throughout(set_aside, 1)
    assert len(fleet.journal.starts()) == len(fleet.journal.running()) == 4


async def test_a_kind_goes_to_the_service_that_has_it(fleet, tmp_path):
    module = tmp_path / "rare.py"
    module.write_text(
        "import asyncio\nfrom everwatch import observer\n"
        "from tests.harness.kinds import journaled\n"
        "@observer('rare')\nasync def rare(ctx):\n"
        "    with journaled(ctx):\n        await asyncio.Future()\n"
    )
    _, _, new = await asyncio.gather(
        fleet.manager(),
        fleet.service("old", capacity=20),
        fleet.service("new", capacity=20, imports=[str(module)]),
    )
    await fleet.client.apply(tickers(10, kind="rare"))
    await eventually(lambda: len(fleet.journal.running("new")) == 10)

    await new.terminate()

    async def explained():
        return all("rare" in o.reason for o in await fleet.client.list())

    await eventually(explained)
    await holds(fleet, 0)
    await fleet.service("newer", capacity=20, imports=[str(module)])
    await eventually(lambda: len(fleet.journal.running("newer")) == 10)


async def test_pools_keep_to_their_own_services(fleet):
    await asyncio.gather(
        fleet.manager(), fleet.service("a", capacity=5), fleet.service("eu", capacity=2, pool="eu")
    )
    await fleet.client.apply(tickers(2), defaults={"pool": "eu"})
    await eventually(lambda: len(fleet.journal.running("eu")) == 2)
    with pytest.raises(Refused):
        await fleet.client.create("third", "ticker", {}, pool="eu")

    await fleet.client.apply(tickers(2))

    await eventually(lambda: len(fleet.journal.running("a")) == 2)
    assert Counter(run.service for run in fleet.journal.starts()) == {"eu": 2, "a": 2}
    assert not fleet.journal.overlaps()

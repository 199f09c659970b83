"""RabbitMQ or Postgres fails, under observers that commit and emit."""

import asyncio
import time
from contextlib import asynccontextmanager

import psutil
import pytest

from everwatch import Refused
from tests.faults.support import (
    all_tick,
    fails_over,
    populate,
    replaced,
    runs_exactly,
    service,
    undisturbed,
    witnessed,
)
from tests.harness import eventually
from tests.harness.checks import holds, reaches
from tests.harness.fleet import TERM


@asynccontextmanager
async def outage(server, how):
    if how == "freeze":
        server.freeze()
        yield
        server.thaw()
    elif how == "alarm":
        await server.memory_alarm(True)
        yield
        await server.memory_alarm(False)
    else:
        await (server.stop() if how == "stop" else server.kill())
        yield
        await (server.wipe() if how == "wipe" else server.start())


async def recovers(fleet, runs):
    await witnessed(fleet, "ab")
    await holds(fleet, len(runs))
    await all_tick(fleet)
    assert not replaced(fleet, runs)


async def counted_once(fleet):
    """Every sender's stored count is the number of its ticks, give or take the one under way."""
    for sender in await fleet.client.list(kind="sender"):
        (run,) = fleet.journal.starts(sender.name)
        ticks = run.ticks
        count = (await fleet.client.state(sender.name))["count"]
        assert ticks <= count <= fleet.journal.starts(sender.name)[0].ticks + 1


@pytest.mark.parametrize(
    "full", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["full", "with room"]
)
async def test_the_broker_may_fail_in_any_way(private_fleet, full):
    fleet = private_fleet
    _, a, _ = await populate(fleet, "ab")
    if not full:
        await service(fleet, "spare", 20)
    runs = fleet.journal.running()

    for how in ("stop", "kill", "wipe", "alarm" if full else "freeze"):
        async with outage(fleet.broker, how):
            # The others last for more than a term anyway, while the broker boots.
            await undisturbed(fleet, runs, 2 * TERM if how in ("alarm", "freeze") else 1)
        await recovers(fleet, runs)

    assert len(fleet.journal.starts()) == 20
    await counted_once(fleet)
    if full:
        await service(fleet, "spare", 10)
    await fails_over(fleet, a)


async def test_orders_and_a_death_during_a_broker_outage_are_made_good(private_fleet):
    fleet = private_fleet
    _, a, _ = await populate(fleet, "ab")
    await service(fleet, "spare", 20)
    kept = fleet.journal.running("b")
    wanted = {*fleet.journal.running()}

    for how in ("alarm", "wipe"):
        async with outage(fleet.broker, how):
            doomed, _ = kept.popitem()
            await fleet.client.stop(doomed)
            await fleet.client.create(how, "ticker", {})
            await eventually(lambda name=doomed: name not in fleet.journal.running())
            if how == "wipe":
                await a.kill()
        wanted ^= {doomed, how}
        await runs_exactly(fleet, wanted)

    assert not replaced(fleet, kept)
    assert len(fleet.journal.starts()) == 32
    assert not fleet.journal.overlaps()


async def test_a_broker_that_times_out_held_messages_restarts_nothing(make_fleet):
    fleet = await make_fleet(
        spec="rabbitmq-server 3.10.*",
        config={"consumer_timeout": 4000},
        advanced={"channel_tick_interval": 500},
    )
    _, a, _ = await populate(fleet, "ab")
    await service(fleet, "spare", 20)
    runs = fleet.journal.running()

    def timed_out_often():
        assert fleet.broker.log.read_text().count("has timed out waiting") >= 6
        return True

    await eventually(timed_out_often, 60, interval=0.5)

    await recovers(fleet, runs)
    assert len(fleet.journal.starts()) == 20
    await fails_over(fleet, a)


async def refuses_promptly(fleet):
    began = time.monotonic()
    for call in (fleet.client.list, lambda: fleet.client.create("refused", "ticker", {})):
        with pytest.raises(Refused, match="Postgres") as refusal:
            await asyncio.wait_for(call(), 10)
        assert refusal.value.status == 503
    async with fleet.http.get("/healthz") as response:
        assert response.status == 503
    return time.monotonic() - began


async def answers(fleet):
    async def healthy():
        async with fleet.http.get("/healthz") as response:
            return response.status == 200

    await eventually(healthy)


async def test_postgres_may_fail_in_any_way(private_fleet, record_property):
    fleet = private_fleet
    _, a, _ = await populate(fleet, "ab")
    await service(fleet, "spare", 20)
    runs = fleet.journal.running()

    for how in ("stop", "kill", "freeze"):
        async with outage(fleet.postgres, how):
            waited, _ = await asyncio.gather(
                refuses_promptly(fleet), undisturbed(fleet, runs, 2 * TERM)
            )
            record_property(f"503 after {how}", waited)
        await recovers(fleet, runs)
        await answers(fleet)
        assert len(await fleet.client.list()) == 20

    # One crashed backend drops every connection and lock, though the server never restarts.
    (backend, *_) = await fleet.sql("SELECT pid FROM pg_locks WHERE mode = 'ShareLock'")
    psutil.Process(backend["pid"]).kill()
    await eventually(lambda: "reinitializing" in fleet.postgres.log.read_text())
    await recovers(fleet, runs)
    await answers(fleet)

    assert len(fleet.journal.starts()) == 20
    await counted_once(fleet)
    await fleet.client.stop("t1")
    await reaches(fleet, "t1", "deleted")
    await fails_over(fleet, a)

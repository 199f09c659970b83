"""Awkward observers and large inputs."""

import asyncio

from tests.harness import eventually
from tests.harness.checks import reaches, tickers

KINDS = ["tests.observer_service.supervisor.kinds"]


async def test_an_emitting_observer_stops_while_the_broker_is_away(fleet):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=KINDS, proxied=True)
    )
    await fleet.client.create("x", "emits", {})
    run = (await eventually(fleet.journal.running))["x"]
    await eventually(lambda: fleet.journal.starts()[0].ticks)
    service.broker.cut()
    ticks = run.ticks
    await eventually(lambda: fleet.journal.starts()[0].ticks > ticks + 3)

    await fleet.client.stop("x")

    await reaches(fleet, "x", "deleted")
    assert await fleet.client.state("x") == {"key": 1}


async def test_the_event_that_crashes_its_runner_is_the_one_that_is_parked(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    await fleet.client.create("x", "dies_on_poison", {}, retry={"intervals": [0]})
    await fleet.client.pause("x")
    await reaches(fleet, "x", "paused")
    for data in ("one", "two", "poison", "three"):
        await fleet.client.publish("job", data)

    await fleet.client.resume("x")

    async def worked_off():
        return (await fleet.client.show("x")).backlog == 0

    await eventually(worked_off, 60)
    assert [item.data for item in await fleet.client.inbox("x", parked=True)] == ["poison"]


async def test_an_abandoned_acquire_takes_no_permit(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))

    await fleet.client.apply(tickers(1, kind="impatient"), budgets={"slow": {"rate": "1/2s"}})

    await eventually(lambda: any(run.ticks for run in fleet.journal.starts()))


async def test_a_burst_to_many_subscribers_reaches_each_in_order(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    defaults = {"subscribes": ["news"], "pool": "empty"}
    await fleet.client.apply(tickers(500), defaults=defaults, allow_pending=True)

    await fleet.client.create("x", "broadcasts", {})

    async def delivered():
        return (await fleet.sql("SELECT count(*) FROM inbox"))[0][0] == 60 * 500

    await eventually(delivered)
    assert [item.data for item in await fleet.client.inbox("t499")] == list(range(60))


async def test_much_state_moves_whole(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    await fleet.client.apply(tickers(10, kind="hoards"))

    async def stored():
        return (await fleet.sql("SELECT count(*) FROM state"))[0][0] == 20

    await eventually(stored)
    await fleet.service("b", imports=KINDS)

    await a.kill()

    await eventually(lambda: sum(run.ticks for run in fleet.journal.running("b").values()) == 10)


async def test_a_service_takes_work_again_once_its_code_loads_again(fleet, tmp_path):
    module = tmp_path / "flaky.py"
    module.write_text("")
    _, service = await asyncio.gather(fleet.manager(), fleet.service("a", imports=[str(module)]))
    module.write_text("raise OSError('half deployed')")

    await fleet.client.create("x", "ticker", {}, isolation="process")

    async def says_why():
        return "half deployed" in (await fleet.client.services())[0].reason

    await eventually(says_why)
    module.write_text("")
    await eventually(fleet.journal.running)
    await eventually(lambda: len(service.runners()) == 2)

"""Another database client holds one observer's row. Only that observer waits."""

import asyncio

import pytest

from tests.faults import support
from tests.faults.support import locked
from tests.harness import eventually
from tests.harness.checks import holds, reaches, tickers


async def ticks_on(fleet, *names):
    before = {name: fleet.journal.running()[name].ticks for name in names}
    await eventually(
        lambda: all(fleet.journal.running()[name].ticks > n + 2 for name, n in before.items()), 15
    )


def runs_on(fleet, service, *names):
    return eventually(lambda: fleet.journal.running(service).keys() == set(names), 20)


async def test_commits_reports_and_orders_go_past_a_locked_row(fleet, tmp_path):
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    failing = {"fault": "raise", "when": str(tmp_path / "now")}
    entries = tickers(2, kind="counter") + tickers(2, "f", "faulty", **failing)
    await fleet.client.apply(entries, defaults={"retry": {"initial": "1h"}})
    await runs_on(fleet, "a", "t0", "t1", "f0", "f1")

    async with locked(fleet, "t0", "f0"):
        await ticks_on(fleet, "t1")
        (tmp_path / "now").touch()
        await reaches(fleet, "f1", "retrying")
        await fleet.client.stop("f1")
        await reaches(fleet, "f1", "deleted")
        refused = await fleet.http.delete("/v1/observers/t0")
        assert (refused.status, "locked the row of 't0'" in await refused.text()) == (503, True)
        await ticks_on(fleet, "t1")

    await ticks_on(fleet, "t0")
    await reaches(fleet, "f0", "retrying")
    await fleet.client.pause("t0")
    await reaches(fleet, "t0", "paused")
    (run,) = fleet.journal.starts("t0")
    assert (await fleet.client.state("t0"))["count"] - run.ticks in (0, 1)
    assert (await fleet.client.show("f0")).attempt == 1


async def test_a_failover_and_a_drain_go_past_a_locked_row(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply(tickers(2, kind="counter") + tickers(2, "idle"))
    everyone = ("t0", "t1", "idle0", "idle1")
    await runs_on(fleet, "a", *everyone)
    await fleet.service("b")
    await support.witnessed(fleet, ["a", "b"])

    async with locked(fleet, "t0"):
        await a.kill()
        await runs_on(fleet, "b", *everyone[1:])
        assert "stopped renewing" in (await fleet.client.show("t0")).reason
        # By now only upkeep remembers it.
        await holds(fleet, 3)
    await runs_on(fleet, "b", *everyone)

    await fleet.service("c")
    async with locked(fleet, "t0", "idle0"):
        await fleet.client.drain("b")
        await runs_on(fleet, "c", "t1", "idle1")
    await runs_on(fleet, "c", *everyone)
    await holds(fleet, 4)
    assert not fleet.journal.overlaps()


@pytest.mark.parametrize("kind", ["ticker", "emits"])
async def test_claims_voids_and_placing_go_past_a_locked_row(fleet, kind):
    """The first service that gets the messages has `ticker`, and lacks `emits`."""
    imports = ["tests.observer_service.supervisor.kinds"]
    _, gone = await asyncio.gather(fleet.manager(), fleet.service("gone", imports=imports))
    await gone.terminate()
    await fleet.client.apply(tickers(3, kind=kind), allow_pending=True)

    async with locked(fleet, "t0"):
        await fleet.service("a")
        if kind == "emits":
            voided = "SELECT FROM observers WHERE ticket IS NULL HAVING count(*) = 2"
            await eventually(lambda: fleet.sql(voided))
            async with locked(fleet, "t1"):
                await fleet.service("b", imports=imports)
                await runs_on(fleet, None, "t2")
        await runs_on(fleet, None, "t1", "t2")

    await runs_on(fleet, None, "t0", "t1", "t2")
    await holds(fleet, 3)


async def test_messages_are_reissued_past_a_locked_row(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", proxied=True))
    await fleet.client.apply(tickers(3))
    await runs_on(fleet, "a", "t0", "t1", "t2")
    await support.witnessed(fleet, ["a"])
    tickets = {row[0] for row in await fleet.sql("SELECT ticket FROM observers")}

    async with locked(fleet, "t0"):
        a.broker.cut()
        await eventually(lambda: fleet.sql("SELECT FROM services WHERE witness IS NULL"))
        a.broker.heal()
        renewed = "SELECT FROM observers WHERE ticket <> ALL($1) HAVING count(*) = 2"
        await eventually(lambda: fleet.sql(renewed, tickets), 15)
        await fleet.client.create("new", "ticker", {})
        await runs_on(fleet, "a", "t0", "t1", "t2", "new")

    await holds(fleet, 4)
    assert len(fleet.journal.starts()) == 4

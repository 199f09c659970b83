"""Deploys, drains and rebalancing."""

import asyncio
from collections import Counter

from tests.harness import eventually, throughout
from tests.harness.checks import holds, tickers


def loads(fleet):
    return Counter(run.service for run in fleet.journal.running().values())


async def test_a_rolling_replacement_moves_each_observer_about_once(fleet):
    _, *old = await asyncio.gather(
        fleet.manager(), *(fleet.service(name, capacity=2000) for name in "abc")
    )
    await fleet.client.apply(tickers(3000, every=3600))
    await eventually(lambda: loads(fleet).total() == 3000)

    for service in old:
        await fleet.service(f"{service.name}2", capacity=2000)
        assert await service.terminate() == 0

    await eventually(lambda: loads(fleet).total() == 3000)
    assert not fleet.journal.overlaps()
    assert len(fleet.journal.starts()) - 3000 <= 1.1 * 3000
    await holds(fleet, 3000)


async def test_a_drain_moves_only_what_has_somewhere_to_go(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", capacity=100))
    await fleet.client.apply(tickers(100, every=3600))
    await eventually(lambda: loads(fleet) == {"a": 100})
    await fleet.service("b", capacity=30)

    await fleet.client.drain("a")

    await eventually(lambda: loads(fleet) == {"a": 70, "b": 30})
    await throughout(lambda: len(fleet.journal.starts()) == 130, 2)
    assert "nowhere to go" in (await fleet.client.services())[0].reason
    await fleet.service("c", capacity=100)
    await eventually(lambda: loads(fleet) == {"b": 30, "c": 70})
    assert len(fleet.journal.starts()) == 200
    await holds(fleet, 100)


async def test_a_drain_stops_no_more_than_the_budget_can_start(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    budgets = {"slow": {"rate": "10/3s"}}
    entries = tickers(14, every=3600)
    await fleet.client.apply(entries, budgets=budgets, defaults={"budget": "slow"})
    await eventually(lambda: loads(fleet) == {"a": 14})
    await fleet.service("b")

    await fleet.client.drain("a")

    def moved():
        assert loads(fleet).total() >= 10, "most run at any moment"
        return loads(fleet) == {"b": 14}

    while not moved():
        await asyncio.sleep(0.05)


async def test_a_new_service_gets_its_share_and_nothing_else_moves(fleet):
    await asyncio.gather(fleet.manager(), *(fleet.service(name, capacity=300) for name in "ab"))
    await fleet.client.apply(tickers(300, every=3600))
    await eventually(lambda: loads(fleet).total() == 300)
    await fleet.service("c", capacity=300)

    planned = await fleet.client.rebalance(dry_run=True)
    await throughout(lambda: len(fleet.journal.starts()) == 300, 1)
    done = await fleet.client.rebalance()

    await eventually(lambda: loads(fleet) == {"a": 100, "b": 100, "c": 100})
    assert len(planned.names) == 100
    assert {run.name for run in fleet.journal.starts()[300:]} == set(done.names)
    assert len(fleet.journal.starts()) == 400
    assert not (await fleet.client.rebalance()).moves
    await holds(fleet, 300)

"""A process that is given another broker, prefix or term than the rest of its installation."""

import asyncio

import pytest

from tests.faults.support import all_tick, populate, replaced, runs_exactly, service, undisturbed
from tests.harness import eventually
from tests.harness.checks import reaches, tickers
from tests.harness.fleet import TERM, Fleet


async def refusal(node):
    assert await asyncio.wait_for(node.wait(), 60) == 1
    assert "Traceback" not in node.output()
    return node.output()


async def test_a_process_that_disagrees_is_refused_and_buries_nobody(fleet, make_fleet):
    _, a = await populate(fleet, "a", proxied=True)
    runs, elsewhere = fleet.journal.running(), (await make_fleet()).broker_url
    # With Postgres out of its reach, only its own broker can speak for it.
    a.database.cut()

    for named, settings in (
        ("EVERWATCH_BROKER_PREFIX is 'other'", {"broker_prefix": "other"}),
        ("virtual host in EVERWATCH_BROKER_URL", {"broker_url": f"{fleet.broker_url}other"}),
        ("EVERWATCH_TERM is '1s'", {"term": 1}),
        ("EVERWATCH_BROKER_URL leads to", {"broker_url": elsewhere}),
    ):
        strangers = await asyncio.gather(
            service(fleet, "stranger", 10, wait=False, **settings),
            fleet.manager(wait=False, **settings),
        )
        for stranger in strangers:
            assert named in await refusal(stranger)
            assert fleet.broker.password not in stranger.output()

    assert not replaced(fleet, runs)
    assert len(fleet.journal.starts()) == 10
    assert [row["name"] for row in await fleet.sql("SELECT name FROM services")] == ["a"]


async def test_two_installations_with_one_prefix_leave_each_other_alone(fleet, tmp_path):
    async with Fleet(fleet.postgres, fleet.broker, tmp_path) as other:
        other.settings["broker_prefix"] = fleet.prefix
        await asyncio.gather(*(each.manager() for each in (fleet, other)))
        await asyncio.gather(*(service(each, "a", 20) for each in (fleet, other)))
        listener = {"name": "listener", "kind": "ticker", "subscribes": ["#"]}
        await other.client.apply([*tickers(10), listener])
        await eventually(lambda: len(other.journal.running()) == 11)
        runs = other.journal.running()

        await fleet.client.apply(tickers(10, kind="sender", every=0.1))
        await eventually(lambda: len(fleet.journal.running()) == 10)
        await all_tick(fleet)
        await fleet.client.stop(*fleet.journal.running())
        await eventually(lambda: not fleet.journal.running())
        await reaches(fleet, "t9", "deleted")

        await undisturbed(other, runs, TERM / 2)
        topics = {row["topic"] for row in await other.sql("SELECT topic FROM inbox")}
        assert not [topic for topic in topics if not topic.endswith((".started", ".created"))]
        assert all(topic.startswith("everwatch.") for topic in topics)
    await other.erase()


@pytest.mark.slow
async def test_a_stopped_installation_can_change_its_broker_and_term(fleet, make_fleet):
    manager, a = await populate(fleet, "a")
    old, new = fleet.broker, (await make_fleet()).broker
    changed = {"database_url": fleet.database_url, "broker_url": new.url, "term": "4s"}
    changed["broker_prefix"] = fleet.prefix
    variables = {f"EVERWATCH_{name.upper()}": value for name, value in changed.items()}

    refused = await fleet.cli("reconfigure", env=variables)
    assert refused.returncode == 1
    assert "service a" in refused.stderr

    await asyncio.gather(manager.terminate(), a.kill())
    accepted = await fleet.cli("reconfigure", env=variables)
    assert accepted.returncode == 0, accepted.stderr
    fleet.broker, fleet.broker_url, fleet.settings["term"] = new, new.url, 4
    await service(fleet, "b", 10)
    await runs_exactly(fleet, [f"t{n}" for n in range(10)])
    assert not fleet.journal.overlaps()
    straggler = await service(fleet, "straggler", 10, wait=False, broker_url=old.url)
    assert "EVERWATCH_BROKER_URL leads to" in await refusal(straggler)
    fleet.broker = old


@pytest.mark.slow
async def test_a_blank_broker_at_a_known_address_is_not_taken_for_ours(fleet, make_fleet):
    _, a = await populate(fleet, "a", proxied=True)
    runs, blank = fleet.journal.running(), (await make_fleet(config=_login(fleet))).broker

    a.broker.point_at(blank.url)
    a.broker.reset()

    await eventually(lambda: "which is not the broker of this" in a.output())
    assert await blank.queues(fleet.prefix) == {}
    assert not replaced(fleet, runs)


def _login(fleet):
    return {"default_pass": fleet.broker.password}

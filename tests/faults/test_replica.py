"""Postgres dies, and its replica is promoted."""

import asyncio
import time
from collections import Counter

import pytest

from tests.faults.support import all_tick, fails_over, populate, service, undisturbed
from tests.faults.test_servers import answers, counted_once
from tests.harness import eventually
from tests.harness.checks import tickers
from tests.harness.fleet import TERM

pytestmark = pytest.mark.slow

BEHIND = 1.5


async def test_promoting_a_synchronous_replica_restarts_nothing(make_fleet):
    fleet = await make_fleet(replica="sync")
    _, a, _ = await populate(fleet, "ab")
    await service(fleet, "spare", 20)
    runs = fleet.journal.running()

    await fleet.postgres.fail_over()
    await undisturbed(fleet, runs, 2 * TERM)
    await answers(fleet)
    await all_tick(fleet)

    await counted_once(fleet)
    await fails_over(fleet, a)


async def agree(fleet):
    """Each observer that is shown as running has exactly that copy, and no other copy runs."""
    observers = await fleet.client.list()
    assert {each.status for each in observers} <= {"processing", "paused"}
    rows = [(o.name, o.service, o.epoch) for o in observers if o.status == "processing"]
    live = {run.pid for run in fleet.journal.running().values()}
    runs = [run for run in fleet.journal.starts() if run.end is None and run.pid in live]
    assert sorted((run.name, run.service, run.epoch) for run in runs) == sorted(rows)
    return True


async def test_rows_and_copies_agree_after_a_lagging_replica_takes_over(make_fleet):
    fleet = await make_fleet(replica="async")
    await populate(fleet, "ab", each=4)
    await service(fleet, "spare", 20)
    client, ghosts = fleet.client, tickers(2, "ghost")
    stopped, paused, restarted = sorted(fleet.journal.running("a"))[:3]
    moved = [*fleet.journal.running("b")]

    await fleet.postgres.hold()
    lag = asyncio.create_task(asyncio.sleep(BEHIND))
    await client.apply(ghosts)
    await client.stop(stopped)
    await client.pause(paused)
    await client.restart(restarted)
    await client.drain("b")
    await client.wait(selector="!none")
    await eventually(lambda: all(len(fleet.journal.starts(name)) == 2 for name in moved))
    await lag
    logged = [len(node.output()) for node in fleet.nodes]
    await fleet.postgres.fail_over()

    await answers(fleet)
    reconnected = time.monotonic()
    await eventually(lambda: agree(fleet), interval=0.2)
    # A service may reconnect up to a tick after the manager; the rest is for a busy machine.
    assert time.monotonic() - reconnected < 2 * TERM
    log = "".join(node.output()[n:] for node, n in zip(fleet.nodes, logged, strict=True))
    assert all(ghost["name"] in log for ghost in ghosts)

    await client.apply(ghosts)
    await client.restart(restarted, *moved)
    await client.wait(selector="!none")
    await eventually(lambda: agree(fleet), interval=0.2)
    await client.stop(selector="!none")
    await eventually(lambda: not fleet.journal.running())

    epochs = Counter((run.name, run.epoch) for run in fleet.journal.starts() if run.attempt == 1)
    assert [repeated for repeated, count in epochs.items() if count > 1] == []

"""Postgres dies, and its replica is promoted."""

import pytest

from tests.faults.support import all_tick, fails_over, populate, service, undisturbed
from tests.faults.test_servers import answers, counted_once
from tests.harness.fleet import TERM

pytestmark = pytest.mark.slow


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

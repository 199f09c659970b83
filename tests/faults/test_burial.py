"""Who looks for the dead, and how soon they may be buried."""

import asyncio

from tests.faults.support import fails_over, populate, service
from tests.harness import eventually
from tests.harness.checks import tickers


async def test_a_fleet_that_is_younger_than_a_term_fails_over_before_any_lease_ends(fleet):
    fleet.settings["term"] = 120
    _, a = await asyncio.gather(fleet.manager(), service(fleet, "a", 10))
    await fleet.client.apply(tickers(10))
    await eventually(lambda: len(fleet.journal.running()) == 10)
    await service(fleet, "spare", 10)

    await fails_over(fleet, a)

    assert await fleet.sql("SELECT FROM services WHERE name = 'a' AND ended_at < lease_until")


async def test_one_process_reads_the_leases_of_an_idle_fleet(fleet):
    await populate(fleet, "abc", each=1)

    async def one_reader():
        reading = "strpos(query, 'locked_in' || ' >=') > 0 AND datname = current_database()"
        return len(await fleet.sql(f"SELECT FROM pg_stat_activity WHERE {reading}")) == 1

    await eventually(one_reader)

"""Who looks for the dead, and how soon they may be buried."""

import asyncio

import asyncpg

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


async def test_a_service_that_stops_reading_in_the_middle_of_a_claim_is_buried(fleet):
    await fleet.manager()
    a = await service(fleet, "a", 100)
    large = tickers(100, note="x" * 200_000)
    waits = "SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = $1"

    # The claim waits for a lock, and is then sent more than a socket holds.
    connection = await asyncpg.connect(fleet.database_url)
    async with connection.transaction():
        await connection.execute("LOCK everwatch.installation")
        await fleet.client.apply(large)
        await eventually(lambda: fleet.sql(f"{waits} AND query LIKE '%WITH me AS%'", fleet.prefix))
        a.freeze()
    await connection.close()

    await service(fleet, "spare", 100)
    await eventually(lambda: len(fleet.journal.running("spare")) == 100)

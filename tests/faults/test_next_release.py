"""Today's processes beside those of a later release, which may add but not change."""

import aio_pika

from tests.faults.support import all_tick, populate, runs_exactly, service
from tests.harness import eventually

NAMES = [f"t{n}" for n in range(10)]


async def migrate(fleet):
    """As a later release may: a column in every table, and a revision that we do not know."""
    for (table,) in await fleet.sql(
        "SELECT tablename FROM pg_tables WHERE schemaname = 'everwatch'"
    ):
        await fleet.sql(f"ALTER TABLE {table} ADD COLUMN later int NOT NULL DEFAULT 0")
    await fleet.sql("UPDATE alembic_version SET version_num = '9999'")


async def test_a_fleet_works_on_after_a_later_release_has_migrated(fleet):
    _, a = await populate(fleet, "a", proxied=True)
    await migrate(fleet)
    await all_tick(fleet)

    run = fleet.journal.running()["t1"]
    ((id,),) = await fleet.sql("SELECT id FROM observers WHERE name = 't1'")
    async with await aio_pika.connect(fleet.broker_url) as connection:
        signals = await (await connection.channel()).get_exchange((await fleet.names()).stop)
        body = f'{{"end": [[{id}, {run.epoch}]], "later": true}}'
        await signals.publish(aio_pika.Message(body.encode()), "")
    await eventually(lambda: fleet.journal.running().get("t1", run) is not run)

    for link in (a.database, a.broker):
        link.cut()
    await eventually(lambda: not fleet.journal.running())
    for link in (a.database, a.broker):
        link.heal()
    await runs_exactly(fleet, NAMES)
    await fleet.manager()
    await fleet.client.stop("t0")
    await runs_exactly(fleet, NAMES[1:])
    assert not fleet.journal.overlaps()
    assert "Traceback" not in a.output()

    await fleet.sql("UPDATE fleet SET oldest_schema = '9998'")
    late = await service(fleet, "late", 10, wait=False)
    assert await late.wait() == 1
    assert "upgrade this one" in late.output()

"""What the deployment page says of PgBouncer and of backups."""

import asyncio
import os
import subprocess

import pytest

from everwatch.cli.local.install import install
from tests.faults.support import all_tick, fails_over, run_again, runs_exactly, service
from tests.harness import eventually
from tests.harness.checks import reaches, tickers
from tests.harness.fleet import TERM, query
from tests.harness.pooler import PGBOUNCER, pgbouncer


@pytest.mark.skipif(not PGBOUNCER and not os.getenv("CI"), reason="pgbouncer is not installed")
async def test_a_fleet_runs_fails_over_and_hands_over_behind_pgbouncer(fleet):
    async with pgbouncer(fleet.folder / "pgbouncer", fleet.database_url) as pooler:
        fleet.settings["database_url"] = pooler.url
        _, a = await asyncio.gather(fleet.manager(), service(fleet, "a", 10))
        await fleet.client.apply(tickers(6, kind="sender"))
        await eventually(lambda: len(fleet.journal.running("a")) == 6)
        b = await service(fleet, "b", 10)
        await all_tick(fleet)

        # The lease was renewed up to a tick, and on a busy machine two, before the kill.
        assert await fails_over(fleet, a) > TERM / 2

        await service(fleet, "c", 10)
        runs = fleet.journal.running("b")
        assert await b.terminate() == 0
        await run_again(fleet, runs)
        await all_tick(fleet)
        await fleet.client.stop(*runs)
        await runs_exactly(fleet, [])

        assert len(fleet.journal.starts()) == 18
        assert not fleet.journal.overlaps()


async def run_tool(fleet, program, *arguments):
    prefix = await install(fleet.postgres.spec)
    command = [prefix / "bin" / program, "--dbname", fleet.database_url, *arguments]
    await asyncio.to_thread(subprocess.run, command, check=True, cwd=fleet.folder)


@pytest.mark.parametrize("broker_lost", [True, False], ids=["empty broker", "same broker"])
async def test_observers_resume_from_a_backup_of_postgres_alone(fleet, broker_lost):
    manager, a = await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.apply([*tickers(3), *tickers(1, "c", "counter")])
    await fleet.client.wait("t0", "t1", "t2", "c0")
    await fleet.client.pause("c0")
    await reaches(fleet, "c0", "paused")
    await fleet.client.edit_state("c0", {"count": 1000})
    saved = await fleet.client.export()
    await run_tool(fleet, "pg_dump", "--format=custom", "--file=backup")

    await fleet.client.edit_state("c0", {"count": 5000})
    await fleet.client.stop("t0")
    await fleet.client.restart("t1")
    await fleet.client.create("later", "ticker", {})
    await fleet.client.wait("t0", "t1", "later")
    await asyncio.gather(a.terminate(), manager.terminate())

    if broker_lost:
        await fleet.broker.delete_all(fleet.prefix)
    await query(fleet.postgres.url, f"DROP DATABASE {fleet.prefix} WITH (FORCE)")
    await query(fleet.postgres.url, f"CREATE DATABASE {fleet.prefix}")
    await run_tool(fleet, "pg_restore", "backup")
    await asyncio.gather(fleet.manager(), fleet.service("a"))

    await runs_exactly(fleet, ["t0", "t1", "t2"])
    assert await fleet.client.export() == saved
    assert await fleet.client.state("c0") == {"count": 1000}
    await fleet.client.resume("c0")
    await runs_exactly(fleet, ["t0", "t1", "t2", "c0"])
    await all_tick(fleet)
    assert 1000 < (await fleet.client.state("c0"))["count"] < 5000
    assert not fleet.journal.overlaps()

"""The set-up and the verdicts that the fault tests share."""

import asyncio
import time
from contextlib import asynccontextmanager

import asyncpg

from everwatch.cli.local.process import is_alive
from tests.faults.census import Census
from tests.harness import eventually, throughout
from tests.harness.checks import holds, tickers

KINDS = ["tests.faults.kinds"]
_WITNESSED = """
SELECT name FROM services
WHERE live_name IS NOT NULL AND ready AND witness IS NOT NULL AND renewed_at > to_timestamp($1)
"""


async def service(fleet, name, capacity, **options):
    return await fleet.service(name, capacity=capacity, imports=KINDS, **options)


async def populate(fleet, names, each=10, *, proxied=False):
    """A manager and full services. A fifth of the observers commit and emit all the time."""
    fleet.journal = Census(fleet.journal.path)
    nodes = await asyncio.gather(
        fleet.manager(), *(service(fleet, name, each, proxied=proxied) for name in names)
    )
    count = each * len(names)
    entries = tickers(count)
    for entry in entries[::5]:
        entry |= {"kind": "sender", "params": {"every": 0.3}}
    await fleet.client.apply(entries)
    await eventually(lambda: len(fleet.journal.running()) == count)
    await holds(fleet, count)
    await witnessed(fleet, names)
    return nodes


async def witnessed(fleet, names, timeout=30):
    """Wait until these services have both witnesses, and so can afford to lose either."""
    since = time.time()

    async def both():
        try:
            return {row["name"] for row in await fleet.sql(_WITNESSED, since)} >= set(names)
        except (OSError, asyncpg.PostgresError):
            return False

    await eventually(both, timeout, interval=0.2)


@asynccontextmanager
async def locked(fleet, *names):
    """Hold these observers' rows, as an operator's open transaction would."""
    connection = await asyncpg.connect(fleet.database_url, ssl=False)
    try:
        await connection.execute("BEGIN")
        statement = "SELECT FROM everwatch.observers WHERE name = ANY($1) FOR UPDATE"
        await connection.execute(statement, names)
        yield
    finally:
        connection.terminate()


async def undisturbed(fleet, runs, seconds):
    """These very runs go on for that long."""
    await throughout(lambda: not replaced(fleet, runs), seconds, interval=0.2)


def replaced(fleet, runs):
    now = fleet.journal.running()
    return [name for name, run in runs.items() if now.get(name) is not run]


async def runs_exactly(fleet, names):
    """Wait until these run and no others, with one held message each."""

    def they_run():
        assert fleet.journal.running().keys() ^ set(names) == set()
        return True

    await eventually(they_run)
    await holds(fleet, len(names))


async def all_tick(fleet):
    """Wait for a new tick from everything that runs."""
    ticks = [(run, run.ticks) for run in fleet.journal.running().values()]
    await eventually(lambda: fleet.journal.running() and all(r.ticks > n for r, n in ticks))


async def run_again(fleet, runs):
    """Wait for a later run of each of these, and return the time of the last start."""

    def successors():
        now = fleet.journal.running()
        assert not [name for name, run in runs.items() if now.get(name, run) is run]
        return [now[name] for name in runs]

    return max(run.start for run in await eventually(successors))


async def fails_over(fleet, node):
    """Kill a service: its observers run again, once, and the others are left alone."""
    before, moving = fleet.journal.running(), fleet.journal.running(node.name)
    killed = time.monotonic()
    await node.kill()
    moved = await run_again(fleet, moving)
    await holds(fleet, len(before))
    assert set(replaced(fleet, before)) == set(moving)
    assert not fleet.journal.overlaps()
    return moved - killed


async def all_gone(processes):
    await eventually(lambda: not any(map(is_alive, processes)))

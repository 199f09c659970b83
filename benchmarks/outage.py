"""A large start and stop, on saturated cores, with Postgres killed half way through each."""

import asyncio
import os
import sys
from functools import partial
from time import monotonic

from benchmarks.rig import TERM, entries, names
from everwatch import EverwatchError
from everwatch.cli.client.waiting import passing

AWAY = TERM + 1
SERVICES = "SELECT count(*) AS lives, count(*) FILTER (WHERE status = 'dead') AS dead FROM services"


async def run(rig):
    size = rig.size(100_000)
    rig.table.title = f"{size:,} observers, with Postgres killed half way and away for {AWAY:g} s"
    for _ in rig.runs():
        await rig.attempt(ordeal, size, timeout=400)
    rig.table.notes.append("One busy loop a core runs throughout. The counts are totals so far.")


async def ordeal(site, table, size):
    await site.start(size)
    for core in os.sched_getaffinity(0):
        site.spawn(f"busy{core}", [sys.executable, "-c", "while True: pass"])
    numbers, reports = range(size), site.reports
    start = partial(site.client.apply, entries(numbers))
    stop = partial(site.client.stop, *names(numbers))
    for phase, order, times, seen, status in (
        ("Start", start, reports.starts, reports.started, ("processing", size)),
        ("Stop", stop, reports.ends, reports.ended, ("on_deleting", 0)),
    ):
        note, began = table.column(phase), monotonic()
        _, done = await asyncio.gather(_insist(order), _interrupt(site, times, size))
        note("Done when Postgres was killed", done)
        note("Until all are done (s)", await seen(numbers, began, 180))
        await _insist(partial(site.shows, *status))
        note("Until statuses have caught up (s)", monotonic() - began)
        await _count_harm(site, table, phase)


async def _interrupt(site, times, size):
    while len(times) < size / 2:
        await asyncio.sleep(0.02)
        site.reports.read()
    done = len(times)
    await site.postgres.kill()
    await asyncio.sleep(AWAY)
    await site.postgres.start()
    return done


async def _insist(call):
    while True:
        try:
            return await call()
        except EverwatchError as error:
            if not passing(error):
                raise
        await asyncio.sleep(0.5)


async def _count_harm(site, table, phase):
    [services] = await site.sql(SERVICES)
    harm = {
        # A service whose term lapses registers anew.
        "Lapsed terms": services["lives"] - len(site.workers),
        "Burials": services["dead"],
        "Repeated starts": site.reports.repeats(),
    }
    for row, count in harm.items():
        table.add(row, phase, count)
        if count:
            table.failures.append(f"{phase}: {row.lower()} should be 0, not {count}")

"""Everwatch against its peers and the floor, with the same body on the same servers."""

import asyncio
import sys
import time
from statistics import median
from time import monotonic

from benchmarks import usage
from benchmarks.systems import driver
from benchmarks.table import percentile

CREATE = "Create until all run (s)"
KILL = "`kill -9`, until its share runs again (s)"
MEMORY = "Worker memory per observer (KiB)"
STOP = "Stop all (s)"
CREATE_ONE = "Create one, median (ms)"
STOP_ONE = "Stop one, 99th percentile (ms)"
FROZEN = "Frozen worker taken over (s)"

# The peers whose best figure counts, and how many times better Everwatch is to be.
TARGETS = {
    CREATE: (["Taskiq"], 2),
    KILL: (["Taskiq", "Celery"], 2),
    MEMORY: (["Taskiq"], 2),
    STOP: (["Celery"], 8),
    CREATE_ONE: (["Celery"], 1),
    STOP_ONE: (["Celery"], 2),
}
FROZEN_TARGET = 10.0
FROZEN_SIZE = 1000
PEER_HEARTBEAT = 10
WARM_UP = 4


async def run(rig):
    size, systems = rig.size(10_000), rig.options.systems
    rig.table.title = "Everwatch and its peers, on two workers of one process each"
    for turn in rig.runs(3):
        for name in systems:
            if name != "temporal" or turn == 0:
                await rig.attempt(lifecycle, name, min(size, driver(name).largest))
    for name in () if rig.options.no_frozen else systems:
        if driver(name).freezes:
            await rig.attempt(frozen, name, min(size, FROZEN_SIZE))
    _add_targets(rig.table)
    rig.table.notes.append(
        f"Medians of {len(rig.runs(3))} run(s). The frozen worker is tried once, with "
        f"{min(size, FROZEN_SIZE):,} observers and the peers' heartbeat at {PEER_HEARTBEAT} s."
    )
    if "temporal" in systems:
        rig.table.notes.append(
            f"Temporal runs once, with {driver('temporal').singles} single creates and stops, on "
            "its development server, whose SQLite store in memory is not production Temporal. "
            "It is not frozen: it learns of that as of a kill, by a heartbeat's timeout."
        )


def _add_targets(table):
    for row, (peers, factor) in TARGETS.items():
        if figures := [figure for peer in peers if (figure := table.get(row, peer))]:
            table.add(row, "Target", min(figures) / factor)
    if FROZEN in table.rows:
        table.add(FROZEN, "Target", FROZEN_TARGET)
    table.ratios("Everwatch", "Target", "Everwatch ÷ target")


async def lifecycle(site, table, name, size):
    note, singles = table.column(name.title()), driver(name).singles
    async with driver(name)(site, size + WARM_UP + singles) as system:
        await system.start()
        note("Observers", size)
        # Lazy imports and first connections belong to the empty worker.
        for number in range(size, size + WARM_UP):
            await _timed(system.create, site.reports.started, [number])
        await _create_all(system, note, size)
        await _singles(system, note, range(size + WARM_UP, system.capacity))
        await site.settle(_patience(system))
        share, seconds = await site.kill_busiest()
        note(KILL, seconds)
        note("… observers in that share", share)
        await _stop_all(system, note, size)


def _patience(system):
    """Temporal's heartbeats never let it go idle."""
    return 3 if "Temporal" in system.site.helpers else 20


async def _timed(order, seen, numbers):
    began = monotonic()
    await order(numbers)
    return await seen(numbers, began)


class _Cost(usage.Meter):
    """The processor time of a phase, this client's included, until all is idle again."""

    def __init__(self, system):
        super().__init__(system.site.groups())
        self._system, self._own = system, time.process_time()

    async def total(self):
        client = time.process_time() - self._own
        await self._system.site.settle(_patience(self._system))
        parts = {"client": client, **self.seconds()}
        print("   ", ", ".join(f"{k} {v:.2f} s" for k, v in parts.items()), file=sys.stderr)
        return sum(parts.values())


async def _create_all(system, note, size):
    site = system.site
    await site.settle(_patience(system))
    empty = usage.memory(site.workers.values())
    cost = _Cost(system)
    note(CREATE, await _timed(system.create, site.reports.started, range(size)))
    if system.shows:
        await system.shows("processing", size + WARM_UP)
        note("… until statuses have caught up (s)", monotonic() - cost.began)
    note("… processor time until idle, servers included (s)", await cost.total())
    note(MEMORY, (usage.memory(site.workers.values()) - empty) / size / usage.KIB)
    note("Memory of an empty worker (MiB)", empty / len(site.workers) / usage.MIB)


async def _singles(system, note, numbers):
    reports = system.site.reports
    waits = [await _timed(system.create, reports.started, [number]) for number in numbers]
    note(CREATE_ONE, 1000 * median(waits))
    if not system.stop:
        return note(STOP_ONE, system.without_stop)
    waits = [await _timed(system.stop, reports.ended, [number]) for number in numbers]
    note("Stop one, median (ms)", 1000 * median(waits))
    return note(STOP_ONE, 1000 * percentile(waits, 99))


async def _stop_all(system, note, size):
    if not system.stop:
        note(STOP, system.without_stop)
        return
    await system.site.settle(_patience(system))
    cost = _Cost(system)
    note(STOP, await _timed(system.stop, system.site.reports.ended, range(size)))
    if system.shows:
        await system.shows("on_deleting", 0)
        note("… until statuses show it (s)", monotonic() - cost.began)
    note("… processor time of the stop (s)", await cost.total())


async def frozen(site, table, name, size):
    """Here the bodies tick, so that an old copy that goes on after the thaw gives itself away."""
    async with driver(name)(site, size, PEER_HEARTBEAT) as system:
        await system.start()
        began = monotonic()
        await system.create(range(size), every=0.5)
        await site.reports.started(range(size), began)
        worker, share = site.reports.busiest()
        began = monotonic()
        site.workers[worker].freeze()
        table.add(FROZEN, name.title(), await site.reports.started(share, began, 60))
        site.workers[worker].thaw()
        await asyncio.sleep(2)
        doubled = sum(old.last > new.start for old, new in site.reports.successions())
        table.add("… ran twice at once after the thaw", name.title(), doubled)

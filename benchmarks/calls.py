"""Calls through `Client`: one at a time, and many at once, on a small fleet and a large one."""

import asyncio
import random
from time import monotonic, process_time

from benchmarks import usage
from benchmarks.authoring import WINDOW
from benchmarks.rig import names
from benchmarks.table import percentile
from benchmarks.workers.body import QUOTE

SMALL, SINGLES, AT_ONCE = 100, 1000, 200


async def run(rig):
    sizes = sorted({SMALL, rig.size(100_000)})
    rig.table.title = "Calls, each to an observer chosen at random"
    for _ in rig.runs():
        for size in sizes:
            await rig.attempt(calling, size, timeout=600)
    rig.table.notes.append(
        f"Each handler returns its data, a quote. The rate is that of {AT_ONCE} callers in one "
        "process, each of which waits for its reply."
    )


async def calling(site, table, size):
    note, everyone, rng = table.column(f"{size:,} observers"), names(range(size)), random.Random(1)
    await site.start(size, kinds="authoring_kinds")
    await site.run_all(range(size), "answerer")
    await site.settle()

    async def timed():
        began = monotonic()
        if await site.client.call(rng.choice(everyone), "echo", QUOTE) != QUOTE:
            raise RuntimeError("a reply is not the call's data")
        return 1000 * (monotonic() - began)

    times = [await timed() for _ in range(SINGLES)]
    note("One at a time, median (ms)", percentile(times, 50))
    note("One at a time, 99th percentile (ms)", percentile(times, 99))

    async def caller():
        while monotonic() < meter.began + WINDOW:
            times.append(await timed())

    times, meter, own = [], usage.Meter(site.groups()), process_time()
    await asyncio.gather(*(caller() for _ in range(AT_ONCE)))
    note("Calls a second", len(times) / (monotonic() - meter.began))
    note("Under that load, median (ms)", percentile(times, 50))
    for group, seconds in ({"client": process_time() - own} | meter.seconds()).items():
        note(f"Processor time a call, {group} (µs)", 1e6 * seconds / len(times))

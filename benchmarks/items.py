"""What a change of one item costs, in a small group and a large one."""

import itertools
from statistics import median
from time import monotonic

SMALL, PER_OBSERVER, REPEATS = 100, 50, 50


async def run(rig):
    large = rig.size(100_000)
    rig.table.title = "A change of one item, in milliseconds, by the number of items in the group"
    for _ in rig.runs():
        for size in (SMALL, large):
            await rig.attempt(changes, size)
    rig.table.ratios(f"{large:,}", f"{SMALL:,}")
    rig.table.notes.append(f"Each observer has {PER_OBSERVER} items.")


async def changes(site, table, size):
    await site.start(size // PER_OBSERVER + 10, kinds="item_kinds")
    client, items = site.client, [f"i{n}" for n in range(size)]
    await client.create("g", "follower", items=items, per_observer=PER_OBSERVER)
    await client.wait("g", timeout=120)
    await site.settle()
    # Each is reported under a new number when its observer hears of it.
    numbers, times = itertools.count(), {}
    for old in items[:: size // REPEATS or 1][:REPEATS]:
        began = monotonic()
        await client.remove_items("g", old)
        times.setdefault("Remove", []).append(monotonic() - began)
        number, began = next(numbers), monotonic()
        await client.add_items("g", f"new{number}")
        times.setdefault("Add", []).append(monotonic() - began)
        heard = await site.reports.started([number], began)
        times.setdefault("Add, until its observer has it", []).append(heard)
    for row, seconds in times.items():
        table.add(row, f"{size:,}", 1000 * median(seconds))

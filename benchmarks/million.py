"""A million observers, against a tenth of that."""

from time import monotonic

from benchmarks import usage
from benchmarks.rig import entries, names
from everwatch.common.util.loops import chunks

A_CALL = 100_000
PATIENCE = 600
# One runner with most of a million stalls for longer than `block_timeout`.
RUNNERS = 8


async def run(rig):
    large = rig.size(1_000_000)
    small = max(1, large // 10)
    rig.table.title = f"On two services of {RUNNERS} runners, each with room for all"
    for _ in rig.runs():
        for size in (small, large):
            await rig.attempt(life, size, timeout=3 * PATIENCE)
    rig.table.ratios(f"{large:,}", f"{small:,}")


async def life(site, table, size):
    note, numbers = table.column(f"{size:,}"), range(size)
    await site.start(size, processes=RUNNERS)
    await site.settle()
    empty = usage.memory(site.workers.values())
    manifests, began = [entries(part) for part in chunks(numbers, A_CALL)], monotonic()
    while manifests:
        await site.client.apply(manifests.pop(0))
    note("Start (s)", await site.reports.started(numbers, began, PATIENCE))
    await site.settle(PATIENCE)
    grown = usage.memory(site.workers.values()) - empty
    note("Memory of the services, over empty ones (MiB)", grown / usage.MIB)
    for server in ("Postgres", "RabbitMQ"):
        note(f"Memory of {server} (MiB)", usage.memory(site.groups()[server]) / usage.MIB)
    share, seconds = await site.kill_busiest(PATIENCE)
    note("Failover after `kill -9` (s)", seconds)
    note("… observers moved", share)
    await site.settle(PATIENCE)
    note("Starts beyond those", site.reports.repeats() - share)
    orders, began = [names(part) for part in chunks(numbers, A_CALL)], monotonic()
    for order in orders:
        await site.client.stop(*order)
    note("Stop (s)", await site.reports.ended(numbers, began, PATIENCE))
    await site.shows("on_deleting", 0, PATIENCE)
    note("… until statuses show it (s)", monotonic() - began)

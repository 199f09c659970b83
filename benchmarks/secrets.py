"""From `set_secret` until the observer that lists it runs again, in fleets of two sizes."""

from time import monotonic

from benchmarks.rig import entries
from benchmarks.table import percentile
from everwatch.common.util.keyring import new_key

TENANTS = 100


async def run(rig):
    size = rig.size(20_000)
    rig.table.title = f"A new secret in use, for each of {TENANTS} observers in turn"
    for _ in rig.runs():
        for others in (0, size):
            await rig.attempt(rotate, others)


async def rotate(site, table, others):
    note, tenants = table.column(f"Beside {others:,} others"), range(TENANTS)
    site.settings["encryption_keys"] = [new_key()]
    await site.start(TENANTS + others, kinds="secret_kinds")
    if others:
        await site.run_all(range(TENANTS, TENANTS + others))
    manifest = entries(tenants, "tenant")
    for n, entry in enumerate(manifest):
        await site.client.set_secret(f"s{n}", "the first value")
        entry["params"]["token"], entry["secrets"] = f"${{secret:s{n}}}", [f"s{n}"]
    await site.client.apply(manifest)
    await site.shows("processing", TENANTS + others)
    await site.settle()
    times = []
    for n in tenants:
        began = monotonic()
        await site.client.set_secret(f"s{n}", "the second value")
        times.append(1000 * await site.reports.started([n], began))
    note("Median (ms)", percentile(times, 50))
    note("Slowest (ms)", max(times))

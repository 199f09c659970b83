"""Ten times the observers should cost about ten times as much."""

from time import monotonic

from benchmarks import usage
from benchmarks.rig import names
from tests.harness import eventually

IDLE_SECONDS = 8


async def run(rig):
    large = rig.size(100_000)
    small = max(1, large // 10)
    rig.table.title = "Scale, on two services that each have room for all"
    for _ in rig.runs():
        for size in (small, large):
            await rig.attempt(life, size, timeout=400)
    rig.table.ratios(f"{large:,}", f"{small:,}")


async def life(site, table, size):
    note = table.column(f"{size:,}")
    await site.start(size)
    await site.settle()
    empty = usage.memory(site.workers.values())
    began = monotonic()
    note("Start (s)", await site.run_all(range(size)))
    await site.shows("processing", size)
    note("… until statuses have caught up (s)", monotonic() - began)
    await site.settle(60)
    note("… until all is idle (s)", monotonic() - began - usage.QUIET)
    grown = usage.memory(site.workers.values()) - empty
    note("Memory of the services, over empty ones (MiB)", grown / usage.MIB)
    note("… per observer (KiB)", grown / size / usage.KIB)
    note("Memory of the manager (MiB)", usage.memory([site.helpers["manager"]]) / usage.MIB)
    await _idle(site, note)
    await _restart_broker(site, note, size)
    await site.settle(60)
    share, seconds = await site.kill_busiest()
    note("Failover after `kill -9` (s)", seconds)
    note("… observers moved, onto one service that now holds all", share)
    await site.settle(60)
    began = monotonic()
    await site.client.stop(*names(range(size)))
    note("Stop (s)", await site.reports.ended(range(size), began))
    await site.shows("on_deleting", 0)
    note("… until statuses show it (s)", monotonic() - began)


async def _idle(site, note):
    load = await usage.load(site.groups(), IDLE_SECONDS)
    note("Idle: manager and services (% of a core)", load["workers"] + load["manager"])
    note("… of which the manager", load["manager"])
    for server in ("Postgres", "RabbitMQ"):
        note(f"Idle: {server} (% of a core)", load[server])


async def _restart_broker(site, note, size):
    async def recovered():
        queues = [
            q for name, q in (await site.queues()).items() if name.startswith(("start.", "home."))
        ]
        assert (sum(q.unacked for q in queues), sum(q.ready for q in queues)) == (size, 0)
        return True

    began = monotonic()
    await site.broker.restart()
    back = monotonic()
    await eventually(recovered, 120, interval=0.1 + size / 500_000)
    note("Recovery from a broker restart (s)", monotonic() - back)
    note("… after the broker was away for (s)", back - began)
    note("… observers restarted", site.reports.repeats())

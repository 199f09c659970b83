"""What each idle service, and each observer, costs the two servers."""

import re
from time import monotonic

from benchmarks import usage

WINDOW = 6
OBSERVERS_A_SERVICE = 400
BOOTING_AT_ONCE = 5
SERVERS = ("Postgres", "RabbitMQ")

COUNTERS = """
SELECT sum(calls)::float AS "statements", sum(rows)::float AS "rows",
       pg_wal_lsn_diff(pg_current_wal_lsn(), '0/0')::float AS "bytes of WAL"
FROM pg_stat_statements
"""
CONNECTIONS = """
SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
"""
# The process's own size follows its collector more than its load.
LIVE_MEMORY = "[garbage_collect(P) || P <- processes()], timer:sleep(300), erlang:memory(total)."


async def run(rig):
    size = rig.size(50)
    rig.table.title = "An idle fleet, by its number of services"
    rig.postgres.config |= {
        "shared_preload_libraries": "pg_stat_statements",
        "max_connections": 100 + 10 * size,
    }
    await rig.postgres.restart()
    for _ in rig.runs():
        await rig.attempt(grow, size, timeout=400)
    rig.table.notes.append(
        f"One manager runs throughout. Bytes an observer are from {size * OBSERVERS_A_SERVICE:,} "
        "that have just started, before any vacuum."
    )


async def grow(site, table, size):
    await site.start(1, [])
    await site.sql("CREATE EXTENSION pg_stat_statements SCHEMA public")
    loads = {}
    for count in sorted({0, size // 5, size}):
        while (running := len(site.workers)) < count:
            batch = range(running, min(count, running + BOOTING_AT_ONCE))
            await site.start(2 * OBSERVERS_A_SERVICE, [f"s{number}" for number in batch])
        loads[count] = await _load(site)
        for row, value in loads[count].items():
            table.add(row, f"With {count}", value)
    for count in [*loads][1:]:
        for row, value in loads[count].items():
            table.add(row, f"Each of {count}", (value - loads[0][row]) / count)
    await _observers(site, table.column("An observer"), size * OBSERVERS_A_SERVICE)


async def _erlang_number(site, expression):
    return int(re.search(r"\d+", await site.broker.evaluate(expression))[0])


async def _load(site):
    [before], began = await site.sql(COUNTERS), monotonic()
    load = await usage.load(site.groups(), WINDOW)
    [after], elapsed = await site.sql(COUNTERS), monotonic() - began
    figures = {f"{name}: processor (% of a core)": load[name] for name in SERVERS}
    for name, value in after.items():
        figures[f"Postgres: {name} a second"] = (value - before[name]) / elapsed
    [[figures["Postgres: connections"]]] = await site.sql(CONNECTIONS)
    figures["RabbitMQ: connections"] = await _erlang_number(
        site, "length(rabbit_networking:local_connections())."
    )
    groups = site.groups()
    figures["Postgres: memory (MiB)"] = usage.memory(groups["Postgres"]) / usage.MIB
    figures["RabbitMQ: live memory (MiB)"] = await _erlang_number(site, LIVE_MEMORY) / usage.MIB
    figures["Manager: processor (% of a core)"] = load["manager"]
    figures["Services: processor (% of a core)"] = load["workers"]
    figures["Services: memory (MiB)"] = usage.memory(groups["workers"]) / usage.MIB
    return figures


async def _stored(site):
    [[database]] = await site.sql("SELECT pg_database_size(current_database())")
    files = [*site.broker.data.rglob("*")]
    return {
        "Postgres: bytes on disk": database,
        "RabbitMQ: bytes in memory": await _erlang_number(site, LIVE_MEMORY),
        "RabbitMQ: bytes on disk": sum(file.stat().st_blocks * 512 for file in files),
    }


async def _observers(site, note, count):
    before = await _stored(site)
    await site.run_all(range(count))
    await site.shows("processing", count)
    await site.settle(5)
    for row, value in (await _stored(site)).items():
        note(row, (value - before[row]) / count)

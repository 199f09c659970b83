"""The kind `file`, on one large log and on many small ones."""

import asyncio
import json
from time import monotonic

from benchmarks import usage
from benchmarks.authoring import one_service, sink
from tests.harness import eventually

FILES = 1000
LINE = (
    '10.0.0.7 - - [02/Jan/2027:16:00:00 +0000] "GET /orders/{:010} HTTP/1.1" 200 512 "-" "curl"\n'
)
WIDTH = len(LINE.format(0))


async def run(rig):
    each = max(1, rig.size(1000) * 10**6 // WIDTH // FILES)
    lines = each * FILES
    rig.table.title = f"{lines:,} lines of {WIDTH} bytes, from files into a durable queue"
    for _ in rig.runs():
        await rig.attempt(follow, 1, lines, timeout=900)
        await rig.attempt(follow, FILES, each, timeout=900)
    rig.table.notes.append("The observer has `batch`.")


def _write(folder, files, each):
    folder.mkdir()
    for number in range(files):
        with (folder / f"{number}.log").open("w") as file:
            file.writelines(map(LINE.format, range(number * each, (number + 1) * each)))


async def follow(site, table, files, each):
    folder, total = site.folder / "logs", files * each
    note = table.column("One file" if files == 1 else f"{files:,} files")
    await asyncio.to_thread(_write, folder, files, each)
    site.settings["allow_folders"] = [str(folder)]
    await one_service(site, 1)
    params = {"path": str(folder / ("0.log" if files == 1 else "*.log")), "topic": "bench.lines"}

    async def all_sent():
        # An offset is committed with its lines, which stay in the outbox until the broker has them.
        rows = await site.sql("SELECT value FROM state WHERE key LIKE 'file:%'")
        read = sum(json.loads(row["value"]).get("offset", 0) for row in rows)
        return read == total * WIDTH and not await site.sql("SELECT FROM outbox LIMIT 1")

    async with sink(site):
        meter = usage.Meter(site.groups())
        await site.client.apply([{"name": "log", "kind": "file", "params": params, "batch": True}])
        await eventually(all_sent, 800, interval=0.1)
        spent, elapsed = meter.seconds(), monotonic() - meter.began
        note("Lines a second", total / elapsed)
        note("Worker's processor time a line (µs)", 1e6 * spent["workers"] / total)
        servers = spent["Postgres"] + spent["RabbitMQ"]
        note("Postgres's and RabbitMQ's a line (µs)", 1e6 * servers / total)
        await site.settle(5)
        note(
            "Worker's load once idle (% of a core)", (await usage.load(site.groups(), 3))["workers"]
        )

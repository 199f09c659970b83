"""The kind `http` with `select`, against urlwatch."""

import asyncio
import resource
import subprocess
import sys
from pathlib import Path
from time import monotonic

import yaml

from benchmarks import usage
from benchmarks.authoring import one_service, serve

SELECT = "#price"
# Polls a second, and the seconds for which they are measured.
RATE, WINDOW = 200, 10
PAGES = "Pages a processor-second"


async def run(rig):
    size = rig.size(10_000)
    rig.table.title = f"{size:,} pages of 100 KB, each watched through a CSS selector"
    rig.table.notes.append(
        "Every reply has a fresh token outside the selection and no validator, so both parse each. "
        "Everwatch's time includes its manager, Postgres and RabbitMQ. urlwatch's is that of its "
        "second pass, less that of starting and reading its jobs."
    )
    for _ in rig.runs():
        await rig.attempt(built_in, size, timeout=600)
        await rig.attempt(urlwatch, size, timeout=1200)
    rig.table.ratios("Everwatch", "urlwatch")


async def built_in(site, table, size):
    await one_service(site, size)
    url, every = await serve(site, "shops", "http"), size / RATE
    await site.client.apply(
        [{"name": f"o{n}", "params": {"url": f"{url}/{n}"}} for n in range(size)],
        defaults={"kind": "http", "params": {"every": every, "select": SELECT}},
    )
    await site.reports.started(range(size), timeout=every + 120)
    await asyncio.sleep(2)
    meter = usage.Meter(site.groups())
    await asyncio.sleep(WINDOW)
    spent, pages = sum(meter.seconds().values()), site.reports.counted(meter.began, monotonic())
    await site.shows("processing", size, timeout=10)
    table.add(PAGES, "Everwatch", pages / spent)


async def urlwatch(site, table, size):
    url, jobs = await serve(site, "shops", "http"), site.folder / "urls.yaml"
    job = {"filter": [{"css": SELECT}]}
    jobs.write_text(yaml.safe_dump_all({"url": f"{url}/{n}"} | job for n in range(size)))

    def seconds(*arguments):
        command = [Path(sys.executable).with_name("urlwatch"), "--urls", jobs, *arguments]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.check_output(command, env={"HOME": str(site.folder)})
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return sum(after[:2]) - sum(before[:2]), printed

    await asyncio.to_thread(seconds)
    began = monotonic()
    spent, printed = await asyncio.to_thread(seconds)
    if printed or site.reports.counted(began, monotonic()) != size:
        raise RuntimeError(f"urlwatch did not find every page unchanged: {printed[:200]}")
    starting, _ = await asyncio.to_thread(seconds, "--list")
    table.add(PAGES, "urlwatch", size / (spent - starting))

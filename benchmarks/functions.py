"""Plain `def` observers: how soon a hundred run, and what each adds to the memory."""

from benchmarks import usage
from benchmarks.authoring import one_service


async def run(rig):
    size = rig.size(100)
    rig.table.title = f"{size:,} plain functions, on a service that has run none before"
    rig.table.notes.append("The memory is that of all their processes, and the fork server's too.")
    for _ in rig.runs():
        await rig.attempt(functions, size)


async def functions(site, table, count):
    await one_service(site, count)
    await site.settle()
    empty = usage.memory(site.workers.values())
    numbers = range(count)
    seconds = await site.run_all(numbers, "blocking")
    table.add("Until all run (s)", "Everwatch", seconds)
    await site.settle()
    added = usage.memory(site.workers.values()) - empty
    table.add("Memory of each (MiB)", "Everwatch", added / count / usage.MIB)

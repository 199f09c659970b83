"""A kind that reports each item that it is given as it runs."""

import asyncio

from benchmarks.workers.body import observe
from everwatch import observer


@observer()
async def follower(ctx):
    async with asyncio.TaskGroup() as tasks:
        async for added, _ in ctx.item_changes():
            for item in added:
                if item.startswith("new"):
                    tasks.create_task(observe(int(item.removeprefix("new")), 0))

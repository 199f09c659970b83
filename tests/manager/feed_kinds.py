"""Kinds that say which items they have."""

import asyncio
import os
from pathlib import Path

from pydantic import BaseModel

from everwatch import Context, Fatal, observer
from tests.harness.kinds import journaled


class Packed(BaseModel):
    folder: str
    note: str = ""


@observer("packed")
async def packed(ctx: Context, params: Packed) -> None:
    """Keeps its items in a file, and has data unless the file `quiet` existed as it began."""
    if params.note == "broken":
        raise Fatal("broken on purpose")
    folder = Path(params.folder)
    quiet = (folder / "quiet").exists()

    async def follow():
        have = set()
        async for added, removed in ctx.item_changes():
            have = (have | added) - removed
            assert have == ctx.items
            (folder / f"{ctx.name}@{os.getpid()}").write_text(" ".join(sorted(have)))

    with journaled(ctx) as tick:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(follow())
            while True:
                if not (quiet := quiet and (folder / "quiet").exists()):
                    ctx.beat()
                tick()
                await asyncio.sleep(0.1)


@observer("thousand", finite=True)
async def thousand(ctx: Context) -> None:
    numbers = range(1000)
    await ctx.emit_many("many", [b"%d" % n for n in numbers], [f"n{n}" for n in numbers])

"""An observer whose stop a test can hold open."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from everwatch import Fatal, observer
from tests.harness.kinds import journaled


class Lingerer(BaseModel):
    until: Path


@observer("lingerer")
async def lingerer(ctx, params: Lingerer):
    """Its cleanup lasts until a file exists, and then commits."""
    with journaled(ctx):
        try:
            await asyncio.Event().wait()
        finally:
            while not params.until.exists():
                await asyncio.sleep(0.05)
            await ctx.commit({"last": "word"})


class Finisher(BaseModel):
    fatal: bool


@observer("finisher", finite=True)
async def finisher(ctx, params: Finisher):
    """Ends at once, but leaves a task that holds up the news until it is cancelled again."""

    async def linger():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.Event().wait()

    with journaled(ctx):
        child = asyncio.create_task(linger())
        await asyncio.wait([child], timeout=0)
        if params.fatal:
            raise Fatal("broken for good")

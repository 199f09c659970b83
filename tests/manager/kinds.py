"""An observer whose stop a test can hold open."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from everwatch import observer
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

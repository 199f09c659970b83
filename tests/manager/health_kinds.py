"""An observer whose health a test sets, and a kind that only some services have."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

from everwatch import observer


class Moody(BaseModel):
    unwell_while: Path


@observer("moody")
async def moody(ctx, params: Moody):
    """Says nothing for its first second, as if it were still logging in."""
    await asyncio.sleep(ctx.epoch > 1)
    while True:
        unwell = params.unwell_while.exists()
        ctx.report("the token is revoked" if unwell else "polling", ok=not unwell)
        await asyncio.sleep(0.01)

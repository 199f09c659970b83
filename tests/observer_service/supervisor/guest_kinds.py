"""Kinds that reach for what belongs to their runner or service."""

import asyncio
import os
import signal

from everwatch import Context, observer
from tests.harness.kinds import journaled


@observer()
async def grabs_signals(ctx: Context) -> None:
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print, "taken")
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with journaled(ctx):
        await asyncio.Future()


@observer(finite=True)
async def lists_variables(ctx: Context) -> None:
    await ctx.commit({"names": list(os.environ)})


@observer()
async def draws(ctx: Context) -> None:
    with journaled(ctx) as tick:
        await ctx.acquire("api", 500)
        tick()
        await ctx.acquire("api", 20)
        tick()
        await asyncio.Future()

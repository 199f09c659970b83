"""A later release of `bot`, which has dropped its secret fields."""

import asyncio

from everwatch import observer


@observer("bot")
async def bot(ctx):
    await asyncio.Future()

"""The shared body, in a kind that can be failing, and a kind for a group."""

import asyncio

from benchmarks.workers import everwatch_kinds
from benchmarks.workers.body import observe
from everwatch import observer


class Params(everwatch_kinds.Params):
    unwell: bool = False


@observer()
async def moody(ctx, params: Params):
    if params.unwell:
        ctx.report("no data from the feed", ok=False)
    await observe(params.number, params.every)


@observer()
async def member(ctx):
    await asyncio.Event().wait()

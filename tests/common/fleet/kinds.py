"""Observers that send and read events of a given size."""

from pydantic import BaseModel

from everwatch import observer


class Sends(BaseModel):
    sizes: list[int]
    topic: str = "n"


@observer(finite=True)
async def sends(ctx, params: Sends):
    """For each size, commits one event and emits another."""
    for n, size in enumerate(params.sizes):
        await ctx.emit(f"{params.topic}.emitted", [n, "x" * size])
        await ctx.commit(events=[(f"{params.topic}.committed", [n, "x" * size])])


@observer()
async def weighs(ctx):
    async for event in ctx.inbox():
        await ctx.commit({event.id: [len(event.data), event.data[:8]]}, ack=event)
        del event


class Count(BaseModel):
    count: int


@observer(finite=True)
async def bursts(ctx, params: Count):
    for n in range(params.count):
        await ctx.emit("n.emitted", [n])

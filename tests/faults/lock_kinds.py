"""An observer that writes to every table in which an observer has rows."""

from everwatch import observer


@observer()
async def works(ctx):
    async for event in ctx.inbox():
        for _ in range(event.data.get("lines", 0)):
            ctx.log.info(event.id)
        if event.data.get("poison") and ctx.attempt == 1:
            raise ValueError("not at the first try")
        if event.data.get("draw"):
            await ctx.acquire(ctx.name)
        await ctx.commit({"last": event.id}, [(f"done.{ctx.name}", event.id)], ack=event)

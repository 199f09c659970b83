from aiohttp import ClientSession
from pydantic import BaseModel

from everwatch import Context, observer


class Source(BaseModel):
    url: str


@observer(stall_after="30s")
async def trades(ctx: Context, params: Source) -> None:
    """Read an exchange's trades, and miss none."""
    url = f"{params.url}?after={ctx.state.get('seq', 0)}"
    async with ClientSession() as session, session.ws_connect(url) as socket:
        async for message in socket:
            trade = message.json()
            await ctx.commit({"seq": trade["seq"]}, events=[("trade", trade)])


@observer(subscribes=["trade"])
async def records(ctx: Context) -> None:
    """Announce each new highest price."""
    async for event in ctx.inbox():
        price = event.data["price"]
        if price > ctx.state.get("high", 0):
            ctx.log.info("new high: %s", price)
            await ctx.commit({"high": price}, events=[("record", price)], ack=event)

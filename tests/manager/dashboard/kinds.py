"""Kinds that give the dashboard something to show."""

import asyncio
import os
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from everwatch import Context, Fatal, observer


class Typed(BaseModel):
    symbol: str = Field(description="What to <b>watch</b>.")
    depth: int = Field(5, ge=1)
    account: int | None = None
    side: Literal["buy", "sell"] = "buy"
    verbose: bool = False
    headers: dict[str, str] = {}
    greeting: str | list[str] = []


@observer("typed")
async def typed(ctx: Context, params: Typed) -> None:
    """Commits its parameters as it received them."""
    await ctx.commit(params.model_dump())
    await asyncio.Event().wait()


class Echo(BaseModel):
    text: str


@observer("echo")
async def echo(ctx: Context, params: Echo) -> None:
    """Puts its text into its log, its state and its error."""
    ctx.log.warning("%s", params.text)
    await ctx.commit({params.text: params.text})
    raise Fatal(params.text)


@observer("chatty")
async def chatty(ctx: Context) -> None:
    for count in range(10**9):
        ctx.log.info("line %d", count)
        await ctx.commit({"count": count})
        await asyncio.sleep(0.1)


@observer("picky")
async def picky(ctx: Context) -> None:
    """Fails on every event, until it is sent the topic `fix`."""
    async for event in ctx.inbox():
        if not (event.topic == "fix" or ctx.state.get("fixed")):
            raise ValueError("cannot digest it")
        await ctx.commit({"fixed": True, "last": event.topic}, ack=event)


class Exactly(BaseModel):
    text: str
    price: Decimal = Decimal(0)
    code: str | int = 0
    note: str = "unset"
    limits: dict[str, int] = {}


@observer("exactly")
async def exactly(ctx: Context, params: Exactly) -> None:
    """Counts its starts, and emits what it is called with."""

    async def say(data):
        await ctx.emit("said", data)
        return data

    ctx.serve("say", say)
    await ctx.commit({"starts": ctx.state.get("starts", 0) + 1, "got": repr(params)})
    await asyncio.Event().wait()


@observer("unwell")
async def unwell(ctx: Context) -> None:
    ctx.report("no data from the feed", ok=False)
    await asyncio.Event().wait()


@observer("versioned", version=int(os.environ.get("KIND_VERSION", "2")))
async def versioned(ctx: Context) -> None:
    await ctx.commit({"ran": True})
    await asyncio.Event().wait()


class Dialling(BaseModel):
    fails: bool


@observer("dialling")
async def dialling(ctx: Context, params: Dialling) -> None:
    with ctx.connecting():
        await asyncio.sleep(0.05 if params.fails else 0.3)
        if params.fails:
            raise ConnectionError("refused")
    await asyncio.Event().wait()

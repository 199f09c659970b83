"""A user's kinds, written for the last release. Both releases import this file by its path."""

import asyncio
from pathlib import Path

from pydantic import BaseModel

import everwatch
from everwatch import Context, observer
from tests.harness.kinds import journaled


class Gate(BaseModel):
    file: str


@observer()
async def announcer(ctx: Context, params: Gate) -> None:
    """Once the file exists, commits three events, and which code ran it."""
    with journaled(ctx):
        while not Path(params.file).exists():
            await asyncio.sleep(0.05)
        if not ctx.state:
            events = [("news", f"unsent {n}") for n in range(3)]
            await ctx.commit({"code": everwatch.__file__}, events=events)
        await asyncio.Event().wait()


@observer(subscribes=["news"])
async def reader(ctx: Context, params: Gate) -> None:
    """Keeps the data of its events in `read`. It chokes on "poison" until the file exists."""
    with journaled(ctx):
        async for event in ctx.inbox():
            if event.data == "poison" and not Path(params.file).exists():
                raise RuntimeError("choked")
            await ctx.commit({"read": [*ctx.state.get("read", []), event.data]}, ack=event)

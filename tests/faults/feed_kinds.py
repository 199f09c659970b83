"""Observers of a feed that is only the clock, so that every copy sees the same trades."""

import asyncio
import os
import time
from pathlib import Path

from pydantic import BaseModel

from everwatch import observer
from tests.harness.journal import SERVICE_VARIABLE

RATE = 200


class Feed(BaseModel):
    # While this file is there, the feed is down. With `.SERVICE` behind, it is down for that one.
    cut: Path


@observer(retry={"initial": 0.05, "max": 0.05})
async def follows(ctx, params: Feed):
    own = Path(f"{params.cut}.{service()}")
    last = int(time.time() * RATE)
    while not (params.cut.exists() or own.exists()):
        numbers = range(last + 1, (last := max(last, int(time.time() * RATE))) + 1)
        await ctx.emit_many("trade", [b"%d" % n for n in numbers], [f"t{n}" for n in numbers])
        await asyncio.sleep(0.01)
    raise ConnectionError("the feed is down")


@observer(finite=True)
async def bursts(ctx):
    await ctx.emit_many("burst.a", [b'"%04d%b"' % (n, b"x" * 100) for n in range(3000)])
    for n in range(3):
        await ctx.emit("burst.b", n, id=f"é{n}")
        await ctx.emit("burst.c", n, id=f"é{n}")
    await ctx.commit(events=[("burst.d", n) for n in range(2000)])


@observer(subscribes=["burst.*"])
async def sleeps(ctx):
    await asyncio.Future()


@observer()
async def commits(ctx):
    await ctx.commit({"a": 1})


def service():
    return os.environ[SERVICE_VARIABLE]


@observer()
async def counts(ctx):
    while True:
        n = ctx.state.get("n", 0) + 1
        await ctx.emit("burst.n", n, id=f"n{n}")
        await ctx.commit({"n": n})
        await asyncio.sleep(0.01)

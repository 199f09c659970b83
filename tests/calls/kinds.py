"""Observers that serve calls. Each notes in a file what it has begun."""

import asyncio
import os
import time
from pathlib import Path

from pydantic import BaseModel

from everwatch import Fatal, observer


class Params(BaseModel):
    notes: str = os.devnull
    token: str = ""


def note(params, data):
    with Path(params.notes).open("a") as notes:
        notes.write(f"{data}\n")


@observer()
async def desk(ctx, params: Params):
    leave = asyncio.Future()

    async def echo(data):
        return data

    async def work(data):
        note(params, data)
        return ctx.epoch

    async def slow(seconds):
        note(params, "slow")
        await asyncio.sleep(seconds)

    async def block(seconds):
        note(params, "block")
        time.sleep(seconds)

    async def fail(how):
        raise {"fatal": Fatal, "exit": SystemExit, "cancel": asyncio.CancelledError}.get(
            how, ValueError
        )(f"no luck with {params.token}")

    async def odd(size):
        return "x" * size if size else {1, 2}

    async def count(_):
        await ctx.commit({"count": ctx.state.get("count", 0) + 1})
        return ctx.state["count"]

    async def end(fatal):
        leave.set_exception((Fatal if fatal else OSError)("told to"))

    for handler in (echo, work, slow, block, fail, odd, count, end):
        ctx.serve(handler.__name__, handler)
    if ctx.attempt == 1:
        ctx.serve("first", echo)
    await leave


@observer()
def plain_desk(ctx, params: Params):
    ctx.serve("echo", lambda data: data)
    ctx.serve("pid", lambda _: os.getpid())
    ctx.serve("work", lambda data: note(params, data))
    ctx.serve("fail", lambda _: 1 / 0)
    time.sleep(3600)

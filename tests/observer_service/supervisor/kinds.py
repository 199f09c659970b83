"""Kinds for the tests of the service."""

import asyncio
import builtins
import os
import re
import signal
import subprocess
import time
from contextlib import suppress

from pydantic import BaseModel

from everwatch import Context, Fenced, observer
from tests.harness.kinds import journaled


@observer()
async def blocks_in_a_child(ctx: Context) -> None:
    """Keeps the interpreter's lock too, from a task that it started."""

    async def backtrack():
        re.fullmatch(r"(a+)+b", "a" * 100)

    with journaled(ctx):
        await asyncio.create_task(backtrack())


@observer()
async def spawns_and_blocks(ctx: Context) -> None:
    subprocess.Popen(["sleep", "600"])
    time.sleep(600)


@observer()
async def slow_steps(ctx: Context) -> None:
    with journaled(ctx):
        while True:
            await asyncio.sleep(0)
            time.sleep(0.1)


class Raises(BaseModel):
    error: str


@observer()
async def raises(ctx: Context, params: Raises) -> None:
    raise getattr(builtins, params.error, asyncio.CancelledError)()


class Numbers(BaseModel):
    url: str


@observer()
async def numbers(ctx: Context, params: Numbers) -> None:
    """Reads a replayable feed from where the last copy left off."""
    host, port = params.url.split(":")
    with journaled(ctx) as tick:
        reader, writer = await asyncio.open_connection(host, int(port))
        try:
            writer.write(b"%d\n" % ctx.state.get("seq", 0))
            async for line in reader:
                await ctx.commit({"seq": int(line)}, events=[("number", int(line))])
                tick()
        finally:
            writer.close()


@observer()
async def commits_on_signal(ctx: Context) -> None:
    """Commits its epoch when it gets SIGUSR1, and logs what came of that."""
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, asked.set)
    with journaled(ctx):
        await asked.wait()
        try:
            await ctx.commit({"by": os.getpid()}, events=[("late", ctx.epoch)])
        except Fenced:
            ctx.log.warning("the commit was fenced")
        await asyncio.Future()


@observer()
async def saves_at_the_end(ctx: Context) -> None:
    with journaled(ctx):
        try:
            await asyncio.Future()
        finally:
            await ctx.commit({"ends": ctx.state.get("ends", 0) + 1})


class Text(str):
    """As NumPy and HTML parsers give it."""


@observer()
async def emits(ctx: Context) -> None:
    with journaled(ctx) as tick:
        await ctx.commit({Text("key"): 1}, events=[(Text("odd"), 1)])
        while True:
            await ctx.emit(Text("odd"), 2)
            tick()
            await asyncio.sleep(0.05)


@observer(subscribes=["job"])
async def dies_on_poison(ctx: Context) -> None:
    async for event in ctx.inbox():
        if event.data == "poison":
            os.kill(os.getpid(), signal.SIGRTMIN + 5)


@observer()
async def impatient(ctx: Context) -> None:
    """Gives up on many permits before it waits for one."""
    with journaled(ctx) as tick:
        await ctx.acquire("slow")
        for _ in range(50):
            with suppress(TimeoutError):
                await asyncio.wait_for(ctx.acquire("slow"), 0.001)
        await ctx.acquire("slow")
        tick()
        await asyncio.Future()


@observer()
async def broadcasts(ctx: Context) -> None:
    await asyncio.gather(*(ctx.commit(events=[("news", n)]) for n in range(60)))
    await asyncio.Future()


@observer()
async def hoards(ctx: Context) -> None:
    """Ticks if it finds all that it stored."""
    with journaled(ctx) as tick:
        value = ctx.name * 1_000_000
        if ctx.state.get("a") == ctx.state.get("b") == value:
            tick()
        await ctx.commit({"a": value, "b": value})
        ctx.beat()
        await asyncio.Future()

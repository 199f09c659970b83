"""Kinds for the fault tests."""

import asyncio
import json
import os
import sys
import threading
import time
from pathlib import Path

from everwatch import Context, observer
from tests.faults import daemon
from tests.harness import journal
from tests.harness.kinds import Ticker, journaled


@observer()
async def sender(ctx: Context, params: Ticker) -> None:
    """Needs both servers for each tick: it commits a rising `count` with an event, and emits."""
    with journaled(ctx) as tick:
        while True:
            count = ctx.state.get("count", 0) + 1
            await ctx.commit({"count": count}, events=[("counted", count)])
            await ctx.emit("emitted", count)
            tick()
            await asyncio.sleep(params.every)


@observer()
async def threader(ctx: Context, params: Ticker) -> None:
    """Its run is a thread's, which goes on for a while after it is told to stop."""
    stop = threading.Event()

    def work():
        with journaled(ctx) as tick:
            while not stop.wait(params.every):
                tick()
            time.sleep(params.cleanup)

    try:
        await asyncio.to_thread(work)
    finally:
        stop.set()


@observer()
def blocker(ctx, params: Ticker) -> None:
    """A plain function, which goes on for a while after it is told to stop."""
    with journaled(ctx) as tick:
        try:
            while True:
                time.sleep(params.every)
                tick()
        finally:
            time.sleep(params.cleanup)


@observer()
async def spawner(ctx: Context, params: Ticker) -> None:
    """Its run is a daemon's, which it does nothing to stop."""
    service, path = os.environ[journal.SERVICE_VARIABLE], os.environ[journal.PATH_VARIABLE]
    identity = {"name": ctx.name, "epoch": ctx.epoch, "attempt": ctx.attempt, "service": service}
    arguments = (daemon.__file__, path, str(params.every), json.dumps(identity))
    child = await asyncio.create_subprocess_exec(sys.executable, "-IS", *arguments, env={})
    await child.wait()
    await asyncio.Event().wait()


@observer()
async def sharer(ctx: Context) -> None:
    """Keeps its items in a file for as long as it runs. The journal allows a name only one run."""
    file = Path(os.environ[journal.PATH_VARIABLE]).with_name(f"{os.urandom(8).hex()}.share")
    me = {"pid": os.getpid(), "service": os.environ[journal.SERVICE_VARIABLE]}
    emitting = asyncio.create_task(_emit_the_clock(ctx, file, me["service"]))
    try:
        async for _ in ctx.item_changes():
            file.write_text(json.dumps(me | {"items": sorted(ctx.items)}))
    finally:
        emitting.cancel()
        file.unlink(missing_ok=True)


async def _emit_the_clock(ctx, run, service):
    """Every copy emits the same ids, and writes down which."""
    last = int(time.monotonic() * 10)
    with run.with_name("emissions.jsonl").open("ab", buffering=0) as file:
        while True:
            await asyncio.sleep(0.1)
            numbers = list(range(last + 1, (last := int((now := time.monotonic()) * 10)) + 1))
            await ctx.emit_many("shared", [b"%d" % n for n in numbers], list(map(str, numbers)))
            file.write(json.dumps([ctx.name, run.stem, service, now, numbers]).encode() + b"\n")

"""Observers that do work. They report each unit, or its start and end."""

import asyncio
import itertools
import signal

from pydantic import BaseModel

from benchmarks.workers.body import COUNT, END, QUOTE, START, report
from benchmarks.workers.listening import listen
from everwatch import observer
from everwatch.flows import TIMEOUT, Flows, Machine, On

STEPPED_FLOWS = 100
_MACHINE = Machine(
    "order",
    [On("open", "new", "open"), On("poke", "open", "open"), On(TIMEOUT, "open", "end")],
    final="end",
    deadlines={"open": "1h"},
)


class Params(BaseModel):
    number: int
    count: int = 0
    every: float = 0
    flows: int = 0
    url: str = ""


@observer()
def blocking(ctx, params: Params):
    report(params.number, START)
    signal.pause()


@observer()
async def answerer(ctx, params: Params):
    async def echo(data):
        return data

    ctx.serve("echo", echo)
    report(params.number, START)
    await asyncio.Event().wait()


@observer()
async def committer(ctx, params: Params):
    report(params.number, START)
    for count in itertools.count():
        await ctx.commit({"count": count})
        report(params.number, COUNT)


@observer()
async def emitter(ctx, params: Params):
    report(params.number, START)
    for _ in range(params.count):
        await ctx.emit("bench.quote", QUOTE)
    await asyncio.Event().wait()


@observer()
async def listener(ctx, params: Params):
    await listen(params.number, params.url)


@observer(finite=True)
async def producer(ctx, params: Params):
    """Commits `count` numbered events, one at a time."""
    for event in range(params.number * params.count, (params.number + 1) * params.count):
        report(event, START)
        await ctx.commit(events=[(f"bench.{params.number}", event)])
        await asyncio.sleep(params.every)


@observer()
async def consumer(ctx):
    async for event in ctx.inbox():
        report(event.data, END)
        await ctx.commit({"last": event.data}, ack=event)


@observer(finite=True)
async def stepper(ctx, params: Params):
    """Steps the same few flows however many are open, so that their logs are equally long."""
    async with Flows.open(ctx, _MACHINE) as flows:
        for first in range(0, params.flows, 1000):
            async with flows.change() as change:
                for id in range(first, min(first + 1000, params.flows)):
                    change.send(str(id), "open")
        for step in range(params.count):
            report(step, START)
            async with flows.change() as change:
                change.send(str(step % STEPPED_FLOWS), "poke", {"step": step})
            report(step, END)

"""Kinds whose calls outlive them, as those that a library's thread makes do."""

import asyncio
import contextvars
from pathlib import Path

from pydantic import BaseModel

from everwatch import Context, Fenced, observer
from everwatch.observer_service.ipc import wire
from tests.harness.kinds import journaled

_strays = []


class Late(BaseModel):
    when: str


async def _exists(path):
    while not Path(path).exists():
        await asyncio.sleep(0.02)


def _stray(coroutine):
    _strays.append(asyncio.create_task(coroutine, context=contextvars.Context()))


@observer()
async def commits_late(ctx: Context, params: Late) -> None:
    """Once the file exists, the first copy emits and then commits, from a task that is nobody's."""

    async def call(tick):
        await _exists(params.when)
        await ctx.emit("late", 1)
        tick()
        try:
            await ctx.commit({"by": ctx.epoch})
        except Fenced:
            print(f"{ctx.name} was fenced")

    with journaled(ctx) as tick:
        await ctx.commit({"by": ctx.epoch})
        if ctx.epoch == 1:
            _stray(call(tick))
        ctx.log.info("ready")
        await asyncio.Future()


@observer()
async def passes_the_runner(ctx: Context, params: Late) -> None:
    """Once the file exists, the first copy sends every message, past its runner's own checks."""
    copy, context = ctx._copy, contextvars.copy_context()
    supervisor, who = copy.supervisor, (copy.id, copy.epoch)

    async def call():
        await _exists(params.when)
        context.run(ctx.log.warning, "from beyond")
        supervisor.send(wire.Told(*who, "error", "retrying", "from beyond"))
        supervisor.send(wire.Tried(*who, 7, 100.0, "from beyond"))
        supervisor.send(wire.Stuck(*who, "", "spoken from beyond"))
        answers = await asyncio.gather(
            supervisor.call(wire.Commit(next(supervisor.numbers), *who, {"by": b"0"}, [], None)),
            supervisor.call(wire.Acquire(next(supervisor.numbers), *who, "budget", 1)),
            supervisor.call(wire.Fetch(next(supervisor.numbers), *who)),
        )
        print(f"{ctx.name} was fenced {sum(type(each) is wire.Stale for each in answers)} times")

    with journaled(ctx):
        if ctx.epoch == 1:
            _stray(call())
        await asyncio.Future()

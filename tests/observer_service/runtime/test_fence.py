"""A call that waits through the end of its attempt is refused, and leaves the next one alone."""

import asyncio
import contextvars
import math
import uuid

import pytest

from everwatch import Fenced, RetryAfter, observer
from everwatch.common.model.events import Envelope
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.kinds import registry
from everwatch.observer_service.ipc import wire
from everwatch.observer_service.runtime.copy import Copy
from tests.harness import eventually

EVENTS = [(7, Envelope("id", "in", b"1", "source", 0))]


class Line:
    """One copy whose messages get no answer until the test gives it."""

    def __init__(self, **options):
        self.sent, self.contexts, self.fail = [], [], asyncio.Event()
        name = f"kind-{uuid.uuid4().hex}"

        @observer(name, retry={"initial": 0.001}, **options)
        async def body(ctx):
            self.contexts.append(ctx)
            await self.fail.wait()
            self.fail.clear()
            raise RetryAfter(0)

        self.supervisor, begin = (
            SupervisorClient(self.sent.append),
            wire.Begin(1, 1, "x", name, b"{}"),
        )
        self.copy = Copy(self.supervisor, registry[name], begin)
        contextvars.Context().run(self.copy.begin, begin)

    def of(self, kind):
        return [message for message in self.sent if isinstance(message, kind)]

    def answer(self):
        for call in self.of(wire.Call):
            answers = {
                wire.Acquire: wire.Permit(call.call, math.inf),
                wire.Fetch: wire.Fetched(call.call, EVENTS),
            }
            self.supervisor.answered(answers.get(type(call), wire.Done(call.call)))

    async def retry(self):
        self.fail.set()
        await eventually(lambda: len(self.contexts) == 2)

    async def stop(self):
        self.copy.cancel()
        await eventually(lambda: self.of(wire.Ended))


async def commit(ctx, line):
    await ctx.emit("a", 1)
    await ctx.commit({"late": 1})


async def emit(ctx, line):
    while True:
        await ctx.emit("a", "x" * 2**20)


async def acquire(ctx, line):
    await ctx.acquire("budget")


async def fetch(ctx, line):
    await anext(ctx.inbox())


async def ack(ctx, line):
    asyncio.get_running_loop().call_soon(line.answer)
    await anext(ctx.inbox())
    await ctx.emit("a", 1)
    await anext(ctx.inbox())


@pytest.mark.parametrize("end", [Line.retry, Line.stop])
@pytest.mark.parametrize("call", [commit, emit, acquire, fetch, ack])
async def test_a_waiting_call_is_fenced(call, end):
    line = Line()
    [ctx] = await eventually(lambda: line.contexts)
    late = asyncio.create_task(call(ctx, line))
    await eventually(lambda: line.of(wire.Emit if call is ack else wire.Call))
    await end(line)
    before = len(line.of(wire.Call))

    line.answer()

    with pytest.raises(Fenced):
        await asyncio.wait_for(late, 5)
    await line.stop()
    assert len(line.of(wire.Call)) == before


async def test_an_ended_attempt_does_not_hide_the_next_ones_stall():
    line = Line(stall_after=0.3)
    [ctx] = await eventually(lambda: line.contexts)
    waiting = asyncio.create_task(fetch(ctx, line))
    await line.retry()

    await eventually(lambda: ctx.beat() or len(line.contexts) > 2, 5)

    assert not line.supervisor.beats
    waiting.cancel()
    await line.stop()


async def test_events_are_sent_ahead_of_the_end():
    line = Line()
    [ctx] = await eventually(lambda: line.contexts)
    line.copy.cancel()
    # In the turn in which the attempt's task ends, and after it.
    await asyncio.create_task(ctx.emit("last", 1))
    await line.stop()
    assert [type(message) for message in line.sent[-2:]] == [wire.Emit, wire.Ended]

"""Emitters that share a runner share its buffer."""

import asyncio
import contextvars
from collections import Counter

import pytest
from pydantic import BaseModel

from everwatch import observer
from everwatch.observer_service.api.calls.supervisor_client import EMIT_BUFFER, SupervisorClient
from everwatch.observer_service.api.kinds import registry
from everwatch.observer_service.ipc.wire import Begin, Done, Emit
from everwatch.observer_service.runtime.copy import Copy


class Flood(BaseModel):
    size: int


@observer()
async def floods(ctx, params: Flood):
    while True:
        await ctx.emit("flood", "x" * params.size)


@observer()
async def trickles(ctx):
    for _ in range(50):
        await ctx.emit("trickle", 1)
    await asyncio.Future()


@pytest.mark.parametrize(("hogs", "size"), [(1, 1000), (40, 1000), (1, 2**22 - 2), (3, 2**22 - 2)])
async def test_a_flood_starves_nobody_and_stays_within_the_buffer(hogs, size):
    sent, copies, topics = [], [], Counter()
    host = SupervisorClient(sent.append)
    for id, kind in enumerate(["floods"] * hogs + ["trickles"]):
        spec = b'{"params": {"size": %d}}' % size if kind == "floods" else b"{}"
        begin = Begin(id, 1, f"o{id}", kind, spec, announced=True)
        copies.append(Copy(host, registry[kind], begin))
        contextvars.Context().run(copies[-1].begin, begin)

    # Each round, the broker confirms all that it has.
    for _ in range(hogs + 2 if size > 2**20 else 2):
        for _ in range(10):
            await asyncio.sleep(0)
        batches, sent[:] = [message for message in sent if isinstance(message, Emit)], []
        events = [event for batch in batches for event in batch.events]
        assert sum(len(event.body) for event in events) <= EMIT_BUFFER + size
        topics.update(event.topic for event in events)
        for batch in batches:
            host.answered(Done(batch.call))

    for copy in copies:
        copy.cancel()
    assert topics["trickle"] == 50

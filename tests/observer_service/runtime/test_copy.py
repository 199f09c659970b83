"""Attempts, stalls and what an attempt leaves behind."""

import asyncio
import contextvars
import socket
import uuid
from contextlib import asynccontextmanager

import aiohttp
import pytest
import uvloop
from pydantic import BaseModel

from everwatch import EverwatchError, Fatal, Fenced, RetryAfter, observer
from everwatch.common.model.events import Envelope
from everwatch.observer_service.api.calls.supervisor_client import SupervisorClient
from everwatch.observer_service.api.errors import Stalled
from everwatch.observer_service.api.kinds import registry
from everwatch.observer_service.ipc.wire import Begin, Done, Fetched
from everwatch.observer_service.runtime.copy import Copy
from everwatch.testing import Trial
from tests.harness import eventually


def kind(**options):
    return observer(f"kind-{uuid.uuid4().hex}", **options)


async def forever():
    await asyncio.Event().wait()


async def test_errors_and_returns_are_retried_and_a_move_costs_no_attempt():
    @kind(retry={"jitter": 0})
    async def flaky(ctx):
        await ctx.emit("attempt", ctx.attempt)
        if ctx.attempt == 1:
            raise OSError("refused")
        if ctx.attempt == 2:
            raise RetryAfter(600)
        if ctx.attempt == 3:
            raise asyncio.CancelledError
        if ctx.attempt > 4:
            await forever()

    async with Trial(flaky, expect=(OSError, asyncio.CancelledError), budget="api") as trial:
        await trial.until(lambda: len(trial.events) == 5)
        await trial.crash()
        await trial.until(lambda: len(trial.events) == 6)
    assert trial.data() == [1, 2, 3, 4, 5, 5]
    assert trial.delays == pytest.approx([1, 600, 4, 8])
    assert trial.acquired == [("api", 1)] * 6
    assert trial.logs[0] == "OSError: refused; attempt 2 in 1s"


async def test_fatal_in_a_group_gives_up_and_is_the_reason():
    @kind()
    async def doomed(ctx):
        raise ExceptionGroup("both", [OSError("reset"), Fatal("wrong password")])

    async with Trial(doomed, expect=Fatal) as trial:
        assert await trial.finished() == "failed"
    assert trial.reason.startswith("wrong password")
    assert len(trial.errors) == 1


async def test_a_stop_ends_a_back_off():
    @kind()
    async def waiting(ctx):
        raise RetryAfter(600)

    async with Trial(waiting, skip_backoff=False) as trial:
        await trial.until(lambda: trial.status == "retrying")
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_silence_is_a_stall_and_beats_are_not():
    beats = []

    @kind(stall_after=0.3)
    async def fading(ctx):
        for number in range(30):
            ctx.beat()
            beats.append(number)
            await asyncio.sleep(0.02)
        await forever()

    async with Trial(fading, skip_backoff=False) as trial:
        await trial.until(lambda: trial.status == "retrying")
    assert (len(beats), type(trial.errors[0])) == (30, Stalled)
    assert trial.reason.startswith("no data for 0.3s")


async def test_waiting_on_the_inbox_is_no_stall():
    @kind(stall_after=0.2)
    async def idle(ctx):
        count = 0
        async for event in ctx.inbox(idle=0.3):
            assert event is None
            if (count := count + 1) == 2:
                raise Fatal("done")

    async with Trial(idle, expect=Fatal) as trial:
        await trial.finished()
    assert [type(error) for error in trial.errors] == [Fatal]


async def test_a_healthy_run_resets_the_count():
    @kind(retry={"reset_after": 0.2, "jitter": 0})
    async def recovering(ctx):
        while ctx.attempt >= 3:
            await asyncio.sleep(0.01)

    async with Trial(recovering) as trial:
        await trial.until(lambda: len(trial.delays) >= 4)
    assert trial.delays[:4] == pytest.approx([1, 2, 1, 2])


async def test_a_run_that_only_stalls_is_not_healthy():
    @kind(retry={"reset_after": 0.01, "attempts": 3}, stall_after=0.1)
    async def silent(ctx):
        await forever()

    async with Trial(silent) as trial:
        assert await trial.finished() == "failed"


async def test_leftover_tasks_end_before_the_next_attempt_and_before_the_end():
    steps, tasks = [], []

    async def child(depth):
        try:
            if depth:
                tasks.append(asyncio.create_task(child(depth - 1)))
            await forever()
        finally:
            await asyncio.sleep(0.02)
            steps.append("gone")

    @kind()
    async def parent(ctx):
        steps.append("start")
        tasks.append(asyncio.create_task(child(1)))
        await asyncio.sleep(0.01)
        if ctx.attempt > 1:
            await forever()

    async with Trial(parent) as trial:
        await trial.until(lambda: len(tasks) == 4)
        await asyncio.sleep(0)
    assert steps == ["start", "gone", "gone"] * 2


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_an_abandoned_generator_finishes_its_cleanup(run):
    steps = []

    async def feed(depth):
        try:
            if depth:
                async for item in feed(depth - 1):
                    yield item
            yield 1
        finally:
            await asyncio.sleep(0.01)
            steps.append(f"closed {depth}")

    @kind()
    async def reader(ctx):
        steps.append("start")
        async for _ in feed(1):
            if ctx.attempt == 1:
                raise RetryAfter(0)
            await forever()

    async def main():
        async with Trial(reader) as trial:
            await trial.until(lambda: steps.count("start") == 2)
        assert steps == ["start", "closed 1", "closed 0"] * 2

    run(main())


async def test_an_ended_attempt_is_fenced():
    contexts = []

    @kind()
    async def leaky(ctx):
        contexts.append(ctx)

    async with Trial(leaky) as trial:
        await trial.until(lambda: len(contexts) > 1)
        with pytest.raises(Fenced):
            await contexts[0].commit({"late": 1})
    assert trial.state == {}


async def test_state_changes_only_by_a_whole_commit():
    @kind(finite=True)
    async def careful(ctx):
        ctx.state["list"].append(2)
        for changes, events in [
            ({"n": float("nan")}, []),
            ({"n": 1, "": 1}, []),
            ({"n": "x" * 15 * 2**20}, []),
            ({"n": 1}, [("a.*", 1)]),
            ({"n": 1}, [("a", {1})]),
        ]:
            with pytest.raises(ValueError):
                await ctx.commit(changes, events)
        await ctx.commit({"old": None, "new": 0})
        assert dict(ctx.state) == {"list": [1], "new": 0}

    async with Trial(careful, state={"list": [1], "old": 1}) as trial:
        assert await trial.finished() == "completed"
    assert (trial.state, trial.events) == ({"list": [1], "new": 0}, [])


async def test_an_inbox_event_is_acknowledged_by_asking_for_the_next():
    @kind()
    async def reader(ctx):
        async for event in ctx.inbox():
            await ctx.emit("x", event.data)
            if event.data == 2 and ctx.attempt < 8:
                raise RetryAfter(0)

    async with Trial(reader, subscribes=["in"]) as trial:
        for number in (1, 2, 3):
            trial.deliver("in", number)
        await trial.drained()
    assert (trial.data(), trial.parked, trial.inbox) == ([1, *[2] * 8, 3], [], [])


async def test_no_acknowledgement_runs_ahead_of_what_was_emitted():
    @kind()
    async def relay(ctx):
        async for event in ctx.inbox():
            await ctx.emit("out", event.data)

    sent = []
    host, begin = (
        SupervisorClient(sent.append),
        Begin(1, 1, "relay", "relay", b"{}", announced=True),
    )
    copy = Copy(host, next(k for k in registry.values() if k.function is relay), begin)
    contextvars.Context().run(copy.begin, begin)
    fetch = await eventually(lambda: sent and sent.pop())
    host.answered(Fetched(fetch.call, [(7, Envelope("id", "in", b"1", "source", 0))]))
    [emit] = await eventually(lambda: list(sent))
    host.answered(Done(emit.call))
    await eventually(lambda: len(sent) == 3)
    assert sent[1].ack == 7
    copy.cancel()


def test_only_the_annotation_of_the_parameters_is_resolved():
    async def typed(ctx: "NotImported", params: "Quiet"): ...  # noqa: F821

    observer("typed-lazily")(typed)
    assert registry["typed-lazily"].parameters.model is Quiet


class Quiet(BaseModel):
    pass


opened = []


@asynccontextmanager
async def pool():
    opened.append("open")
    if len(opened) == 1:
        raise OSError("not yet")
    keeper = asyncio.create_task(forever())
    yield keeper
    keeper.cancel()
    opened.append("closed")


async def test_a_shared_resource_is_made_once_and_outlives_an_attempt():
    @kind(finite=True)
    async def user(ctx):
        first, second = await asyncio.gather(ctx.shared(pool), ctx.shared(pool))
        assert first is second
        assert not first.done()
        assert not (await ctx.shared(asyncio.Lock)).locked()
        with pytest.raises(ValueError, match="module-level"):
            await ctx.shared(lambda: 1)
        if ctx.attempt < 4:
            raise RetryAfter(0)

    async with Trial(user, expect=OSError) as trial:
        assert await trial.finished() == "completed"
        assert opened == ["open", "open"]
    assert opened[2:] == ["closed"]


sessions = []


def the_sessions():
    return sessions


async def test_a_stop_does_not_cancel_a_neighbours_look_up():
    asked, answer = [], asyncio.Event()

    class Slow(aiohttp.abc.AbstractResolver):
        async def resolve(self, host, port=0, family=socket.AF_INET):
            asked.append(host)
            await answer.wait()
            raise OSError("no such host")

        async def close(self):
            pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(resolver=Slow())) as session:
        sessions[:] = [session]

        @kind()
        async def fetcher(ctx):
            await (await ctx.shared(the_sessions))[0].get("http://localhost/")

        first, second = Trial(fetcher), Trial(fetcher, expect=aiohttp.ClientError)
        async with first:
            await first.until(lambda: asked)
            await second.__aenter__()
            await second.until(lambda: second.status == "processing")
        answer.set()
        await second.until(lambda: second.errors)
        await second.__aexit__(None, None, None)
    assert isinstance(second.errors[0], aiohttp.ClientConnectorError)


async def test_a_task_in_an_empty_context_belongs_to_no_observer():
    tasks = []

    @kind(finite=True)
    async def starter(ctx):
        tasks.append(asyncio.create_task(forever(), context=contextvars.Context()))

    async with Trial(starter) as trial:
        await trial.finished()
    assert tasks[0].cancel()


async def test_emit_waits_for_a_slow_sink():
    sent = []
    host = SupervisorClient(sent.append)
    while not host.full("source"):
        host.emit(Envelope("id", "topic", bytes(1000), "source", 0))
    room = asyncio.create_task(host.room("source"))
    await asyncio.sleep(0)
    assert not room.done()
    host.answered(Done(sent[0].call))
    await room
    assert not host.full("source")


def test_mistakes_in_a_kind_are_named():
    class Params(BaseModel):
        pass

    async def generator(ctx):
        yield

    async def untyped(ctx, params): ...

    async def one(ctx, params: Params): ...

    async def two(ctx): ...

    for function, hint in ((generator, "yield"), (untyped, "Model")):
        with pytest.raises(EverwatchError, match=hint):
            kind()(function)
    with pytest.raises(EverwatchError, match="parentheses"):
        observer(one)
    observer("defined-twice")(one)
    with pytest.raises(EverwatchError, match="defined twice"):
        observer("defined-twice")(two)

"""`everwatch.testing`, as an author uses it."""

import asyncio

import pytest
from pydantic import BaseModel

from everwatch import EverwatchError, observer
from everwatch.testing import Trial, connect


@observer("trial-adder", subscribes=["add"])
async def adder(ctx):
    async for event in ctx.inbox():
        total = ctx.state.get("total", 0) + event.data
        await ctx.commit({"total": total}, [("total", total)], ack=event)


@observer("trial-doubler", subscribes=["double"])
async def doubler(ctx):
    async for event in ctx.inbox():
        await ctx.emit("add", event.data * 2)


class Greeting(BaseModel):
    word: str = "hello"


@observer("trial-greeter", finite=True)
async def greeter(ctx, params: Greeting):
    ctx.log.info("saying %s", params.word)
    await ctx.emit("said", params.word[::-1])


async def test_state_goes_in_and_comes_out():
    async with Trial(adder, state={"total": 1}) as trial:
        trial.deliver("add", 2)
        await trial.drained()
        assert (trial.state, trial.status) == ({"total": 3}, "processing")
        assert [(e.topic, e.data, e.source) for e in trial.committed] == [("total", 3, "trial")]
        assert trial.emitted == trial.inbox == []


async def test_params_secrets_and_logs():
    async with Trial("trial-greeter", {"word": "${secret:w}"}, secrets={"w": "sesame"}) as trial:
        assert await trial.finished() == "completed"
    assert trial.data() == ["emases"]
    assert trial.logs == ["saying ***"]


async def test_an_id_is_taken_once():
    async with Trial(adder) as trial:
        for _ in range(2):
            trial.deliver("add", 2, id="same")
            await trial.drained()
        assert trial.state == {"total": 2}


async def test_an_event_that_keeps_failing_is_parked_and_blocks_nothing():
    async with Trial(adder, expect=TypeError) as trial:
        for data in (1, "two", 3):
            trial.deliver("add", data)
        await trial.drained()
        assert trial.state == {"total": 4}
        assert [event.data for event in trial.parked] == ["two"]
        assert len(trial.errors) == 5


@pytest.mark.parametrize("trap", [Trial.crash_before_commit, Trial.crash_after_commit])
async def test_a_new_epoch_resumes_after_a_crash_at_a_commit(trap):
    async with Trial(adder) as trial:
        trap(trial, skip=1)
        for number in (1, 2, 3):
            trial.deliver("add", number)
        await trial.drained()
        assert (trial.epoch, trial.data("total"), trial.errors) == (2, [1, 3, 6], [])


@pytest.mark.parametrize(
    ("trap", "seen"), [(Trial.crash_before_commit, None), (Trial.crash_after_commit, 1)]
)
async def test_a_crashed_commit_never_returns_and_its_cleanup_stores_nothing(trap, seen):
    returned = []

    @observer("trial-committer", finite=True)
    async def committer(ctx):
        if ctx.epoch == 2:
            return await ctx.emit("seen", ctx.state.get("n"))
        try:
            await ctx.commit({"n": 1})
            returned.append(True)
        finally:
            await ctx.emit("late", 1)
            await ctx.commit({"late": 1})

    async with Trial(committer) as trial:
        trap(trial)
        await trial.finished()
    assert (trial.data(), returned) == ([seen], [])
    assert "late" not in trial.state


async def test_a_crash_while_idle():
    async with Trial(adder) as trial:
        await trial.drained()
        await trial.crash()
        trial.deliver("add", 5)
        await trial.drained()
        assert (trial.epoch, trial.state) == (2, {"total": 5})


async def test_an_unexpected_exception_fails_the_test():
    with pytest.raises(AssertionError, match="raised TypeError"):
        async with Trial(adder) as trial:
            trial.deliver("add", "two")
            await trial.drained()


async def test_connected_trials_feed_each_other_and_leave_the_loop_as_it_was():
    async with Trial(adder) as sums, Trial(doubler) as doubles:
        connect(sums, doubles)
        doubles.deliver("double", 4)
        await doubles.drained()
        assert sums.state == {"total": 8}
    assert asyncio.get_running_loop().get_task_factory() is None
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_mistakes_are_named():
    with pytest.raises(EverwatchError, match="did you mean 'word'"):
        Trial(greeter, {"wort": "x"})
    with pytest.raises(EverwatchError, match="did you mean 'trial-adder'"):
        Trial("trial-addder")
    async with Trial(adder) as trial:
        with pytest.raises(EverwatchError, match="does not subscribe"):
            trial.deliver("subtract", 1)
        with pytest.raises(AssertionError, match="trial is processing"):
            await trial.until(lambda: trial.events, timeout=0.05)

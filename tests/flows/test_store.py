"""Flows in an observer, on the real context."""

import asyncio
import random
import time
from collections import Counter

import pytest
from pydantic import BaseModel

from everwatch import Fatal, observer
from everwatch.flows import TIMEOUT, Flows, Machine, On
from everwatch.flows.store import MAX_REFUSALS
from everwatch.observer_service.api.calls.state import State
from everwatch.testing import Trial


class Times(BaseModel):
    wait: float = 3600
    keep: float = 3600


def door(wait=3600, keep=3600):
    transitions = [
        On("open", "new", "open"),
        On("knock", "open", "open"),
        On("shut", "open", "shut"),
        On(TIMEOUT, "open", "forgotten"),
    ]
    final = ("shut", "forgotten")
    return Machine("door", transitions, final=final, deadlines={"open": wait}, keep=keep)


def announce(change, flow):
    change.publish(f"door.{flow.state}", flow.id)


@observer("flows_doors", subscribes=["open", "knock", "shut"])
async def doors(ctx, times: Times):
    async with Flows.open(ctx, door(times.wait, times.keep), announce) as flows:
        async for event in ctx.inbox():
            async with flows.change(ack=event) as change:
                change.send(event.data, event.topic, event_id=event.id)


SCRIPTS = []


@observer("flows_script", finite=True, retry={"attempts": 1})
async def scripted(ctx):
    await SCRIPTS.pop()(ctx)


async def play(script, **options):
    SCRIPTS.append(script)
    async with Trial(scripted, **options) as trial:
        await trial.finished()
    return trial


async def send(flows, *arguments, **options):
    async with flows.change() as change:
        return change.send(*arguments, **options)


async def test_a_refusal_is_recorded_and_changes_nothing_else():
    async def script(ctx):
        async with Flows.open(ctx, door(), announce) as flows:
            first = await send(flows, "a", "open", {"by": ("me",)}, event_id="1")
            flow = await send(flows, "a", "knock", event_id="2", turn=first.turn)
            assert not await send(flows, "a", "knock", {"by": "x"}, event_id="2")
            assert not await send(flows, "a", "open", event_id="3")
            assert not await send(flows, "a", "shut", event_id="4", turn=first.turn)
            assert not await send(flows, "b", "shut", event_id="5")
            [kept] = flows
            reasons = [(each.id, each.reason) for each in (*kept.refused, *flows.strays)]
            assert dict(reasons) == {
                "2": "repeated",
                "3": "out of turn",
                "4": "stale",
                "5": "no such flow",
            }
            assert (kept.log, kept.due, kept.turn) == (flow.log, flow.due, flow.turn)
            assert kept.data == flow.data == {"by": ["me"]}

    assert (await play(script)).data() == ["a", "a"]


async def test_logs_and_refusals_are_bounded():
    async def script(ctx):
        async with Flows.open(ctx, door()) as flows:
            await send(flows, "a", "open")
            for n in range(150):
                await send(flows, "a", "knock")
                await send(flows, "a", "open", event_id=str(n))
                await send(flows, f"stray-{n}", "x" * 5000)
            flow = flows.get("a")
            assert (len(flow.log), flow.accepted) == (100, 151)
            assert [each.id for each in flow.refused] == [*map(str, range(130, 150))]
            assert [len(each.event) for each in flows.strays] == [300] * MAX_REFUSALS

    assert set((await play(script)).state) == {"flow/door", "flow/door/a"}


async def test_a_step_reads_and_writes_only_its_own_flow(monkeypatch):
    read, get = [], State.__getitem__

    async def script(ctx):
        async with Flows.open(ctx, door()) as flows:
            async with flows.change() as change:
                for n in range(2000):
                    change.send(str(n), "open")
            with monkeypatch.context() as patch:
                patch.setattr(State, "__iter__", None)
                patch.setattr(State, "__getitem__", lambda s, key: read.append(key) or get(s, key))
                patch.setattr(State, "_apply", lambda _, changes: read.extend(changes))
                await send(flows, "7", "knock")

    await play(script)
    assert read == ["flow/door/7"] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("", "open"), "a flow's id"),
        ((7, "open"), "a flow's id"),
        (("x" * 301, "open"), "a flow's id"),
        (("b", "open", [1]), "must be a JSON object"),
        (("b", "open", {"n": float("nan")}), "is not JSON"),
    ],
)
async def test_a_change_that_raises_stores_nothing(arguments, message):
    async def script(ctx):
        async with Flows.open(ctx, door(), announce) as flows:
            with pytest.raises(ValueError, match=message):
                async with flows.change() as change:
                    change.set("key", 1)
                    change.then(pytest.fail)
                    change.send("a", "open")
                    change.send(*arguments)
            assert await send(flows, "c", "open")

    trial = await play(script)
    assert (list(trial.state), trial.data()) == (["flow/door/c"], ["c"])


async def test_a_change_cannot_be_nested_or_used_late():
    async def script(ctx):
        async with Flows.open(ctx, door()) as flows:
            async with flows.change() as change:
                with pytest.raises(RuntimeError, match="already open"):
                    await send(flows, "a", "open")
            with pytest.raises(RuntimeError, match="has ended"):
                change.send("a", "open")

    assert (await play(script)).state == {}


async def test_tasks_take_turns_and_see_the_commit_of_a_cancelled_one():
    async def script(ctx):
        async with Flows.open(ctx, door()) as flows:
            opening = asyncio.create_task(send(flows, "a", "open"))
            await asyncio.sleep(0)
            opening.cancel()
            assert all(await asyncio.gather(*(send(flows, "a", "knock") for _ in range(20))))
            assert opening.cancelled()

    assert (await play(script)).state["flow/door/a"]["accepted"] == 21


@pytest.mark.parametrize("in_timer", [False, True])
async def test_an_exception_leaves_the_block_as_itself(in_timer):
    def react(change, flow):
        if (flow.state == "forgotten") == in_timer:
            raise Fatal("no")

    async def script(ctx):
        async with Flows.open(ctx, door(wait=0.01), react) as flows:
            await send(flows, "a", "open")
            await asyncio.Event().wait()

    trial = await play(script, expect=Fatal)
    assert [type(error) for error in trial.errors] == [Fatal]


async def test_a_deadline_that_has_passed_comes_before_the_event():
    async def script(ctx):
        now = time.time()
        async with Flows.open(ctx, door(wait=60, keep=600), announce, clock=lambda: now) as flows:
            old = await send(flows, "a", "open")
            now += 61
            assert (await send(flows, "a", "shut")).state == "forgotten"
            now += 599
            assert not await send(flows, "a", "open")
            now += 2
            new = await send(flows, "a", "open")
            assert (new.accepted, new.refused) == (1, ())
            assert new.turn != old.turn

    topics = [event.topic for event in (await play(script)).events]
    assert topics == ["door.open", "door.forgotten", "door.open"]


@pytest.mark.parametrize("crash", [("after", 0), ("before", 1), ("after", 1), ("before", 2)])
async def test_a_deadline_fires_once_across_a_crash_and_the_flow_then_expires(crash):
    async with Trial(doors, {"wait": 0.3, "keep": 0.1}) as trial:
        getattr(trial, f"crash_{crash[0]}_commit")(crash[1])
        due = time.time() + 0.3
        trial.deliver("open", "a")
        await trial.until(lambda: trial.events and not trial.state)
        assert trial.epoch == 2
    assert [event.topic for event in trial.events] == ["door.open", "door.forgotten"]
    assert trial.events[1].time.timestamp() >= due


async def test_deadlines_that_passed_while_it_was_away_all_fire():
    async def script(ctx):
        async with Flows.open(ctx, door(), clock=lambda: 0) as flows, flows.change() as change:
            for n in range(250):
                change.send(str(n), "open")
            change.send("0", "shut")

    async with Trial(doors, state=(await play(script)).state) as trial:
        await trial.until(lambda: len(trial.events) == 249)
    assert sorted(map(int, trial.data("door.forgotten"))) == list(range(1, 250))
    assert "flow/door/0" not in trial.state


async def test_a_deadline_that_the_machine_no_longer_has_is_dropped():
    async def before(ctx):
        async with Flows.open(ctx, door(), clock=lambda: 0) as flows:
            await send(flows, "a", "open")

    async def after(ctx):
        edited = Machine("door", [On("open", "new", "open"), On("shut", "open", "x")], final="x")
        async with Flows.open(ctx, edited) as flows:
            while flows.get("a").due:
                await asyncio.sleep(0.001)
            assert await send(flows, "a", "shut")

    assert (await play(after, state=(await play(before)).state)).status == "completed"


@pytest.mark.parametrize("seed", range(10))
async def test_each_event_takes_effect_once_through_crashes(seed):
    rng, states, expected = random.Random(seed), {}, Counter()
    moves = {(None, "open"): "open", ("open", "knock"): "open", ("open", "shut"): "shut"}
    async with Trial(doors) as trial:
        for _ in range(8):
            rng.choice([trial.crash_before_commit, trial.crash_after_commit])(rng.randrange(10))
            for _ in range(15):
                id, event = rng.choice("abcdefghij"), rng.choice(["open", "shut", *["knock"] * 4])
                trial.deliver(event, id)
                if state := moves.get((states.get(id), event)):
                    states[id] = state
                    expected[id] += 1
            await trial.until(lambda: not trial.inbox)
        await trial.drained()
        assert trial.epoch == 9
    assert Counter(trial.data()) == expected
    assert {id: trial.state[f"flow/door/{id}"]["state"] for id in states} == states

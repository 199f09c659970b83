import asyncio

import pytest

from everwatch.cli.client.client import Unfinished
from tests.harness import eventually
from tests.manager.support import names, refused, statuses, tickers

QUICK = {"batch": 2, "healthy_for": 0.3}
GROUP = {"labels": {"file": "f"}}


def bomb(fault="fatal", **params):
    return {"name": "bomb", "kind": "faulty", "params": {"fault": fault, **params}}


async def start(fleet, entries):
    await fleet.client.apply(entries)
    await fleet.client.wait(*names(entries))
    return await fleet.client.export()


async def applied(fleet, id, steps):
    async def reached():
        return (await fleet.client.rollout(id)).applied >= steps

    await eventually(reached)


async def rolled_back(fleet, id, why):
    with pytest.raises(Unfinished, match=f"rolled back: .*{why}"):
        await fleet.client.wait_rollout(id, timeout=60)
    await fleet.client.wait(selector="!none")
    return await fleet.client.rollout(id)


async def test_a_good_rollout_goes_batch_by_batch_and_prunes_last(api):
    await start(api, tickers(5, **GROUP))
    new = tickers(4, note="new", **GROUP)
    begun = await api.client.apply(new, prune="file", max_prune=1, rollback=QUICK)
    done = await api.client.wait_rollout(begun.rollout, timeout=60)

    assert (done.total, done.applied) == (5, 5)
    assert (await api.client.diff(new, prune="file")).changes == []
    last = {run.name: run for run in api.journal.starts()}
    assert last["t2"].start > last["t1"].start
    assert last["t4"].end > last["t3"].start


async def test_a_bad_rollout_is_undone_though_its_manager_dies_half_way(api):
    budgets = {"b": {"rate": "1/s"}}
    await api.client.apply(budgets=budgets)
    before = await start(api, tickers(8))
    new = [*tickers(8, note="new"), *tickers(1, "added"), bomb()]
    new[0] = tickers(1, **GROUP)[0]
    id = (await api.client.apply(new, budgets={"b": {"rate": "9/s"}}, rollback=QUICK)).rollout
    await applied(api, id, 4)
    await api.nodes[0].kill()
    assert (await api.sql("SELECT status FROM rollouts"))[0][0] == "running"

    await asyncio.gather(api.manager(), api.manager())
    rollout = await rolled_back(api, id, "bomb is failed")
    assert (rollout.applied, rollout.compensated, rollout.skipped) == (10, 10, 0)
    assert await api.client.export() == before
    assert {*api.journal.running()} == {*names(tickers(8))}
    assert not api.journal.overlaps()


async def test_a_rollout_never_undoes_a_later_order(api, tmp_path):
    await start(api, tickers(4))
    fuse = tmp_path / "fuse"
    new = [*tickers(4, note="new"), bomb(when=str(fuse))]
    id = (await api.client.apply(new, rollback={"batch": 5, "healthy_for": "1h"})).rollout
    await applied(api, id, 5)
    await refused(api.client.apply(tickers(1), rollback=True), 409, f"rollout {id}")
    await api.client.apply(new[:1])
    await api.client.pause("t1")
    await api.client.stop("t2")
    fuse.touch()

    assert (await rolled_back(api, id, "bomb")).skipped == 3
    notes = {each.name: (each.status, each.params["note"]) for each in await api.client.list()}
    assert notes == {"t0": ("processing", "new"), "t1": ("paused", "new"), "t3": ("processing", "")}


async def test_a_crash_loop_fails_its_batch(api):
    crashing = bomb("raise") | {"retry": {"initial": 0.05}}
    id = (await api.client.apply([crashing], rollback=True)).rollout
    await rolled_back(api, id, "bomb")
    assert await statuses(api) == {}


async def test_an_earlier_batch_that_fails_later_undoes_all_to_what_it_was(api, tmp_path):
    client, fuse = api.client, tmp_path / "fuse"
    old = [{"name": name, "kind": "once", **GROUP} for name in ("changed", "done", "held")]
    await client.apply([*old, bomb() | {"name": "broken"} | GROUP])
    ended = dict.fromkeys(names(old), "completed") | {"broken": "failed"}

    async def all_ended():
        return await statuses(api) == ended

    await eventually(all_ended)
    await client.pause("held")
    reasons = {each.name: each.reason for each in await client.list()}
    # Its prune keeps the last batch open.
    await start(api, [{"name": "slow", "kind": "ticker", "params": {"cleanup": 2}, **GROUP}])
    new = [bomb(when=str(fuse)), old[0] | {"params": {"every": 3600}}]
    options = {"batch": 4, "healthy_for": 0}
    id = (await client.apply(new, prune="file", max_prune=4, rollback=options)).rollout
    await applied(api, id, 6)
    fuse.touch()

    with pytest.raises(Unfinished, match="rolled back: bomb is failed"):
        await client.wait_rollout(id, timeout=60)
    await client.wait("bomb", "changed", "slow")
    assert await statuses(api) == ended | {"held": "paused", "slow": "processing"}
    assert reasons.items() < {each.name: each.reason for each in await client.list()}.items()
    await client.resume("held")
    assert (await client.show("held")).status == "completed"
    assert [len(api.journal.starts(name)) for name in ("done", "held", "broken")] == [1, 1, 1]


async def test_a_compensation_that_fails_is_shown_and_retried(api):
    slow = {"name": "slow", "kind": "ticker", "params": {"cleanup": 3}, **GROUP}
    before = await start(api, [slow, {"name": "kept", "kind": "counter", **GROUP}])
    await api.client.pause("kept")
    await api.client.wait("kept")
    state = await api.client.edit_state("kept", {"mark": 1})
    options = {"batch": 2, "healthy_for": 0, "timeout": 0.5}
    id = (await api.client.apply(prune="file", max_prune=2, rollback=options)).rollout

    async def shown():
        return "'slow' yet: still being stopped" in ((await api.client.rollout(id)).error or "")

    await eventually(shown)
    assert (await rolled_back(api, id, "timed out")).error is None
    assert await api.client.export() == before
    assert await statuses(api) == {"slow": "processing", "kept": "paused"}
    assert await api.client.state("kept") == state


@pytest.mark.parametrize("order", ["prune", "stop"])
async def test_a_later_order_by_selector_ends_the_creates_of_a_rollout(api, order):
    old = tickers(1, **GROUP)
    await start(api, old)
    new = [*tickers(1, note="new", **GROUP), *tickers(2, "added", **GROUP)]
    id = (await api.client.apply(new, rollback={"batch": 1, "healthy_for": "1h"})).rollout
    await applied(api, id, 1)
    client = api.client
    await (client.apply(old, prune="file") if order == "prune" else client.stop(selector="file"))

    async def overruled():
        rollout = await api.client.rollout(id)
        return (rollout.status, rollout.skipped) == ("done", 3)

    await eventually(overruled)
    assert {*await statuses(api)} <= {"t0"}


async def test_a_rollback_keeps_later_stops_and_rates_and_gives_the_inbox_back(api):
    await api.client.apply(budgets={"b": {"rate": "1/s"}})
    slow = {"name": "slow", "kind": "ticker", "params": {"cleanup": 3}, **GROUP}
    await start(api, [slow, *tickers(2, subscribes=["news"], **GROUP)])
    await api.client.publish("news", {"url": "https://u:hunter2@h/"})
    budgets, options = {"b": {"rate": "9/s"}}, {"batch": 3, "healthy_for": 0, "timeout": 1}
    begun = await api.client.apply(budgets=budgets, prune="file", max_prune=3, rollback=options)
    await applied(api, begun.rollout, 3)
    await api.client.stop("t0")
    await api.client.apply(budgets=budgets)

    assert (await rolled_back(api, begun.rollout, "timed out")).skipped == 1
    assert await statuses(api) == {"slow": "processing", "t1": "processing"}
    assert [tuple(row) for row in await api.sql("SELECT rate FROM budgets")] == [("9/s",)]
    assert [item.data for item in await api.client.inbox("t1")] == [{"url": "https://u:***@h/"}]


async def test_defaults_that_would_fill_the_memory_are_refused(api):
    entries = [{"name": f"t{n}"} for n in range(5000)]
    defaults = {"kind": "ticker", "params": {"note": "x" * 200_000}}
    await refused(api.client.apply(entries, defaults=defaults, rollback=True), 413, "defaults")

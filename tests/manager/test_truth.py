"""The API calls nothing healthy, alive or covered that is not."""

import asyncio

import pytest

from everwatch.cli.client.client import Unfinished
from tests.harness import eventually, throughout
from tests.manager.support import refused, tickers

MOODY = ["tests.manager.health_kinds"]


async def listed(fleet, **filters):
    return [one.name for one in await fleet.client.list(**filters)]


async def metrics(fleet):
    return (await (await fleet.http.get("/metrics")).text()).splitlines()


async def showing(fleet, name, **fields):
    async def shows():
        one = await fleet.client.show(name)
        assert {field: getattr(one, field) for field in fields} == fields
        return one

    return await eventually(shows)


async def test_a_server_that_never_answers_is_a_gap_and_then_a_failure(api, mute):
    address, answering = mute
    poll = {"url": f"http://{address}/page", "timeout": 0.6, "every": 0.2}
    retry = {"reset_after": 0.2}
    await api.client.create("page", "http", poll, retry=retry)
    await api.client.create("feed", "websocket", {"url": f"ws://{address}/feed"}, retry=retry)
    await api.client.create("fine", "ticker", {"every": 3600})
    await showing(api, "page", failing=True)

    async def still_failing():
        return await listed(api, failing=True) == ["page"]

    # Each attempt outlasts `reset_after`, and yet the count grows.
    await throughout(still_failing, 2)
    await showing(api, "feed", status="created", reason="connecting")
    page = await api.client.show("page")
    assert page.attempt >= 3
    assert page.error_at > page.created_at
    assert all(line.failing for line in (await api.client.history("page"))[3:])
    assert (await api.client.overview()).failing == 1
    assert (await api.client.matching(failing=True)).total == 1
    assert 'everwatch_observers_failing{pool="default"} 1.0' in await metrics(api)
    for name in ("page", "feed"):
        with pytest.raises(Unfinished, match="1 of 1 not ready"):
            await api.client.wait(name, timeout=0.3)

    answering.set()
    await api.client.wait("page", "feed")
    assert await listed(api, failing=True) == []
    assert "recovered" in [line.event for line in await api.client.history("page")]
    await showing(api, "page", attempt=0, reason="running")


async def test_a_wait_outlasts_a_first_connection_that_fails_within_seconds(api, mute):
    address, answering = mute
    create = f"create page -k http -p url=http://{address}/page -p timeout=2 --timeout 1.5".split()
    waited = await api.cli(*create)
    assert (waited.returncode, "1 of 1 not ready" in waited.stderr) == (1, True), waited.stderr
    answering.set()
    await showing(api, "page", status="processing", reason="running")


async def test_its_own_report_holds_through_a_move_and_fails_a_rollout(fleet):
    _, first = await asyncio.gather(fleet.manager(), fleet.service("a", imports=MOODY))
    revoked = fleet.folder / "revoked"
    entry = {"name": "bot", "kind": "moody", "params": {"unwell_while": str(revoked)}}
    await fleet.client.apply([entry, entry | {"name": "pair", "standby": True}])
    await showing(fleet, "bot", reason="polling", failing=False)
    revoked.touch()
    await showing(fleet, "bot", status="processing", reason="the token is revoked", failing=True)
    await showing(fleet, "pair", failing=True)
    assert (await fleet.client.overview()).failing == 2
    printed = (await fleet.cli("list", "--failing")).stdout.splitlines()[1:]
    assert [("processing, failing" in line) for line in printed] == [True, True]

    await fleet.service("b", imports=MOODY)
    await first.kill()
    await showing(fleet, "bot", service="b", reason="the token is revoked")
    history = await fleet.client.history("bot")
    since = [line.event for line in history].index("failing")
    assert all(line.failing for line in history[since:])
    await fleet.service("a")
    [incident] = (await fleet.client.overview()).incidents
    assert (incident.what, incident.service) == ("service_died", "a")
    assert incident.at <= incident.ended_at

    terms = {"timeout": 1, "healthy_for": 0.5}
    bad = (await fleet.client.apply([entry | {"name": "new"}], rollback=terms)).rollout
    good = (await fleet.client.apply(tickers(1), rollback={"healthy_for": 0})).rollout
    with pytest.raises(Unfinished, match="the token is revoked"):
        await fleet.client.wait_rollout(bad)
    await fleet.client.wait_rollout(good)
    recent = await fleet.client.rollouts(recent=True)
    assert [each.ended_at for each in recent] == sorted((r.ended_at for r in recent), reverse=True)
    assert {r.id: [one.name for one in r.at_fault] for r in recent} == {bad: ["new"], good: []}

    revoked.unlink()
    await showing(fleet, "bot", reason="polling", failing=False)


async def test_without_the_broker_a_killed_service_is_in_doubt(fleet):
    manager, a = await asyncio.gather(fleet.manager(proxied=True), fleet.service("a"))
    await fleet.client.apply(tickers(2))
    await fleet.client.wait("t0", "t1")
    b = await fleet.service("b", proxied=True)
    assert (await fleet.client.overview()).pools[0].survives_loss

    # Not `a`: once it had written that it has no witness there, it could be buried at once.
    for node in (manager, b):
        node.broker.cut()

    async def troubled():
        return (await fleet.client.servers()).troubles

    [trouble] = await eventually(troubled)
    assert (trouble.server, trouble.state) == ("broker", "away")
    [pool] = (await fleet.client.overview()).pools
    assert (pool.survives_loss, "without RabbitMQ" in pool.uncovered) == (False, True)
    assert await listed(fleet, in_doubt=True) == []

    await a.kill()
    await showing(fleet, "t0", in_doubt=True)
    assert [one.status for one in await fleet.client.services()] == ["in_doubt", "alive"]
    assert await listed(fleet, in_doubt=True) == ["t0", "t1"]
    assert (await fleet.client.progress("t0", "t1")).pending == 2
    assert {
        'everwatch_observers_in_doubt{pool="default"} 2.0',
        'everwatch_broker_trouble{state="away"} 1.0',
    } <= set(await metrics(fleet))
    assert "RabbitMQ is unreachable. On hold: starts" in (await fleet.cli("services")).stdout

    for node in (manager, b):
        node.broker.heal()
    await showing(fleet, "t0", service="b", in_doubt=False)

    async def calm():
        return not await troubled()

    await eventually(calm)
    overview = await fleet.client.overview()
    assert [each.what for each in overview.incidents] == ["service_died", "broker_away"]

    manager.database.cut()
    assert [trouble.server for trouble in await eventually(troubled)] == ["postgres"]


async def test_an_idle_manager_learns_of_an_alarm(private_fleet):
    fleet = private_fleet
    await fleet.manager()
    for alarm, states in ((True, ["alarm"]), (False, [])):
        await fleet.broker.memory_alarm(alarm)

        async def seen(states=states):
            return [each.state for each in (await fleet.client.servers()).troubles] == states

        await eventually(seen)


async def test_cover_counts_kinds_and_limits(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=MOODY))
    await fleet.client.create("bot", "moody", {"unwell_while": "none"})
    await fleet.client.apply(tickers(2, isolation="process"))
    await fleet.client.wait("bot", "t0", "t1")
    await fleet.service("b", isolated_capacity=1)

    async def strands(number, why):
        async def so():
            a = (await fleet.client.services())[0]
            assert (a.stranded, why in (a.uncovered or "")) == (number, True)
            return (await fleet.client.overview()).pools[0].survives_loss == (number == 0)

        await eventually(so)

    await strands(2, "kind moody")
    await fleet.client.pause("bot")
    await strands(1, "isolated_capacity")
    await fleet.client.stop("t1")
    await strands(0, "")
    await fleet.client.create("g", "ticker", items=["x", "y"], per_observer=1, max_per_service=1)
    await strands(1, "max_per_service")
    await fleet.client.stop("g", "t0")
    await fleet.client.resume("bot")
    await strands(1, "kind moody")
    said = (await fleet.cli("drain", "a")).stdout
    assert "1 of its observers have nowhere to go: no other service has the code" in said


async def test_an_edit_keeps_the_state_and_undoes_nobody_elses(api):
    params = {"every": 3600, "note": "http://me:hunter2-secret@host/"}
    await api.client.create("c", "counter", params)
    await eventually(lambda: api.client.state("c"))
    mine, theirs = await api.client.entry("c"), await api.client.entry("c")
    assert "hunter2" not in mine.model_dump_json()
    await api.client.pause("c")
    theirs.entry["params"]["every"] = 1800
    applied = await api.client.edit(theirs)
    assert (applied.updated, applied.paused) == (["c"], ["c"])
    assert await api.client.state("c") == {"count": 1}
    for dry_run in (True, False):
        await refused(api.client.edit(mine, dry_run=dry_run), 409, "meanwhile")

    mine = await api.client.entry("c")
    await api.client.stop("c")
    await refused(api.client.edit(mine), 409, "meanwhile")
    await api.client.create("c", "counter", params | {"every": 1800})
    await refused(api.client.edit(mine), 409, "meanwhile")
    await refused(api.client.entry(f"@{mine.id}"), 409, "stopped")


async def test_an_order_goes_to_what_was_chosen_and_says_what_it_did(api):
    await api.client.apply(
        tickers(3, labels={"site": "a,b"}) + tickers(1, "u", labels={"site": "a"})
    )
    chosen = await api.client.matching('site="a,b",!old', ids=True)
    assert (chosen.total, chosen.names) == (3, ["t0", "t1", "t2"])
    await api.client.stop("t0")
    await api.client.pause("t1")
    await api.client.wait("t0", "t1")
    await refused(api.client.replay("t0"), 409, "stopped")
    assert (await api.client.replay("t1")).idle == "paused"
    heir = await api.client.create("t0", "ticker", {"every": 3600})

    ordered = await api.client.order("restart", ids=chosen.ids)
    assert (ordered.changed, ordered.paused, ordered.stopped) == (2, 1, 1)
    assert (await api.cli("restart", "t1", "--wait")).stdout.startswith("t1 is still paused")
    assert (await api.client.order("stop", ids=chosen.ids)).names == ["t1", "t2"]
    await api.http.delete(f"/v1/observers/@{chosen.ids[0]}")
    await showing(api, "t0", id=heir.id, status="processing")
    assert (await api.client.show(f"@{chosen.ids[0]}")).status == "deleted"
    assert (await api.client.history(f"@{chosen.ids[0]}"))[-1].status == "deleted"
    await refused(api.client.order("stop", ids=[heir.id, 10**9]), 404, "id")
    assert not (await api.client.show("t0")).reason.startswith("stop")

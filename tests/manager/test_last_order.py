"""Orders to observers that have ended, and to names that are still stopping."""

import asyncio

import asyncpg
import pytest

from tests.harness import eventually
from tests.manager.support import refused, statuses

ENDED = [
    {"name": "job", "kind": "once"},
    {"name": "bomb", "kind": "faulty", "params": {"fault": "fatal"}},
]


def slow(name, gate):
    return {"name": name, "kind": "lingerer", "params": {"until": str(gate)}}


@pytest.fixture
async def api(fleet):
    service = fleet.service("a", imports=["tests.manager.kinds"], stop_grace=60)
    await asyncio.gather(fleet.manager(), service)
    return fleet


async def shows(fleet, **expected):
    async def shown():
        assert await statuses(fleet) == expected
        return True

    await eventually(shown)


async def test_a_pause_and_a_resume_do_not_rerun_what_has_ended(api):
    client = api.client
    await client.apply(ENDED)
    await shows(api, job="completed", bomb="failed")
    reason = (await client.show("bomb")).reason
    await client.pause("job", "bomb")
    assert await statuses(api) == {"job": "paused", "bomb": "paused"}
    await client.resume("job", "bomb")
    assert await statuses(api) == {"job": "completed", "bomb": "failed"}
    assert (await client.show("bomb")).reason == reason

    for verb in ("pause", "restart", "resume"):
        await client.order(verb, "job")
    await client.wait("job")
    await shows(api, job="completed", bomb="failed")
    assert [len(api.journal.starts(name)) for name in ("job", "bomb")] == [2, 1]


async def test_an_ending_holds_when_a_pause_overtakes_the_news_of_it(api):
    client, fatal = api.client, {"job": False, "bomb": True}
    await client.apply(
        [{"name": name, "kind": "finisher", "params": {"fatal": fatal[name]}} for name in fatal]
    )
    await eventually(lambda: sum(run.end is not None for run in api.journal.starts()) == 2)
    await client.pause(*fatal)
    await shows(api, job="paused", bomb="paused")
    await client.resume(*fatal)
    assert await statuses(api) == {"job": "completed", "bomb": "failed"}
    assert "broken for good" in (await client.show("bomb")).reason


async def test_a_stopping_name_takes_every_order_and_starts_after_the_old_copy(api, tmp_path):
    client, gate = api.client, tmp_path / "gate"
    all_names = ["applied", "changed", "heir", "paused", "rolled", "stopped"]
    await client.apply([slow(name, gate) for name in all_names])
    await eventually(lambda: len(api.journal.running()) == len(all_names))
    await client.stop(*all_names)

    await client.apply([{"name": n, "kind": "ticker"} for n in ("applied", "changed", "stopped")])
    assert "stopped observer of this name" in (await client.create("paused", "ticker")).reason
    await client.apply([{"name": "changed", "kind": "ticker", "params": {"note": "new"}}])
    await client.restart("applied")
    await client.pause("paused")
    await refused(client.edit_state("paused", {"a": 1}), 409, "stopped observer")
    await client.stop("stopped")
    for _ in range(2):
        await client.stop("heir")
        await client.create("heir", "ticker", restore=True)
    rollout = await client.apply(
        [{"name": "rolled", "kind": "ticker"}], rollback={"healthy_for": 0}
    )
    assert (await client.progress("stopped", "paused")).pending == 2
    page = await (await api.http.get("/v1/observers?limit=1")).json()
    rest = await (await api.http.get("/v1/observers", params={"after": page["next"]})).json()
    assert [page["items"][0]["status"], rest["items"][0]["status"]] == ["on_deleting", "created"]
    # Long enough for upkeep, which starts what waits without a ticket.
    kept = set()

    async def three_rounds():
        kept.add((await api.sql("SELECT kept_at FROM fleet"))[0][0])
        return len(kept) > 3

    await eventually(three_rounds)
    assert len(api.journal.starts()) == len(all_names)

    gate.touch()
    await client.wait_rollout(rollout.rollout, timeout=60)
    running = dict.fromkeys(["applied", "changed", "heir", "rolled"], "processing")
    await shows(api, **running, paused="paused")
    await client.resume("paused")
    await eventually(lambda: len(api.journal.starts()) == 2 * len(all_names) - 1)
    assert {*api.journal.running()} == {*running, "paused"}
    for name in running:
        old, new = api.journal.starts(name)
        assert old.end < new.start and old.epoch < new.epoch
    assert (await client.show("changed")).params["note"] == "new"
    assert (await client.state("heir"), await client.state("applied")) == ({"last": "word"}, {})


async def test_upkeep_starts_a_follower_whose_row_was_in_use(api, tmp_path):
    client, gate = api.client, tmp_path / "gate"
    await client.apply([slow("a", gate)])
    await eventually(api.journal.running)
    await client.stop("a")
    new = await client.create("a", "ticker")
    connection = await asyncpg.connect(api.database_url)
    try:
        await connection.execute(
            f"BEGIN; SELECT FROM everwatch.observers WHERE id = {new.id} FOR UPDATE"
        )
        gate.touch()
        await eventually(lambda: client.list(status="deleted"))
    finally:
        await connection.close()
    await eventually(lambda: len(api.journal.starts()) == 2)

"""An observer with active hours: alone, with a clock that the test sets, and in a fleet."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from everwatch import Refused, observer
from everwatch.observer_service.runtime import copy
from everwatch.testing import Trial
from tests.harness import eventually

HOURS = "Mon-Fri 09:00-17:30 Europe/Berlin"
OPEN, SHUT = "2026-03-27 12:00+01:00", "2026-03-27 17:30+01:00"


@pytest.fixture
def set_clock(monkeypatch):
    monkeypatch.setattr(copy, "READ_CLOCK_EVERY", 0.01)

    def set_clock(text):
        shift = datetime.fromisoformat(text).timestamp() - time.time()
        monkeypatch.setattr(copy, "time", SimpleNamespace(time=lambda: time.time() + shift))

    return set_clock


@observer(finite=True, subscribes=["job"], retry={"attempts": 1})
async def works_late(ctx):
    await ctx.commit({"starts": ctx.state.get("starts", 0) + 1})
    async for event in ctx.inbox():
        await ctx.emit("took", [event.data, ctx.attempt])
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return


async def test_its_hours_cost_it_no_state_attempt_or_event(set_clock):
    set_clock(SHUT)
    async with Trial(works_late, active=HOURS) as trial:
        trial.deliver("job", "a")
        for day in range(6):
            await trial.until(lambda: trial.status == "inactive")
            assert trial.state.get("starts", 0) == day
            set_clock(OPEN)
            await trial.until(lambda day=day: len(trial.events) > day)
            assert trial.status == "processing"
            set_clock(SHUT)
        await trial.until(lambda: trial.status == "inactive")
    assert trial.reason == "outside its active hours until Mon 2026-03-30 09:00 Europe/Berlin"
    assert (trial.data(), trial.errors, len(trial.inbox)) == ([["a", 1]] * 6, [], 1)


@observer(retry={"intervals": ["1h"]})
async def fails_early(ctx):
    raise OSError("down")


async def test_a_back_off_gives_way_to_the_hours_and_outlasts_them(set_clock):
    set_clock("2026-03-27 17:29:59+01:00")
    async with Trial(fails_early, active=[HOURS], expect=OSError, skip_backoff=False) as trial:
        await trial.until(lambda: trial.status == "inactive")
        set_clock(OPEN)
        await trial.until(lambda: trial.status == "retrying")
        assert len(trial.errors) == 1


def between(start, end):
    now = datetime.now(UTC)
    start, end = now + timedelta(seconds=start), now + timedelta(seconds=end)
    return f"{start:%H:%M:%S}-{end:%H:%M:%S} UTC"


async def test_a_fleet_shows_it_truthfully_and_does_not_wait_for_it(fleet):
    (fleet.folder / "extra.py").write_text(
        "import asyncio\nfrom everwatch import observer\n@observer()\nasync def shift(ctx):\n"
        "    await ctx.commit({'n': ctx.state.get('n', 0) + 1})\n    await asyncio.Event().wait()\n"
    )
    await fleet.manager()
    await fleet.service("s", imports=["extra.py"])
    client, later = fleet.client, between(3600, 7200)

    made = await fleet.cli("create", "a", "-k", "shift", "--active", later, "--wait")
    assert "a is inactive on s: outside its active hours until" in made.stdout, made.stderr
    assert (await client.export()).observers[0]["active"] == later

    entry = {"name": "a", "kind": "shift", "active": [later, between(7300, 7400)]}
    await client.wait_rollout((await client.apply([entry], rollback=True)).rollout, timeout=30)
    shown = await client.show("a")
    assert (shown.status, shown.active, await client.state("a")) == (
        "inactive",
        entry["active"],
        {},
    )
    assert "processing" not in {line.status for line in await client.history("a")}

    await client.apply([entry | {"active": between(2, 5)}])

    async def closed_again():
        return [line.event for line in await client.history("a")][-2:] == ["running", "inactive"]

    await eventually(closed_again)
    assert (await client.state("a"), (await client.show("a")).attempt) == ({"n": 1}, 0)
    await client.stop("a")
    assert (await client.wait("a")).statuses == {"deleted": 1}

    for bad, said in (("Mon-Fri 09:00-17:30", "expected days, times and"), (True, "expected text")):
        with pytest.raises(Refused, match=f"^active: {said}"):
            await client.create("b", "shift", active=bad)

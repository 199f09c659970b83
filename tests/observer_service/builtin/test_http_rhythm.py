"""When the kind `http` polls."""

import asyncio
import time

import pytest

from everwatch import Fatal
from everwatch.observer_service.builtin import rhythm
from tests.harness import eventually
from tests.observer_service.builtin.test_http import poll, show


@pytest.mark.parametrize("reply", [{"status": 404}, {"status": 429}, {"status": 403}, None])
async def test_an_error_does_not_shorten_the_interval(site, reply):
    site.reply = reply or await site.stop()
    async with poll(site, {"every": "10m"}) as trial:
        await trial.until(lambda: trial.delays)
    assert 590 < trial.delays[0] <= 660
    assert len(site.requests) <= 1


async def test_an_error_does_not_lengthen_the_interval(site):
    site.reply = {"status": 500}
    async with poll(site, skip_backoff=False) as trial:
        await trial.until(lambda: len(trial.delays) > 10)
    assert max(trial.delays) < 0.03
    assert "answered 500" in trial.logs[0]


async def test_a_403_to_credentials_slows_the_polls(site):
    site.reply = {"status": 403}
    async with poll(site, {"headers": {"X-Key": "k"}}) as trial:
        await trial.until(lambda: len(trial.delays) >= 2)
        await show(trial, site, text="one")
    assert trial.delays[:2] == [15, 60]


def test_first_polls_are_spread_and_a_lone_one_is_at_once():
    neighbours = rhythm._Neighbours()
    turns = [neighbours.turn(0, 60) for _ in range(2000)]
    assert turns[0] == 0
    assert max(turns) <= 60
    assert max(sum(second <= at < second + 2 for at in turns) for second in range(60)) < 120


async def test_a_fleet_spreads_first_polls(fleet, site):
    await asyncio.gather(fleet.manager(), fleet.service("a"))
    pages = [{"name": f"p{n}", "params": {"url": site.url(), "every": "1h"}} for n in range(60)]
    await fleet.client.apply(pages, defaults={"kind": "http"})
    await eventually(lambda: len(site.requests) == 60)
    assert site.requests[-1].at - site.requests[0].at > 1


@pytest.mark.parametrize("every", [60, 3600])
async def test_the_next_copy_keeps_the_rhythm(site, every, monkeypatch):
    waits = []

    async def wait(self):
        waits.append(self._due(self._beat))
        await asyncio.Event().wait()

    monkeypatch.setattr(rhythm.Rhythm, "_wait", wait)
    async with poll(site, {"every": every}) as trial:
        await trial.until(lambda: waits)
        await trial.crash()
        await trial.until(lambda: len(waits) == 2)
    assert waits[0] == waits[1] > time.time() + every - 15
    assert len(site.requests) == 1


async def test_a_long_interval_makes_up_for_a_missed_poll(site):
    async with poll(site, {"every": "1d"}) as first:
        state = await first.until(lambda: first.state)
    state["rhythm"]["origin"] -= 1.5 * 86400
    site.reply = {"text": "two"}
    async with poll(site, {"every": "1d"}, state=state) as second:
        await second.until(lambda: second.events)


async def test_new_parameters_take_effect_at_once(site):
    async with poll(site, {"every": "1d"}) as first:
        state = await first.until(lambda: first.state)
    async with poll(site, {"every": "1d", "text": True}, state=state) as second:
        await second.until(lambda: len(site.requests) == 2)


async def test_a_restart_after_refused_credentials_does_not_wait(site):
    async with poll(site, {"headers": {"X-Key": "k"}}, expect=Fatal) as trial:
        await trial.until(lambda: "rhythm" in trial.state)
        site.reply = {"status": 401}
        await trial.finished()
    assert "rhythm" not in trial.state

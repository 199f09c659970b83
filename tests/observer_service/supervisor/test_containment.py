"""An observer that misbehaves is blamed alone, and its neighbours end up undisturbed."""

import asyncio
import signal
from contextlib import suppress

import psutil
import pytest

from tests.faults.support import all_gone
from tests.harness import eventually, throughout
from tests.harness.checks import holds, reaches, tickers

NEIGHBOURS = 12
KINDS = "tests.observer_service.supervisor.kinds"


async def neighbourhood(fleet, **settings):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=[KINDS], block_timeout=2, **settings)
    )
    await fleet.client.apply(tickers(NEIGHBOURS))
    await eventually(lambda: len(fleet.journal.running()) == NEIGHBOURS)
    return service


def neighbour_runs(fleet):
    return [run for run in fleet.journal.starts() if run.name != "bad"]


async def neighbours_are_back(fleet):
    await eventually(lambda: len(fleet.journal.running().keys() - {"bad"}) == NEIGHBOURS)
    assert {run.attempt for run in neighbour_runs(fleet)} == {1}
    assert not fleet.journal.overlaps()


@pytest.mark.parametrize(
    ("kind", "params", "did", "evidence"),
    [
        ("faulty", {"fault": "block"}, "blocked its runner's event loop", "time.sleep"),
        ("blocks_in_a_child", {}, "blocked its runner's event loop", "fullmatch"),
        ("faulty", {"fault": "segfault", "after": 0.3}, "crashed its runner (SIGSEGV)", "SIGSEGV"),
        ("faulty", {"fault": "eat"}, "outgrew its runner's memory limit", "200 MiB"),
    ],
)
async def test_the_culprit_is_found_and_runs_alone(fleet, kind, params, did, evidence):
    await neighbourhood(fleet, runner_memory="200MiB")

    await fleet.client.create("bad", kind, params, retry={"initial": 0.2})

    async def crashed():
        history = await fleet.client.history("bad")
        return [line for line in history if line.event == "crashed"]

    assert did in (await eventually(crashed, 60))[0].reason
    assert evidence in (await fleet.client.show("bad")).error
    await neighbours_are_back(fleet)
    before, tries = len(neighbour_runs(fleet)), len(fleet.journal.starts("bad"))
    await eventually(lambda: len(fleet.journal.starts("bad")) > tries + 1, 60)
    assert len(neighbour_runs(fleet)) == before
    assert fleet.journal.starts("bad")[-1].pid not in {run.pid for run in neighbour_runs(fleet)}
    await holds(fleet, NEIGHBOURS + 1)


async def test_an_ignored_stop_is_done_only_when_the_task_is_gone(fleet):
    await neighbourhood(fleet, stop_grace=1.5)
    await fleet.client.create("bad", "faulty", {"fault": "deaf"})
    await eventually(lambda: "bad" in fleet.journal.running())

    await fleet.client.stop("bad")

    await reaches(fleet, "bad", "deleted")
    assert "bad" not in fleet.journal.running()
    assert "ignored its cancellation" in (await fleet.client.show("bad")).reason
    await neighbours_are_back(fleet)
    await holds(fleet, NEIGHBOURS)


async def test_raising_disturbs_nobody(fleet):
    await neighbourhood(fleet)

    for error in ("SystemExit", "KeyboardInterrupt", "CancelledError", "MemoryError"):
        await fleet.client.create("bad", "raises", {"error": error}, retry={"initial": "1h"})
        await reaches(fleet, "bad", "retrying")
        assert error in (await fleet.client.show("bad")).reason
        await fleet.client.stop("bad")
        await reaches(fleet, "bad", "deleted")

    assert len(neighbour_runs(fleet)) == NEIGHBOURS


async def test_an_isolated_observer_has_a_runner_of_its_own_until_it_ends(fleet):
    service = await neighbourhood(fleet)

    params, retry = {"fault": "exit", "after": 0.1}, {"initial": 0.1, "attempts": 2}
    await fleet.client.create("bad", "faulty", params, isolation="process", retry=retry)

    await reaches(fleet, "bad", "failed")
    assert "exit status 7" in (await fleet.client.show("bad")).reason
    assert len(neighbour_runs(fleet)) == NEIGHBOURS
    await eventually(lambda: len(service.runners()) == 1)


async def test_a_killed_runner_costs_nobody_an_attempt(fleet):
    service = await neighbourhood(fleet)

    for _ in range(2):
        victim = fleet.journal.running()["t0"].pid
        psutil.Process(victim).send_signal(signal.SIGKILL)
        await eventually(lambda pid=victim: fleet.journal.starts("t0")[-1].pid != pid)
        await neighbours_are_back(fleet)

    await fleet.client.stop(*(entry["name"] for entry in tickers(NEIGHBOURS)))
    await eventually(lambda: len(service.runners()) == 1)


@pytest.mark.parametrize("fault", ["kill", "freeze"])
async def test_a_blocked_runner_and_its_children_die_with_the_supervisor(fleet, fault):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=[KINDS], block_timeout="1h")
    )
    await fleet.client.create("bad", "spawns_and_blocks", {})

    def runner_and_child():
        found = psutil.Process(service.pid).children(recursive=True)
        with suppress(psutil.NoSuchProcess):
            return [each.name() for each in found][1:] == ["sleep"] and found

    family = await eventually(runner_and_child)

    await service.kill(alone=True) if fault == "kill" else service.freeze(alone=True)

    await all_gone(family)


async def test_a_loop_that_is_merely_busy_is_not_blamed(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=[KINDS], block_timeout=1.4))

    await fleet.client.apply(tickers(30, kind="slow_steps"))

    await eventually(lambda: len(fleet.journal.running()) == 30)
    await throughout(lambda: len(fleet.journal.starts()) == 30, 5)

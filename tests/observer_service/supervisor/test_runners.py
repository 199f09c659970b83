"""Runners that start slowly, hang, are killed, or do not fit."""

import asyncio
import os
import signal

from tests.faults.support import all_gone
from tests.harness import eventually, throughout
from tests.harness.checks import holds, reaches, tickers

GATE = "import os, time\nwhile os.path.exists(__file__ + '.shut'): time.sleep(0.05)\n"


def gated(folder):
    """A module, and the file that holds up its import for as long as it exists."""
    (module := folder / "gated.py").write_text(GATE)
    return [str(module)], folder / "gated.py.shut"


async def says(fleet, name, status, reason):
    async def there():
        shown = await fleet.client.show(name)
        assert shown.status == status
        assert reason in shown.reason
        return True

    await eventually(there)


async def events(fleet, name):
    return sorted(line.event for line in await fleet.client.history(name))


async def test_an_observer_is_not_processing_before_its_runner_is_up(fleet, tmp_path):
    imports, shut = gated(tmp_path)
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=imports))
    await fleet.client.create("shared", "ticker", {})
    await eventually(fleet.journal.running)
    await reaches(fleet, "shared", "processing")
    assert await events(fleet, "shared") == ["created", "started"]
    shut.touch()

    os.kill(fleet.journal.running()["shared"].pid, signal.SIGKILL)
    await fleet.client.apply(tickers(2), defaults={"isolation": "process"})
    await fleet.client.create("late", "ticker", {})

    for name in ("shared", "t0", "t1", "late"):
        await says(fleet, name, "created", "waiting for its runner to start")
    await fleet.client.stop("t1", "late")
    await reaches(fleet, "t1", "deleted")
    await reaches(fleet, "late", "deleted")
    shut.unlink()
    await reaches(fleet, "shared", "processing")
    await reaches(fleet, "t0", "processing")
    assert {run.name for run in fleet.journal.starts()} == {"shared", "t0"}


async def test_a_runner_that_hangs_in_its_imports_is_noticed(fleet, tmp_path):
    imports, shut = gated(tmp_path)
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=imports, import_timeout=8))
    shut.touch()

    await fleet.client.create("x", "ticker", {}, isolation="process")
    starting = await fleet.service("b", imports=imports, import_timeout=8, wait=False)

    await says(fleet, "x", "created", f"importing took more than 8s ({imports[0]}, line 2)")
    await eventually(lambda: fleet.sql("SELECT FROM services WHERE note LIKE '%importing took%'"))
    await eventually(lambda: "importing took more than 8s" in starting.output())
    await all_gone(starting.family())
    shut.unlink()
    await reaches(fleet, "x", "processing")


async def test_killing_a_lone_runner_costs_no_attempt_unless_it_keeps_happening(fleet):
    _, service = await asyncio.gather(fleet.manager(), fleet.service("a"))
    await fleet.client.create("shared", "ticker", {}, retry={"attempts": 1})
    await fleet.client.create("own", "ticker", {}, retry={"attempts": 1}, isolation="process")

    async def kill(name):
        run = await eventually(lambda: fleet.journal.running().get(name))
        os.kill(run.pid, signal.SIGKILL)
        await eventually(lambda: fleet.journal.running().get(name) is not run)

    for name in ("shared", "own", "own", "own"):
        await kill(name)
    await eventually(lambda: len(fleet.journal.running()) == 2)
    assert {run.attempt for run in fleet.journal.starts()} == {1}
    assert len(service.runners()) == 2

    await kill("own")
    await says(fleet, "own", "failed", "SIGKILL")


async def test_isolated_observers_that_do_not_fit_wait_or_move_and_say_why(fleet):
    _, a = await asyncio.gather(fleet.manager(), fleet.service("a", isolated_capacity=1))
    await fleet.client.create("first", "ticker", {}, isolation="process")
    await eventually(fleet.journal.running)

    await fleet.client.apply(tickers(30), defaults={"isolation": "process"})

    await says(fleet, "t29", "created", "service a has no room for another runner")
    await fleet.client.restart("first")
    await eventually(lambda: len(fleet.journal.starts("first")) == 2)
    await eventually(lambda: len(a.runners()) == 2)
    await throughout(lambda: fleet.journal.running().keys() == {"first"}, 1)
    await fleet.service("b", isolated_capacity=1)
    (moved,) = await eventually(lambda: fleet.journal.running("b"))
    assert [service.running for service in await fleet.client.services()] == [30, 1]
    await fleet.client.stop("first", *(f"t{n}" for n in range(29) if f"t{n}" != moved))
    await reaches(fleet, "t29", "processing")
    await holds(fleet, len({moved, "t29"}))

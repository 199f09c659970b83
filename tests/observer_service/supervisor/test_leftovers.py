"""Threads and processes do not outlive their observer, nor their runner or supervisor."""

import asyncio
import signal

import psutil

from everwatch.cli.local.process import is_alive
from tests.faults.support import all_gone
from tests.harness import eventually
from tests.harness.checks import holds, reaches, tickers

KINDS = ["tests.observer_service.supervisor.leaky"]


async def test_a_thread_that_will_not_end_costs_its_runner_and_the_neighbours_nothing(fleet):
    await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS, stop_grace=1.5))
    journal, neighbours = fleet.journal, tickers(4, cleanup=0.2)
    leaky = [{"name": name, "kind": "loops_in_a_thread"} for name in ("stopped", "restarted")]
    await fleet.client.apply([*neighbours, *leaky, {"name": "job", "kind": "completes_and_leaks"}])
    await eventually(lambda: len(journal.starts()) >= 7)

    await asyncio.gather(fleet.client.stop("stopped"), fleet.client.order("restart", "restarted"))

    await reaches(fleet, "stopped", "deleted")
    assert "stopped" not in journal.running()
    assert "left a thread running" in (await fleet.client.show("stopped")).reason
    await reaches(fleet, "job", "completed")
    assert (len(journal.starts("job")), "job" in journal.running()) == (1, False)
    await eventually(lambda: len(journal.starts("restarted")) == 2 and len(journal.running()) == 5)
    assert "_loop_forever" in (await fleet.client.show("restarted")).error
    for entry in neighbours:
        first, second = journal.starts(entry["name"])
        assert (first.outcome, second.attempt) == ("CancelledError", 1)
        assert second.pid not in (first.pid, journal.running()["restarted"].pid)
    assert not journal.overlaps()
    await holds(fleet, 5)


async def test_a_daemon_ends_with_its_observer_its_runner_and_its_service(fleet, tmp_path):
    _, service = await asyncio.gather(fleet.manager(), fleet.service("a", imports=KINDS))
    (file := tmp_path / "pids").touch()

    async def daemon(number):
        pids = await eventually(lambda: file.read_text().split()[number:])
        return psutil.Process(int(pids[0]))

    await fleet.client.create("parent", "daemonises", {"file": str(file)})
    first, [runner] = await daemon(0), service.runners()

    await fleet.client.order("restart", "parent")
    second = await daemon(1)
    assert (is_alive(first), service.runners()) == (False, [runner])

    runner.send_signal(signal.SIGKILL)
    third = await daemon(2)
    assert not is_alive(second)

    await service.kill()
    await all_gone([third])

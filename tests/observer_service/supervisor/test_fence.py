"""Nothing that an ended copy sends has any effect."""

import asyncio

from tests.harness import eventually
from tests.harness.checks import reaches

KINDS = ["tests.observer_service.supervisor.late_kinds"]


async def test_an_ended_copy_is_refused_and_disturbs_nobody(fleet):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=KINDS, proxied=True)
    )
    client, journal = fleet.client, fleet.journal
    stalled, replaced = fleet.folder / "stalled", fleet.folder / "replaced"
    await client.create("neighbour", "ticker", {})
    for name in ("restarted", "stopped"):
        await client.create(name, "commits_late", {"when": str(stalled)})
        await client.create(f"raw-{name}", "passes_the_runner", {"when": str(replaced)})
    await eventually(lambda: len(journal.running()) == 5 and service.output().count("ready") >= 2)

    # Their commits wait for the broker to confirm their events, and outlive them.
    service.broker.silence()
    stalled.touch()
    await eventually(
        lambda: all(journal.starts(name)[0].ticks for name in ("restarted", "stopped"))
    )
    for prefix in ("", "raw-"):
        await client.restart(f"{prefix}restarted")
        await client.stop(f"{prefix}stopped")
    for name in ("stopped", "raw-stopped"):
        await reaches(fleet, name, "deleted")
    await eventually(lambda: len(journal.starts()) == 7)
    service.broker.heal()
    replaced.touch()

    await eventually(lambda: service.output().count("was fenced") == 4)
    assert service.output().count("was fenced 3 times") == 2
    # The next lines to be stored are stored after any that the ended copy logged.
    await client.restart("restarted")
    await eventually(lambda: fleet.sql("SELECT FROM logs WHERE epoch = 3"))
    assert not await fleet.sql("SELECT FROM logs WHERE message = 'from beyond'")
    assert await client.state("stopped") == {"by": 1}
    assert await client.state("raw-restarted") == {}
    [row] = await fleet.sql("SELECT status, attempt FROM observers WHERE name = 'raw-restarted'")
    assert tuple(row) == ("processing", 0)
    assert len(journal.starts("neighbour")) == 1

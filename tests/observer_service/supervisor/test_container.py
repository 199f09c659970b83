"""A service in a container, where running out of memory kills every process."""

import asyncio
import os
from pathlib import Path

from everwatch.observer_service.supervisor.resources import Container
from tests.harness import eventually
from tests.harness.checks import tickers
from tests.harness.nodes import ROOT

KINDS = "tests.observer_service.supervisor.hungry_kinds"
INSIDE = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT, Path(__file__).parent / "container"]))}


async def test_a_spike_ends_only_its_runner_and_is_blamed(fleet):
    _, service = await asyncio.gather(
        fleet.manager(), fleet.service("a", imports=[KINDS], env=INSIDE)
    )
    await fleet.client.apply([*tickers(1), {"name": "roomy", "kind": "roomy"}])
    await eventually(lambda: len(fleet.journal.running()) == 2)
    await fleet.client.create("bad", "spike", retry={"initial": 0.2})

    async def blamed_twice():
        history = await fleet.client.history("bad")
        return (
            sum(
                "container's memory limit of 1024 MiB" in line.reason
                for line in history
                if line.event == "crashed"
            )
            > 1
        )

    await service.until(blamed_twice, 90)
    await fleet.client.stop("bad")
    await eventually(lambda: fleet.journal.running().keys() == {"t0", "roomy"})
    assert {run.attempt for run in fleet.journal.starts() if run.name != "bad"} == {1}
    assert not fleet.journal.overlaps()


def test_caches_do_not_count_as_held(tmp_path):
    (tmp_path / "memory.current").write_text("1000\n")
    stat = "anon 100\nshmem 50\ninactive_file 500\nactive_file 300\nslab_reclaimable 40\n"
    (tmp_path / "memory.stat").write_text(stat)
    assert Container(tmp_path, 1000).held() == 160

"""The short form of the random mix, and the judge that it relies on."""

import json
import os

from tests.faults.census import Census
from tests.faults.chaos import Chaos
from tests.faults.deliveries import Emissions


async def test_a_random_mix_of_faults_and_orders_breaks_no_promise(private_fleet):
    chaos = Chaos(private_fleet, observers=100, seed=7)

    await chaos.run(faults=16)

    assert not any(chaos.breaches.values()), chaos.report()
    assert chaos.faults.total() == 16
    assert chaos.deliveries.checked


def test_a_silent_copy_overlaps_while_its_process_shows_life(tmp_path):
    census = Census(tmp_path / "journal")

    def write(event, run, time, pid=None):
        fields = {"name": run[0], "epoch": 1, "attempt": 1, "pid": pid, "service": "a"}
        line = {"event": event, "run": run, "time": time, **(fields if pid else {})}
        with census.path.open("a") as file:
            print(json.dumps(line), file=file)

    write("start", "x1", 1, os.getpid())
    write("start", "y1", 1, os.getpid())
    write("start", "x2", 2, os.getppid())
    assert not census.overlaps()

    write("tick", "y1", 3)
    assert [(earlier.start, later.start) for earlier, later in census.overlaps()] == [(1, 2)]


def test_a_pair_may_run_twice_and_owes_what_an_undisturbed_copy_emitted(tmp_path):
    emissions = Emissions(tmp_path / "emissions")

    def write(service, time, *numbers):
        with emissions.path.open("a") as file:
            print(json.dumps(["p", service, service, time, numbers]), file=file)

    write("a", 1, 1, 2)
    write("b", 2, 2, 3)
    write("a", 3)
    write("c", 4)
    write("b", 5)
    assert not emissions.overlaps()
    assert emissions.owed(0, 5, {"a"}) == {("p", 2), ("p", 3)}
    assert not emissions.owed(0, 5, {"a", "b"})

    write("a", 6)
    assert emissions.overlaps() == [("p", 4)]

"""A seeded mix of faults and orders, on servers of its own, that checks the promises as it goes.

    python -m tests.faults.chaos --faults 300 --observers 1000 --seed 1

Faults come a few at once, with orders among them. After each such round the fleet must come to
rest by itself. The seed fixes the faults; the machine's timing still varies.
"""

import asyncio
import logging
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median

import psutil
import typer

from tests.faults import pairs, support
from tests.faults.census import Census
from tests.faults.cluster_mayhem import ClusterMayhem
from tests.faults.deliveries import Deliveries
from tests.faults.mayhem import BOTH, ELDER_MANAGER, ELDER_SERVICE, SERVICES, Mayhem
from tests.faults.user import User
from tests.harness import eventually
from tests.harness.breakable import Postgres
from tests.harness.broker import Broker
from tests.harness.cluster import Cluster
from tests.harness.fleet import TERM, Fleet
from tests.harness.replica import Replicated
from tests.harness.zones import ZonedFleet

AT_ONCE = 4
PATIENCE = 90
BREACHES = (
    "lost", "overlaps", "lost stops", "lost restarts", "lost attempts", "unexplained restarts",
    "unsettled", "third copies", "lost events",
)  # fmt: skip


class Chaos:
    def __init__(self, fleet, observers, seed, say=print):
        self._fleet, self._say = fleet, say
        self._rng = random.Random(seed)
        fleet.journal = self._census = Census(fleet.journal.path)
        # Any three services have room for everything.
        mayhem = ClusterMayhem if isinstance(fleet, ZonedFleet) else Mayhem
        self._mayhem = mayhem(fleet, capacity=observers // 3 + 1 + pairs.MOST)
        self._user = User(self._mayhem.managers, random.Random(f"user {seed}"), observers)
        self._pairs = pairs.Pairs(
            self._mayhem.managers, random.Random(f"pairs {seed}"), fleet.folder
        )
        self.deliveries = Deliveries(fleet)
        self.breaches = {kind: [] for kind in BREACHES}
        self.faults = Counter()
        self.samples = []
        self._spared = 0

    async def run(self, faults):
        """Stops at the first round that breaks a promise, so that the logs end with it."""
        began = time.monotonic()
        await self._mayhem.start()
        await support.witnessed(self._fleet, SERVICES, PATIENCE)
        await self.deliveries.listen()
        await self._pairs.begin()
        await self._user.begin()
        await self._settle()
        while (left := faults - self.faults.total()) and not any(self.breaches.values()):
            chosen = self._draw(min(AT_ONCE, left))
            titles = ", ".join(f"{fault.title} [{fault.target}]" for fault in chosen)
            self._say(f"{time.monotonic() - began:4.0f} s {self.faults.total():4} {titles}")
            await self._round(chosen)
            self.samples.append(await self._measure())
        await self.deliveries.close()
        self.breaches["overlaps"] = self._census.overlaps()

    def _draw(self, count):
        chosen, taken = [], set()
        while len(chosen) < count:
            fault = self._mayhem.draw(self._rng)
            if taken.isdisjoint(targets := (fault.target, *fault.alone)):
                chosen.append(fault)
                taken.update(targets)
        return chosen

    async def _round(self, faults):
        self._user.rest()
        before, begun = self._census.running(), len(self._census.begun)

        async def inflict(fault, delay):
            await asyncio.sleep(delay)
            await fault.inflict()

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(inflict(f, self._rng.uniform(0, 1))) for f in faults]
            tasks.append(group.create_task(self._pairs.act()))
            while not all(task.done() for task in tasks):
                await self._user.act()
                await asyncio.wait(tasks, timeout=0.3)
        self.faults.update(fault.title for fault in faults)
        await self._settle()
        taken = {each for fault in faults for each in fault.takes}
        struck = {name for name in SERVICES if all((name, link) in taken for link in BOTH)}
        self._judge([*before.values(), *self._census.begun[begun:]], struck)
        await self._judge_deliveries({name for name, link in taken if link == "broker"})

    async def _judge_deliveries(self, disturbed):
        self.breaches["third copies"] = self.deliveries.emissions.overlaps()
        self.breaches["lost events"] += await self.deliveries.lost(disturbed, PATIENCE / 3)
        if disturbed.issuperset(SERVICES):
            # The broker itself may have gone, and our queue with it.
            await self.deliveries.listen()

    def _disobeyed(self):
        running, wanted = self._census.running(), set(self._user.names("run"))
        return {
            "lost": sorted(wanted - running.keys()),
            "lost stops": sorted(running.keys() - wanted),
            "lost restarts": [
                name
                for name, sent in self._user.restarted.items()
                if name in running and running[name].start < sent
            ],
        }

    async def _settle(self):
        fleet, count = self._fleet, len(self._user.names("run")) + pairs.COPIES

        async def at_rest():
            assert not any(self._disobeyed().values())
            assert (await fleet.unacked(), await fleet.waiting()) == (count, 0)
            await support.witnessed(fleet, SERVICES, 5)
            self._pairs.check()
            assert not await fleet.sql(
                "SELECT name FROM observers WHERE ordered OR turn_at IS NOT NULL"
            )
            return not any(self._disobeyed().values())

        try:
            await eventually(at_rest, PATIENCE, interval=0.2)
        except AssertionError:
            self.breaches |= self._disobeyed()
            self.breaches["unsettled"].append((count, await fleet.queues()))

    def _judge(self, runs, struck):
        """A run may end with a struck service, or once for each order or kill that named it."""
        running, calls = self._census.running(), self._user.calls
        spared = [run for run in runs if run.service not in struck]
        self._spared += len(spared)
        ended = Counter(run.name for run in spared if running.get(run.name) is not run)
        killed, self._mayhem.killed = self._mayhem.killed, []
        self.breaches["unexplained restarts"] += [
            self._census.starts(name)[-3:]
            for name in ended - calls - Counter(run.name for run in killed)
        ]
        self.breaches["lost attempts"] += [
            run for run in killed if running.get(run.name, run).attempt > run.attempt
        ]
        resting = set(self._user.names("stop", "pause")) - calls.keys()
        self.breaches["lost stops"] += [run for run in runs if run.name in resting]
        self.breaches["overlaps"] = self._census.overlaps()

    async def _measure(self):
        sample, queues = {}, await self._fleet.queues()
        for role, node in (
            ("supervisor", self._mayhem.services[ELDER_SERVICE]),
            ("manager", self._mayhem.managers[ELDER_MANAGER]),
        ):
            process = psutil.Process(node.pid)
            sample[f"{role}, MiB"] = process.memory_info().rss / 2**20
            sample[f"{role}, descriptors"] = process.num_fds()
        sample["broker, queues"] = len(queues)
        sample["broker, waiting messages"] = sum(queue.ready for queue in queues.values())
        sample["outbox, events"] = (await self._fleet.sql("SELECT count(*) FROM outbox"))[0][0]
        return sample

    def report(self):
        lines = [f"{count:6} {title}" for title, count in sorted(self.faults.items())]
        lines.append(
            f"\n{self.faults.total()} faults, {self._user.accepted} orders, "
            f"{len(self._census.begun)} starts, {self._spared} checks of a run that had to go on, "
            f"{self.deliveries.checked} events that a pair had to deliver\n"
        )
        for kind, found in self.breaches.items():
            lines.append(f"{len(found):6} {kind}" + (f", such as {found[:3]}" if found else ""))
        size = len(self.samples)
        fifths = [self.samples[size * n // 5 : size * (n + 1) // 5] for n in range(5)]
        lines.append("\nAt rest, the median (and the most) in each fifth of the run:")
        for figure in self.samples[0] if self.samples else ():
            series = [[sample[figure] for sample in fifth] for fifth in fifths if fifth]
            cells = [f"{median(values):.0f} ({max(values):.0f})" for values in series]
            lines.append(f"{figure:26}" + "".join(f"{cell:>12}" for cell in cells))
        return "\n".join(lines)


@asynccontextmanager
async def _fleet(folder, store):
    if store:
        postgres = Replicated(folder / "postgres", mode="sync")
        # With Mnesia, any other setting needs a person to heal a partition.
        broker = Cluster(folder / "rabbitmq", store=store, partitions="pause_minority")
    else:
        postgres, broker = Postgres(folder / "postgres"), Broker(folder / "rabbitmq")
    try:
        await asyncio.gather(postgres.start(), broker.start())
        async with (ZonedFleet if store else Fleet)(postgres, broker, folder) as fleet:
            yield fleet
    finally:
        await asyncio.gather(postgres.kill(), broker.kill())


async def _run(folder, faults, observers, seed, term, store):
    async with _fleet(folder, store) as fleet:
        fleet.settings["term"] = term
        chaos = Chaos(fleet, observers, seed, say=typer.echo)
        try:
            await chaos.run(faults)
        finally:
            typer.echo(f"\n{chaos.report()}")
        return not any(chaos.breaches.values())


def main(
    faults: int = typer.Option(300, min=1),
    observers: int = typer.Option(1000, min=10),
    seed: int = 1,
    term: float = typer.Option(TERM, min=1, help="In seconds. Faults last up to two terms."),
    cluster: str = typer.Option("", help="khepri or mnesia: three nodes, and a Postgres replica."),
):
    """Break a private fleet at random. Exits with 1, and keeps the logs, if a promise breaks."""
    folder = Path(tempfile.mkdtemp(prefix="everwatch-chaos-"))
    typer.echo(f"Logs and the journal are in {folder}")
    # Its own listener loses the broker with every such fault.
    logging.getLogger("aiormq").setLevel(logging.CRITICAL)
    if not asyncio.run(_run(folder, faults, observers, seed, term, cluster)):
        raise typer.Exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    typer.run(main)

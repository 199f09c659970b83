"""The random mix's faults on three broker nodes, and on Postgres with a synchronous replica."""

import asyncio
from functools import partial

from tests.faults import support
from tests.faults.mayhem import (
    BOTH,
    ELDER_SERVICE,
    SERVICES,
    Fault,
    Mayhem,
    full_queue,
    outage,
)


def _everyones(link):
    return frozenset((name, link) for name in SERVICES)


class ClusterMayhem(Mayhem):
    """Services are dealt to the zones. The managers live in that of the elder service."""

    def _place(self, name):
        zone = SERVICES.index(name) % 3
        return {"nodes": [(zone + n) % 3 for n in range(3)]}

    def _on_server(self, rng, seconds):
        cluster, node = self.fleet.broker, rng.choice(self.fleet.broker.members)
        inside = [name for name in SERVICES if cluster[self._place(name)["nodes"][0]] is node]
        broker = _everyones("broker")
        zone = broker | {(name, link) for name in inside for link in BOTH}
        ways = {
            f"{how} a broker node": (broker, partial(self._outage, node, how, seconds))
            for how in ("stop", "kill", "freeze", "alarm")
        }
        ways["cut off a broker node"] = (broker, partial(self._isolate, node, seconds))
        ways["cut off a zone"] = (zone, partial(self._cut_zone, node, seconds))
        if ELDER_SERVICE not in inside:
            ways["kill a zone"] = (zone, partial(self._kill_zone, node, inside, seconds))
        ways["promote the replica"] = (_everyones("database"), self._promote)
        ways["a foreign full queue"] = (frozenset(), partial(full_queue, self.fleet, node, seconds))
        title = rng.choice(list(ways))
        return Fault(title, "servers", *ways[title], alone=tuple(inside) * ("zone" in title))

    async def _outage(self, node, how, seconds):
        await outage(node, how, seconds)
        await self.fleet.broker.whole()

    async def _isolate(self, node, seconds):
        self.fleet.broker.isolate(node)
        await asyncio.sleep(seconds)
        self.fleet.broker.heal(node)
        await self.fleet.broker.whole()

    async def _cut_zone(self, node, seconds):
        self.fleet.cut_zone(node)
        await asyncio.sleep(seconds)
        self.fleet.heal_zone(node)
        await self.fleet.broker.whole()

    async def _kill_zone(self, node, inside, seconds):
        family = [process for name in inside for process in self.services[name].family()]
        await self.fleet.kill_zone(node)
        await support.all_gone(family)
        await asyncio.sleep(seconds)
        await asyncio.gather(self.fleet.broker.start(), *map(self._start_service, inside))

    async def _promote(self):
        await self.fleet.postgres.fail_over()
        await self.fleet.postgres.start()

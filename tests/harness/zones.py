"""A fleet on a broker cluster, whose processes each live in the zone of one broker node."""

import asyncio

from tests.harness.fleet import Fleet


class ZonedFleet(Fleet):
    """`broker` is a `Cluster`. Postgres is in no zone.

    `service` and `manager` take `nodes`: the numbers of the members in their `broker_url`, in
    order, by default all. The first is the process's `zone`. Each of its links passes a proxy:
    `database`, and in `links` one for each of those members, of which `broker` is the first.
    """

    def _spawn(self, role, title, _proxied, env, settings):
        members = [self.broker[n] for n in settings.pop("nodes", range(3))]
        database = self.proxy(self.database_url)
        links = {member: self.proxy(member.url) for member in members}
        broker_url = ",".join(link.url for link in links.values())
        urls = {"database_url": database.url, "broker_url": broker_url}
        node = super()._spawn(role, title, False, env, urls | settings)
        node.zone, node.links = members[0], links
        node.database, node.broker = database, links[node.zone]
        return node

    def reroute(self, node, member):
        """Drop the connections to a process's only broker address, which now leads to `member`."""
        (link,) = node.links.values()
        node.links = {member: link}
        link.point_at(member.url)
        link.reset()

    def _border(self, zone):
        """The processes' links that have exactly one end in the zone."""
        for node in self.nodes:
            for end, link in [(None, node.database), *node.links.items()]:
                if (node.zone is zone) != (end is zone):
                    yield link

    def cut_zone(self, zone, *, silent=False):
        """A member and its processes now reach only each other. The test still reaches them."""
        self.broker.isolate(zone, silent=silent)
        for link in self._border(zone):
            link.silence() if silent else link.cut()

    def heal_zone(self, zone):
        self.broker.heal(zone)
        for link in self._border(zone):
            link.heal()

    async def kill_zone(self, zone):
        """All are frozen first, so that none lives to see another die."""
        doomed = [zone, *(node for node in self.nodes if node.zone is zone)]
        for each in doomed:
            each.freeze()
        await asyncio.gather(*(each.kill() for each in doomed))

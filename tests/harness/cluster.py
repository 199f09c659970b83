"""Three RabbitMQ nodes on loopback, with links between them that a test can break.

Each node has an epmd of its own, where its peers' names are registered with the ports of proxies.
So every link passes a proxy, and a partition needs neither root nor a firewall.
"""

import asyncio
import socket
import struct
from contextlib import ExitStack
from itertools import permutations

from yarl import URL

from everwatch.cli.local.files import kept_secret, write_private
from everwatch.cli.local.ports import LOOPBACK
from tests.harness import eventually
from tests.harness.broker import Broker
from tests.harness.proxy import Proxy

STORES = ("khepri", "mnesia")
PARTITIONS = ("ignore", "pause_minority", "autoheal")


def _register(epmd, name, port):
    """Send epmd an ALIVE2_REQ. The name stays for as long as the returned socket is open."""
    request = struct.pack(">cHBBHHH", b"x", port, 77, 0, 6, 6, len(name)) + name.encode() + b"\0\0"
    connection = socket.create_connection((LOOPBACK, epmd.number), timeout=30)
    connection.sendall(struct.pack(">H", len(request)) + request)
    assert connection.recv(2, socket.MSG_WAITALL)[1] == 0, f"epmd refused {name}"
    return connection


class Member(Broker):
    """One node. It has a server's `url`, `stop`, `kill`, `freeze`, `thaw` and `start`."""

    def __init__(self, folder, **options):
        super().__init__(folder, **options)
        self.name = folder.name
        self.node = f"{self.name}@localhost"
        self.frozen = self.isolated = False
        # By peer, the proxy through which this node calls it.
        self.links = {}
        self._names = ExitStack()

    def __repr__(self):
        return self.name

    def link_to(self, peer):
        self.links[peer] = Proxy(f"tcp://{LOOPBACK}:{peer._distribution}")

    async def _start_epmd(self, prefix):
        await super()._start_epmd(prefix)
        for peer, link in self.links.items():
            self._names.enter_context(_register(self._epmd, peer.name, URL(link.url).port))

    def freeze(self):
        super().freeze()
        self.frozen = True

    def thaw(self):
        super().thaw()
        self.frozen = False

    async def kill(self):
        await super().kill()
        self._names.close()
        self.frozen = False

    async def peers(self):
        """The members that it counts as serving clients, itself included."""
        reply = await self.evaluate("rabbit_nodes:list_serving().")
        return {member for member in (self, *self.links) if member.node in reply}


class Cluster:
    """`cluster[0]` is a `Member`.

    `tick` is Erlang's `net_ticktime`: the others drop a silent node after about that many seconds.
    Further options are those of `RabbitMQ`.
    """

    def __init__(self, folder, *, store="khepri", partitions="ignore", tick=60, **options):
        assert store in STORES
        folders = [folder / f"node{n}" for n in range(3)]
        for each in folders:
            each.mkdir(mode=0o700, parents=True)
            for secret in ("password", ".erlang.cookie"):
                write_private(each / secret, kept_secret(folders[0] / secret))
        self.members = [Member(each, **options) for each in folders]
        config = {
            "cluster_formation.peer_discovery_backend": "classic_config",
            "cluster_partition_handling": partitions,
            "net_ticktime": tick,
        }
        for n, member in enumerate(self, 1):
            config[f"cluster_formation.classic_config.nodes.{n}"] = member.node
        for member in self:
            member.config = config | member.config
            if store == "mnesia":
                member.advanced["forced_feature_flags_on_init"] = "{rel, [], [khepri_db]}"
        for member, peer in permutations(self, 2):
            member.link_to(peer)

    def __getitem__(self, index):
        return self.members[index]

    @property
    def url(self):
        return ",".join(member.url for member in self)

    @property
    def live(self):
        """The members that run, and are neither frozen nor cut off."""
        return [each for each in self if each.running and not (each.frozen or each.isolated)]

    async def start(self):
        """Start those that are down, together, and wait until the cluster is whole."""
        async with asyncio.TaskGroup() as group:
            for member in self:
                group.create_task(member.start())
        await self.whole()

    async def whole(self, timeout=120):
        """Wait until each node serves, and sees the others serve.

        After a partition, Mnesia with `ignore` needs a restart of the node that was cut off.
        """

        async def agreed():
            for member in self:
                assert await member.peers() == set(self), member
            return True

        await eventually(agreed, timeout, interval=0.5)

    async def kill(self):
        await asyncio.gather(*(member.kill() for member in self))

    def isolate(self, member, *, silent=False):
        """Cut a node off from the others: its links close, or with `silent` just pass nothing."""
        member.isolated = True
        for peer, link in member.links.items():
            for each in (link, peer.links[member]):
                each.silence() if silent else each.cut()

    def heal(self, member):
        member.isolated = False
        for peer, link in member.links.items():
            if not peer.isolated:
                link.heal()
                peer.links[member].heal()

    async def _survey(self, prefix, through):
        nodes = [member.node for member in self.live]
        return await (through or self.live[0]).survey(prefix, nodes)

    async def queues(self, prefix, through=None):
        """Exact figures of the queues that the live nodes can reach, by name less the prefix."""
        found = await self._survey(prefix, through)
        return {name: figures for name, (_, figures) in found.items()}

    async def hosts(self, prefix, through=None):
        """For the same queues, the member that hosts or leads each."""
        members = {member.node: member for member in self}
        found = await self._survey(prefix, through)
        return {name: members[node] for name, (node, _) in found.items()}
